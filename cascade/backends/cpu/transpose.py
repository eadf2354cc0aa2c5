"""Transposes small matrices of float32 in registers, a square at a time. LLVM would move one number at a time."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from cascade.backends.cpu.compiler import helper
from cascade.backends.cpu.rowwise import copy
from cascade.backends.cpu.vectors import F32, I64, at, load, shuffle, store

SIDE = 4


def _turn_square(typing: Any, source: Any, source_pitch: Any, sink: Any, sink_pitch: Any) -> Any:
    def emit(context: Any, build: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        source, source_pitch, sink, sink_pitch = arguments
        rows = [load(build, at(build, source, (I64(i), source_pitch)), ir.VectorType(F32, SIDE)) for i in range(SIDE)]
        for _ in range(2):  # weaving the halves together twice turns rows into columns
            rows = [shuffle(build, rows[i], rows[i + 2], [j, j + 4, j + 1, j + 5]) for i in (0, 1) for j in (0, 2)]
        for i, column in enumerate(rows):
            store(build, column, at(build, sink, (I64(i), sink_pitch)))

    return types.void(*4 * [types.int64]), emit


turn_square = intrinsic(_turn_square)


@helper
def transpose(source: int, sink: int, rows: int, columns: int) -> None:
    """[rows, columns] -> [columns, rows]. Both are multiples of `SIDE`, unless one of them is 1."""
    if rows == 1 or columns == 1:
        copy(source, sink, rows * columns)
        return
    for row in range(0, rows, SIDE):
        for column in range(0, columns, SIDE):
            turn_square(source + 4 * (row * columns + column), 4 * columns, sink + 4 * (column * rows + row), 4 * rows)
