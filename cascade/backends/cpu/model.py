"""A recorded forward pass, and the storage that it reads and writes."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cascade.backends.cpu.formats import Format
from cascade.backends.cpu.kernels import Kernels
from cascade.backends.cpu.memory import address, aligned, pages, round_up
from cascade.backends.cpu.recorder import Recorder
from cascade.backends.cpu.records import BLOCK, BLOCK_QUERIES, PAD, PASS, RANKING, ROW
from cascade.backends.cpu.team import Team
from cascade.core.logits import Logits
from cascade.core.model import ModelInfo, Segment
from cascade.models.decoder import Decoder
from cascade.models.ops import Network, Shape
from cascade.models.states import columns, spans

MAX_ROWS = 240
FEWEST_QUERIES = 3  # that are worth a read of their own through the keys and values


class CpuStorage:
    """Keys and values in the panels that `cascade.backends.cpu.attention` describes."""

    def __init__(self, shape: Shape, form: Format) -> None:
        self._heads, self._panel = shape.layers * shape.kv_heads, form.isa.panel
        self._padded_head, self._dtype = round_up(shape.head_size, self._panel), np.dtype(f"i{form.weight_bytes}")
        self._allocate(0)

    def reserve(self, slots: int) -> None:
        keys, values, held = self._keys, self._values, self.capacity
        if slots > held:
            # An odd number of panels keeps the value panels, which are read side by side, in different cache sets.
            self._allocate((-(-max(slots, held + held // 4) // self._panel) | 1) * self._panel)
            self._keys[:, : keys.shape[1]], self._values[:, :, :held] = keys, values

    def move(self, sources: Sequence[int], first: int) -> None:
        keys, values, panel = self._keys, self._values, self._panel
        for sink, source in enumerate(sources, first):
            keys[:, sink // panel, :, sink % panel] = keys[:, source // panel, :, source % panel]
            values[:, :, sink] = values[:, :, source]

    def _allocate(self, capacity: int) -> None:
        heads, size, panel = self._heads, self._padded_head, self._panel
        data = pages(heads * 2 * capacity * size * self._dtype.itemsize).view(self._dtype)
        halves = data.reshape(heads, 2, capacity * size)
        self._keys: NDArray[Any] = halves[:, 0].reshape(heads, capacity // panel, size, panel)
        self._values: NDArray[Any] = halves[:, 1].reshape(heads, size // panel, capacity, panel)
        self.capacity, self.address, self.nbytes = capacity, address(data), data.nbytes


class CpuModel:
    def __init__(self, info: ModelInfo, network: Network, kernels: Kernels, threads: int) -> None:
        self.info = info
        self._network, self._kernels = network, kernels  # the steps hold their addresses
        shape, form = network.shape, kernels.cache
        self._recorder = Recorder(shape, kernels, threads, info.max_rows)
        self._logits = network.forward(self._recorder)
        self._steps = self._recorder.program(self._logits)
        self._turns = aligned(4 * info.max_rows * shape.head_size)
        self._padded_head = round_up(shape.head_size, form.isa.panel)
        rotary = shape.rotary
        self._constants = (
            *(shape.heads, shape.kv_heads, shape.head_size, self._padded_head, form.weight, form.weight_bytes),
            *(address(rotary.frequencies if rotary else None), address(self._turns), self._recorder.query_pitch),
            rotary.scale if rotary else 1,
        )
        self._splits = threads // math.gcd(threads, shape.kv_heads)  # blocks that give every thread an equal share
        self._team = Team(threads, kernels.work)
        self._lock = threading.Lock()

    def allocate(self) -> CpuStorage:
        return CpuStorage(self._network.shape, self._kernels.cache)

    def tapped(self, taps: tuple[int, ...]) -> "CpuModel":
        return CpuModel(self.info, replace(cast(Decoder, self._network), taps=taps), self._kernels, self._team.threads)

    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        rows, outputs, blocks = self._tables(segments)
        counts = len(rows), len(outputs), len(blocks) * self._network.shape.kv_heads
        sizes = np.array([(*counts, address(rows), address(outputs), address(blocks), *self._constants)], PASS)
        logits = np.empty((len(outputs), self._logits.pitch // 4), np.float32)
        rankings = np.empty(len(outputs), RANKING)
        slots = max(segment.slots for segment in segments) + 2 * PAD
        scratch = 4 * max(self._recorder.widest, BLOCK_QUERIES * (slots + self._padded_head))
        with self._lock:
            self._steps["sink"][self._logits.writers] = self._steps["source"][-1] = address(logits)
            self._steps["sink"][-1] = address(rankings)
            self._give(segments)
            self._team.run(self._steps, sizes, scratch)
            self._hand_back(segments)
        ranked = zip(rankings["sure"].tolist(), rankings["ids"], rankings["values"], strict=True)
        best = ((ids[:sure], values[:sure]) for sure, ids, values in ranked)
        return list(map(Logits, logits[:, : self._logits.width], best))

    def _give(self, segments: Sequence[Segment]) -> None:
        """The copies are NumPy's: torch's threads would go on spinning on the cores that the pass needs."""
        for buffer, part in columns(self._recorder.given):
            for segment, rows in spans(segments):
                buffer[rows] = 0
                if segment.inputs is not None:
                    buffer[rows][: len(segment.inputs)] = segment.inputs.cpu().numpy()[:, part]

    def _hand_back(self, segments: Sequence[Segment]) -> None:
        for buffer, part in columns(self._recorder.kept):
            for segment, rows in spans(segments):
                segment.states.numpy()[:, part] = buffer[rows]

    def _tables(self, segments: Sequence[Segment]) -> tuple[NDArray[np.void], NDArray[np.int64], NDArray[np.void]]:
        """The pass's rows, the ones among them that need logits, and its blocks of queries."""
        shape = self._network.shape
        rows: list[tuple[int, ...]] = []
        outputs: list[int] = []
        blocks: list[tuple[int, ...]] = []
        for segment in segments:
            storage, count = cast(CpuStorage, segment.storage), len(segment.tokens)
            positions, first_slot = segment.positions[-count:].tolist(), segment.slots - count
            self._check(segment, positions, len(rows))
            place = len(rows), segment.shared, len(segment.positions), first_slot
            masks, queries = (
                (address(segment.visible), address(segment.positions), segment.mutual),
                count * shape.heads // shape.kv_heads,
            )
            size = min(BLOCK_QUERIES, max(-(-queries // self._splits), FEWEST_QUERIES))
            blocks += [(first, min(size, queries - first), *place, *masks) for first in range(0, queries, size)]
            for slot, (token, position) in enumerate(zip(segment.tokens, positions, strict=True), first_slot):
                rows.append(
                    (token, position, slot, storage.address, storage.capacity, slot - first_slot < segment.context)
                )
            outputs += range(len(rows) - segment.outputs, len(rows))
        return np.array(rows, ROW), np.array(outputs, np.int64), np.array(blocks, BLOCK)

    def _check(self, segment: Segment, positions: list[int], earlier_rows: int) -> None:
        """The kernels check no bounds."""
        if not (
            earlier_rows + len(positions) <= self.info.max_rows
            and 0 <= min(segment.tokens) <= max(segment.tokens) < self.info.vocabulary
            and max(positions) < self.info.context
            and segment.slots <= cast(CpuStorage, segment.storage).capacity
            and segment.visible.flags.c_contiguous
        ):
            raise ValueError("a segment does not fit the model or its storage")
