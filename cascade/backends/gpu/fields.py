"""Reads the pass's table from inside a kernel. Triton takes global numbers only as `constexpr`."""

import triton
import triton.language as tl

from cascade.backends.gpu import table as layout

LINE = tl.constexpr(layout.LINE)
ROWS, OUTPUTS, BLOCKS = map(tl.constexpr, (layout.ROWS, layout.OUTPUTS, layout.BLOCKS))
TOKEN, POSITION, SLOT, STORAGE = map(tl.constexpr, (layout.TOKEN, layout.POSITION, layout.SLOT, layout.STORAGE))
SLOTS, ALIGNED, ANCESTORS = map(tl.constexpr, (layout.SLOTS, layout.ALIGNED, layout.ANCESTORS))
SOURCE, KEY, TEMPERATURE = map(tl.constexpr, (layout.SOURCE, layout.KEY, layout.TEMPERATURE))
FIRST, COUNT, COMMON, DEEPEST = map(tl.constexpr, (layout.FIRST, layout.COUNT, layout.COMMON, layout.DEEPEST))


@triton.jit
def field(table: tl.tensor, line: tl.tensor, column: tl.constexpr) -> tl.tensor:
    return tl.load(table + (1 + line) * LINE + column)


@triton.jit
def total(parts: tl.tensor, mask: tl.tensor, part_stride: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    """The sum of a product's parts, always in the same order."""
    result = tl.load(parts, mask, 0.0)
    for part in tl.static_range(1, PARTS):
        result += tl.load(parts + part * part_stride, mask, 0.0)
    return result
