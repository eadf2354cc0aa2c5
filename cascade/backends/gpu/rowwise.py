"""Kernels that take one row at a time. Each also adds up the parts of the product before it."""

import triton
import triton.language as tl

from cascade.backends.gpu.fields import OUTPUTS, POSITION, ROWS, SOURCE, TOKEN, field, total


@triton.jit
def embed(
    table: tl.tensor, tokens: tl.tensor, positions: tl.tensor, y: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if row < tl.load(table + ROWS):
        inside = columns < WIDTH
        x = tl.load(tokens + field(table, row, TOKEN) * WIDTH + columns, inside).to(tl.float32)
        if positions is not None:
            x += tl.load(positions + field(table, row, POSITION) * WIDTH + columns, inside).to(tl.float32)
        tl.store(y + row * WIDTH + columns, x, inside)


@triton.jit
def gather(table: tl.tensor, x: tl.tensor, y: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if row < tl.load(table + OUTPUTS):
        inside = columns < WIDTH
        tl.store(y + row * WIDTH + columns, tl.load(x + field(table, row, SOURCE) * WIDTH + columns, inside), inside)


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
) -> None:
    """Add `parts` to the residual stream x, and write its norm to y."""
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if row < tl.load(live):
        places, inside = row * WIDTH + columns, columns < WIDTH
        values = tl.load(x + places, inside, 0.0)
        if parts is not None:
            values += total(parts + places, inside, part_stride, PARTS)
            tl.store(x + places, values, inside)
        if bias is not None:
            values = tl.where(inside, values - tl.sum(values) / WIDTH, 0.0)
        values = values * tl.rsqrt(tl.sum(values * values) / WIDTH + epsilon) * tl.load(weight + columns, inside)
        if bias is not None:
            values += tl.load(bias + columns, inside)
        tl.store(y + places, values, inside)


@triton.jit
def activate(
    live: tl.tensor,
    parts: tl.tensor,
    part_stride: tl.tensor,
    y: tl.tensor,
    ACTIVATION: tl.constexpr,
    GATED: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    if row < tl.load(live):
        source, inside = parts + row * WIDTH * (1 + GATED) + columns, columns < WIDTH
        x = total(source, inside, part_stride, PARTS)
        if ACTIVATION == "silu":
            x = x * tl.sigmoid(x)
        elif ACTIVATION == "gelu_tanh":  # (1 + tanh u) / 2 is the logistic function of 2u
            x = x * tl.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
        elif ACTIVATION == "gelu":
            x = x * (1 + tl.erf(x * 0.7071067811865476)) / 2
        else:
            x = tl.maximum(x, 0.0)
        if GATED:
            x *= total(source + WIDTH, inside, part_stride, PARTS)
        tl.store(y + row * WIDTH + columns, x, inside)
