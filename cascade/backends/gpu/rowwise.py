"""Kernels that take one row at a time."""

import triton
import triton.language as tl

from cascade.backends.gpu.fields import OUTPUTS, POSITION, ROWS, SOURCE, TOKEN, field, total
from cascade.backends.gpu.overlap import follow


@triton.jit
def embed(
    table: tl.tensor,
    tokens: tl.tensor,
    positions: tl.tensor,
    y: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if row < tl.load(table + ROWS):
        follow(OVERLAP)
        inside = columns < WIDTH
        x = tl.load(tokens + field(table, row, TOKEN) * WIDTH + columns, inside).to(tl.float32)
        if positions is not None:
            x += tl.load(positions + field(table, row, POSITION) * WIDTH + columns, inside).to(tl.float32)
        tl.store(y + row * WIDTH + columns, x, inside)


@triton.jit
def gather(
    table: tl.tensor, x: tl.tensor, y: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if row < tl.load(table + OUTPUTS):
        source, inside = x + field(table, row, SOURCE) * WIDTH + columns, columns < WIDTH
        follow(OVERLAP)
        tl.store(y + row * WIDTH + columns, tl.load(source, inside), inside)


@triton.jit
def norm(
    live: tl.tensor,
    x: tl.tensor,
    parts: tl.tensor,
    part_stride: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    epsilon: tl.tensor,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Add a product's `parts` to the residual stream x, and write its norm to y."""
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if row < tl.load(live):
        places, inside = row * WIDTH + columns, columns < WIDTH
        gains = tl.load(weight + columns, inside)
        if bias is not None:
            offsets = tl.load(bias + columns, inside)
        follow(OVERLAP)
        values = tl.load(x + places, inside, 0.0)
        if parts is not None:
            values += total(parts + places, inside, part_stride, PARTS)
            tl.store(x + places, values, inside)
        if bias is not None:
            values = tl.where(inside, values - tl.sum(values) / WIDTH, 0.0)
        values = values * tl.rsqrt(tl.sum(values * values) / WIDTH + epsilon) * gains
        if bias is not None:
            values += offsets
        tl.store(y + places, values, inside)
