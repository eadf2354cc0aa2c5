"""Reads the pass's table from inside a kernel. Triton takes global numbers only as `constexpr`."""

import triton
import triton.language as tl

from cascade.backends.gpu import table as layout

ROWS, OUTPUTS, TASKS, LENGTH = map(tl.constexpr, (layout.ROWS, layout.OUTPUTS, layout.TASKS, layout.LENGTH))
TOKEN, POSITION, SLOT, STORAGE = map(tl.constexpr, (layout.TOKEN, layout.POSITION, layout.SLOT, layout.STORAGE))
SLOTS, ALIGNED, ANCESTORS = map(tl.constexpr, (layout.SLOTS, layout.ALIGNED, layout.ANCESTORS))
SOURCE, KEY, TEMPERATURE = map(tl.constexpr, (layout.SOURCE, layout.KEY, layout.TEMPERATURE))
HORIZON, STATES, INPUTS, CONTEXT = map(tl.constexpr, (layout.HORIZON, layout.STATES, layout.INPUTS, layout.CONTEXT))
FIRST, COUNT, TILE, SPLITS = map(tl.constexpr, (layout.FIRST, layout.COUNT, layout.TILE, layout.SPLITS))


@triton.jit
def upload(staged: tl.tensor, table: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Copy the table from the host's pinned memory. A graph's own copies have a fixed length."""
    length = tl.load(staged + LENGTH).to(tl.int32)
    for start in range(tl.program_id(0) * BLOCK, length, tl.num_programs(0) * BLOCK):
        places = start + tl.arange(0, BLOCK)
        tl.store(table + places, tl.load(staged + places))


@triton.jit
def field(table: tl.tensor, index: tl.tensor, column: tl.constexpr) -> tl.tensor:
    return tl.load(table + column + index)


@triton.jit
def total(parts: tl.tensor, mask: tl.tensor, part_stride: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    """The sum of a product's parts, always in the same order."""
    result = tl.load(parts, mask, 0.0)
    for part in tl.static_range(1, PARTS):
        result += tl.load(parts + part * part_stride, mask, 0.0)
    return result
