"""What the host needs of a pass's logits, small enough for the pass itself to write to the host's memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor
from triton import cdiv, next_power_of_2

from cascade.backends.gpu import best
from cascade.backends.gpu.best import ROOM, TOP, id_of, logit_of
from cascade.backends.gpu.draw import draw
from cascade.backends.gpu.fields import OUTPUTS, TEMPERATURE, field
from cascade.backends.gpu.overlap import Card, wait
from cascade.backends.gpu.table import MAX_ROWS
from cascade.core.logits import Drawn, Ids, Logits, Scores

DRAW_BLOCK, ENTRIES, RANKED = 2048, 2048, 16  # logits in one program


class Outputs(NamedTuple):
    """One pass's."""

    logits: Tensor  # [outputs, vocabulary], on the device
    vocabulary: int
    ids: Ids  # [outputs, TOP], best first
    values: Scores
    notes: NDArray[np.float64]  # [outputs, 3]: how many of those have no tie further down; the draw; the sum of weights


class Summary:
    """The host's memory that every pass of one model writes to."""

    def __init__(self, pinned: bool) -> None:
        self._ids = torch.zeros(MAX_ROWS, TOP.value, dtype=torch.int64, pin_memory=pinned)
        self._values = torch.zeros(MAX_ROWS, TOP.value, dtype=torch.float32, pin_memory=pinned)
        self._notes = torch.zeros(MAX_ROWS, 3, dtype=torch.float64, pin_memory=pinned)
        self._arrays: list[NDArray[Any]] = [self._ids.numpy(), self._values.numpy(), self._notes.numpy()]

    def write(self, table: Tensor, logits: Tensor, card: Card) -> None:
        """Launch the kernels that summarise float32 [outputs, vocabulary]."""
        (rows, vocabulary), groups, room = logits.shape, best.GROUPS.value, ROOM.value
        maxima, found, top = (table.new_empty(rows, size) for size in (groups, room, TOP.value))
        counts, depth = table.new_empty(rows, dtype=torch.int32), next_power_of_2(cdiv(vocabulary, groups))
        width = min(max(ENTRIES // depth, 1), groups)
        ranked = room if table.is_cpu else RANKED  # the interpreter's time goes by the number of programs
        grid, sizes = (groups // width, rows), (vocabulary, depth, width)
        card.launch(best.group_maxima, grid, table, logits, maxima, counts, *sizes)
        card.launch(best.rank, (groups // ranked, rows), table, maxima, None, top, groups, ranked)
        card.launch(best.collect, grid, table, logits, top, found, counts, *sizes)
        blocks = cdiv(vocabulary, DRAW_BLOCK)
        draws = table.new_empty(rows, 3, blocks, dtype=torch.float64)
        card.launch(draw, (rows, blocks), table, logits, top, draws, vocabulary, DRAW_BLOCK)
        card.launch(best.rank, (room // ranked, rows), table, found, counts, top, room, ranked)
        results = self._ids, self._values, self._notes
        card.launch(publish, (rows,), table, top, counts, draws, *results, vocabulary, blocks, next_power_of_2(blocks))

    def read(self, logits: Tensor, finish: Callable[[], object]) -> list[Logits]:
        """`logits` is a copy of the live rows, and `finish` waits for the kernels. What can be done before it, is."""
        rows, vocabulary = logits.shape
        ids, values, notes = copies = [np.ones_like(array[:rows]) for array in self._arrays]  # ones touch the pages
        outputs = Outputs(logits, vocabulary, ids, values, notes)
        results: list[Logits] = [DeviceLogits(outputs, row) for row in range(rows)]
        finish()
        for copy, array in zip(copies, self._arrays, strict=True):
            copy[:] = array[:rows]
        return results


@triton.jit
def publish(
    table: tl.tensor,
    top: tl.tensor,
    counts: tl.tensor,
    draws: tl.tensor,
    ids: tl.tensor,
    values: tl.tensor,
    notes: tl.tensor,
    VOCABULARY: tl.constexpr,
    BLOCKS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, places, blocks = tl.program_id(0), tl.arange(0, ROOM), tl.arange(0, BLOCK)
    if row < tl.load(table + OUTPUTS):
        drawn = (field(table, row, TEMPERATURE) != 0) & (blocks < BLOCKS)
        wait(OVERLAP)
        entries = tl.load(top + row * TOP + tl.minimum(places, TOP - 1))
        logits, count = logit_of(entries), tl.load(counts + row)
        cells = draws + 3 * row * BLOCKS + blocks
        weights, scores = tl.load(cells, drawn, 0.0), tl.load(cells + BLOCKS, drawn, float("-inf"))
        tokens = tl.load(cells + 2 * BLOCKS, drawn, 0.0)
        tl.store(ids + row * TOP + places, id_of(entries), places < TOP)
        tl.store(values + row * TOP + places, logits, places < TOP)
        sure = VOCABULARY if VOCABULARY <= TOP else tl.sum((logits > tl.min(logits)).to(tl.int32))
        usable = (count <= ROOM) & (tl.abs(tl.max(logits)) < float("inf"))
        tl.store(notes + 3 * row, tl.where(usable, sure, 0))
        tl.store(notes + 3 * row + 1, tl.sum(tl.where(blocks == tl.argmax(scores, 0), tokens, 0.0)))
        tl.store(notes + 3 * row + 2, tl.where(usable, tl.sum(weights), 0.0))


class DeviceLogits(Logits):
    """Answers from the summary where it can, and fetches its whole row only where it cannot.

    Most of a target's rows are never read, so making one does no work.
    """

    _values = np.empty(0, np.float32)
    _best = np.empty(0, np.int64), _values

    def __init__(self, outputs: Outputs, row: int) -> None:
        self._outputs, self._row = outputs, row

    def __len__(self) -> int:
        return self._outputs.vocabulary

    @property
    def drawn(self) -> Drawn | None:
        _, token, total = self._outputs.notes[self._row].tolist()
        return Drawn(int(token), total) if total else None

    def all(self) -> Scores:
        if not len(self._values):
            self._values = self._outputs.logits[self._row].cpu().numpy()
        return self._values

    def _find_best(self, count: int) -> tuple[Ids, Scores]:
        outputs, row = self._outputs, self._row
        sure = int(outputs.notes[row, 0])
        if sure < min(count, outputs.vocabulary):
            return super()._find_best(count)
        return outputs.ids[row, :sure], outputs.values[row, :sure]
