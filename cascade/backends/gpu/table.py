"""Describes a pass in one array of int64, and sorts passes into the few sizes that graphs are captured for.

The counts come first, then a column of MAX_ROWS entries for each field, then the rows' ancestors, then attention's
tasks.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cascade.backends.reference import TorchStorage
from cascade.core.draft import MAX_NODES
from cascade.core.model import Segment
from cascade.models.states import spans

MAX_ROWS, FEWEST_ROWS = 256, 16
TILE, SPLITS = 64, 16  # attention takes this many positions at a time, and tile t belongs to split t % SPLITS

ROWS, OUTPUTS, TASKS, LENGTH = range(4)  # the tasks lie from TASKS to LENGTH
COLUMNS = range(16, 16 + 15 * MAX_ROWS, MAX_ROWS)
# A row. Its first ALIGNED positions lie in the slots of the same numbers; the others' slots are listed from ANCESTORS.
TOKEN, POSITION, SLOT, STORAGE, SLOTS, ALIGNED, ANCESTORS = COLUMNS[:7]
# An output: its row, and for a draw on the device, its noise key and its temperature's float64 bits (0 for no draw).
SOURCE, KEY, TEMPERATURE = COLUMNS[7:10]
# A row again: the last position that it sees; the addresses of its states and inputs, or 0; whether it is context.
HORIZON, STATES, INPUTS, CONTEXT, LISTS = COLUMNS[10:]
# A task is one split for consecutive rows: first row * FIRST + number of rows * COUNT + split.
FIRST, COUNT = 1 << 16, 1 << 8
CAPACITY = LISTS + MAX_ROWS * (MAX_NODES + SPLITS)


class Bucket(NamedTuple):
    """Launch sizes. Programs past the live counts return at once."""

    rows: int
    outputs: int


def bucket(rows: int, outputs: int) -> Bucket:
    """There are two for each power of two: with few outputs, and with all."""
    padded = max(FEWEST_ROWS, 1 << (rows - 1).bit_length())
    return Bucket(padded, FEWEST_ROWS if outputs <= FEWEST_ROWS else padded)


def describe(segments: Sequence[Segment], block_rows: int, table: NDArray[np.int64]) -> tuple[int, int]:
    """Fill `table`, and return the numbers of rows and outputs. A task holds at most `block_rows` rows."""
    row, output, listed = 0, 0, LISTS
    tasks: list[int] = []
    table[SOURCE] = table[TEMPERATURE] = 0
    for segment in segments:
        count, data = len(segment.tokens), cast(TorchStorage, segment.storage).data
        tail, positions = np.arange(segment.shared, segment.slots), segment.positions[-count:]
        horizons = np.full(count, positions[-1]) if segment.mutual else positions
        end, aligned, common = row + count, horizons + 1, None
        # A node that is away from its position's slot has all its descendants away from theirs too.
        if segment.positions[-1] != tail[-1]:  # otherwise the tail is one chain
            owners, strays = (segment.visible & (segment.positions != tail)).nonzero()
            if len(strays):
                starts = owners.searchsorted(np.arange(count + 1))
                aligned -= starts[1:] - starts[:-1]
                table[ANCESTORS + row : ANCESTORS + end] = listed + starts[:-1]
                table[listed : listed + len(strays)] = tail[strays]
                listed, common = listed + len(strays), int(aligned[owners].min())
        table[TOKEN + row : TOKEN + end], table[POSITION + row : POSITION + end] = segment.tokens, positions
        table[SLOT + row : SLOT + end], table[ALIGNED + row : ALIGNED + end] = tail[-count:], aligned
        table[STORAGE + row : STORAGE + end], table[SLOTS + row : SLOTS + end] = data.data_ptr(), data.shape[3]
        table[HORIZON + row : HORIZON + end] = horizons
        tasks += _tasks(row, end, block_rows, max(positions.tolist()), common)

        last = output + segment.outputs
        table[SOURCE + output : SOURCE + last] = np.arange(end - segment.outputs, end)
        table[TEMPERATURE + output : TEMPERATURE + last] = 0
        if segment.draws:
            table.view(np.uint64)[KEY + output : KEY + last] = segment.draws.keys
            table.view(np.float64)[TEMPERATURE + output : TEMPERATURE + last] = segment.draws.temperature
        row, output = end, last
    table[listed : listed + len(tasks)] = tasks
    # There is always an output, so that every kernel has a program that waits for the kernel before it.
    table[: LENGTH + 1] = row, max(output, 1), listed, listed + len(tasks)
    return row, output


def describe_states(segments: Sequence[Segment], table: NDArray[np.int64]) -> None:
    """The rest, for a network that writes or reads hidden states. Those are float32 tensors on its own device."""
    for segment, rows in spans(segments):
        places = np.arange(len(segment.tokens))
        table[CONTEXT:][rows] = places < segment.context
        for column, tensor in (STATES, segment.states), (INPUTS, segment.inputs):
            addresses = 0 if tensor is None else tensor.data_ptr() + 4 * tensor.stride(0) * places
            table[column:][rows] = addresses * (places < (0 if tensor is None else len(tensor)))


def _tasks(first: int, end: int, block_rows: int, deepest: int, common: int | None) -> list[int]:
    """Rows take a split together, unless it has a tile past `common`, the position where their paths first differ."""
    tiles = deepest // TILE + 1
    apart = set() if common is None else {tile % SPLITS for tile in range(common // TILE, tiles)}
    blocks = [row * FIRST + min(block_rows, end - row) * COUNT for row in range(first, end, block_rows)]
    tasks = [block + split for split in range(min(tiles, SPLITS)) if split not in apart for block in blocks]
    for split in apart:
        tasks += range(first * FIRST + COUNT + split, end * FIRST, FIRST)
    return tasks
