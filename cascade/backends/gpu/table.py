"""Describes a pass in one array of int64, and sorts passes into the few sizes that graphs are captured for.

Line 0 holds the counts. Line 1 + i holds the fields of row i, of output i and of block i. The rows' ancestors follow.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cascade.backends.reference import TorchStorage
from cascade.core.draft import MAX_NODES
from cascade.core.model import Segment

MAX_ROWS, FEWEST_ROWS, LINE = 256, 16, 16
CAPACITY = LINE * (1 + MAX_ROWS) + MAX_ROWS * MAX_NODES

ROWS, OUTPUTS, BLOCKS = range(3)
# A row. Its first ALIGNED positions lie in the slots of the same numbers; the others' slots are listed from ANCESTORS.
TOKEN, POSITION, SLOT, STORAGE, SLOTS, ALIGNED, ANCESTORS = range(7)
# An output: its row, and for a draw on the device, its noise key and its temperature's float64 bits (0 for no draw).
SOURCE, KEY, TEMPERATURE = range(7, 10)
# A block of one segment's rows. They all find their first COMMON positions in the same slots as the DEEPEST does.
FIRST, COUNT, COMMON, DEEPEST = range(10, 14)


class Bucket(NamedTuple):
    """Launch sizes. Programs past the live counts return at once."""

    rows: int
    outputs: int
    blocks: int


def bucket(rows: int, outputs: int, blocks: int, block_rows: int) -> Bucket:
    """One sequence needs two buckets for each power of two: with few outputs, and with all."""
    padded = max(FEWEST_ROWS, 1 << (rows - 1).bit_length())
    usual = -(-padded // block_rows)
    return Bucket(padded, FEWEST_ROWS if outputs <= FEWEST_ROWS else padded, usual if blocks <= usual else padded)


def describe(segments: Sequence[Segment], block_rows: int) -> NDArray[np.int64]:
    total = sum(len(segment.tokens) for segment in segments)
    table = np.zeros((1 + total, LINE), np.int64)
    lines, ancestors, listed = table[1:], [], table.size
    first = outputs = blocks = 0
    for segment in segments:
        count, data = len(segment.tokens), cast(TorchStorage, segment.storage).data
        rows, tail = lines[first : first + count], np.arange(segment.shared, segment.slots)
        # A node that is away from its position's slot has all its descendants away from theirs too.
        strays = segment.visible & (segment.positions != tail)
        lengths = strays.sum(1)
        rows[:, TOKEN], rows[:, POSITION], rows[:, SLOT] = segment.tokens, segment.positions[-count:], tail[-count:]
        rows[:, STORAGE], rows[:, SLOTS] = data.data_ptr(), data.shape[3]
        rows[:, ALIGNED], rows[:, ANCESTORS] = rows[:, POSITION] + 1 - lengths, listed + lengths.cumsum() - lengths
        ancestors.append(tail[strays.nonzero()[1]])
        listed += len(ancestors[-1])

        wanted = lines[outputs : outputs + segment.outputs]
        wanted[:, SOURCE] = range(first + count - segment.outputs, first + count)
        if segment.draws:
            wanted[:, KEY] = np.array(segment.draws.keys, np.uint64).view(np.int64)
            wanted[:, TEMPERATURE] = np.float64(segment.draws.temperature).view(np.int64)

        depths = rows[:, POSITION].tolist()
        commons = np.where(lengths > 0, rows[:, ALIGNED], 2**31 - 1).tolist()
        for start in range(0, count, block_rows):
            members = range(start, min(start + block_rows, count))
            common, deepest = min(commons[row] for row in members), max(members, key=depths.__getitem__)
            lines[blocks, FIRST : DEEPEST + 1] = first + start, len(members), common, first + deepest
            blocks += 1
        first, outputs = first + count, outputs + segment.outputs
    table[0, [ROWS, OUTPUTS, BLOCKS]] = total, outputs, blocks
    return np.concatenate([table.ravel(), *ancestors])
