"""Kernels for hidden states. They reach each row's own memory through its address in the table."""

import triton
import triton.language as tl

from cascade.backends.gpu.fields import CONTEXT, INPUTS, ROWS, STATES, field
from cascade.backends.gpu.overlap import follow

PIECE = tl.constexpr(1024)  # of a row, in one program


@triton.jit(do_not_specialize=["first"])
def keep(table: tl.tensor, x: tl.tensor, first: tl.tensor, WIDTH: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    if row < tl.load(table + ROWS):
        states, inside = field(table, row, STATES).to(tl.pointer_type(tl.float32)), columns < WIDTH
        follow(OVERLAP)
        tl.store(states + first + columns, tl.load(x + row * WIDTH + columns, inside).to(tl.float32), inside)


@triton.jit(do_not_specialize=["first"])
def fetch(table: tl.tensor, y: tl.tensor, first: tl.tensor, WIDTH: tl.constexpr, OVERLAP: tl.constexpr) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    if row < tl.load(table + ROWS):
        address, inside = field(table, row, INPUTS), columns < WIDTH
        follow(OVERLAP)
        values = tl.load(address.to(tl.pointer_type(tl.float32)) + first + columns, inside & (address != 0), 0.0)
        tl.store(y + row * WIDTH + columns, values, inside)


@triton.jit
def merge(
    table: tl.tensor, x: tl.tensor, y: tl.tensor, merged: tl.tensor, WIDTH: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * PIECE + tl.arange(0, PIECE)
    if row < tl.load(table + ROWS):
        places, inside, own = row * WIDTH + columns, columns < WIDTH, field(table, row, CONTEXT) == 0
        follow(OVERLAP)
        values = tl.load(x + places, inside & own, 0.0).to(tl.float32) + tl.load(y + places, inside).to(tl.float32)
        tl.store(merged + places, values, inside)
