"""The product with a matrix's strays: the weights that `cascade.backends.cpu.whole` lists beside its panels.

A stray is multiplied by many rows at once, one to a lane, so the inputs are first laid out input by input. Each lane
adds in the order of the list, whatever the number of lanes.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy import float32

from cascade.backends.cpu.compiler import helper
from cascade.backends.cpu.formats import RUN
from cascade.backends.cpu.intrinsics import floats, int16s, int64s, step_at
from cascade.backends.cpu.transpose import SIDE, transpose
from cascade.backends.cpu.vectors import F32, I16, I32, I64, at, fused, load, prefetch, spread, store, widen_pairs

TOGETHER = 4  # strays that are multiplied side by side; each output's list is padded to a multiple of this
GROUP = 16  # rows that are multiplied at once
LANES = 1, 4, 8, GROUP
OUTPUTS = 64  # summed at a time
SCRATCH = GROUP * max(RUN, 2 * OUTPUTS)  # floats
PREFETCH_BYTES = 4096


@helper
def lanes_for(rows: int) -> int:
    for lanes in LANES:
        if rows <= lanes:
            return lanes
    return GROUP


def lay_out(step_address: int, pass_address: int, run: int, scratch: int) -> None:
    """One run of whole-number inputs, as float32. Each group of rows becomes [inputs, lanes], in the rows' place."""
    step = step_at(step_address)
    rows, first = int64s(pass_address)[step.count], run * RUN
    count = (min(RUN, step.width - first) + SIDE - 1) // SIDE * SIDE
    for group in range(0, rows, GROUP):
        lanes = lanes_for(rows - group)
        for lane in range(lanes):  # spare lanes repeat the last row: what was left in them could be slow denormals
            source = step.source + min(group + lane, rows - 1) * step.source_pitch
            x, unit, y = (
                int16s(source + 2 * first),
                floats(source)[step.steps + run],
                floats(scratch + 4 * lane * count),
            )
            for i in range(count):
                y[i] = float32(x[i]) * unit
        transpose(scratch, step.sink + group * step.sink_pitch + 4 * first * lanes, lanes, count)


def _emit_sums(build: ir.IRBuilder, lanes: int, operands: Sequence[ir.Value]) -> None:
    strays, starts, outputs, inputs, sums = operands
    vector = ir.VectorType(F32, lanes)
    cells = [cgutils.alloca_once(build, vector) for _ in range(TOGETHER)]
    with cgutils.for_range(build, outputs) as output:
        first, end = (load(build, at(build, starts, (build.add(output.index, I64(i)), I64(4))), I32) for i in (0, 1))
        for cell in cells:
            build.store(vector(None), cell)
        with cgutils.for_range_slice(build, build.zext(first, I64), build.zext(end, I64), I64(TOGETHER)) as (index, _):
            prefetch(build, at(build, strays, (index, I64(4)), (I64(PREFETCH_BYTES), I64(1))))
            for member, cell in enumerate(cells):
                stray = at(build, strays, (index, I64(4)), (I64(member), I64(4)))
                weight = widen_pairs(build, spread(build, load(build, stray, I32), lanes))[1]
                place = at(build, inputs, (build.zext(load(build, stray, I16), I64), I64(4 * lanes)))
                build.store(fused(build, weight, load(build, place, vector), build.load(cell)), cell)
        total = reduce(build.fadd, map(build.load, cells))
        store(build, total, at(build, sums, (output.index, I64(4 * lanes))))


def _sum_strays(typing: Any, lanes: Any, operands: Any) -> Any:
    """(lanes, (strays, starts, outputs, inputs, sums)): fills `sums` with [outputs, lanes]."""

    def emit(context: Any, build: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> None:
        for count in LANES:
            with build.if_then(build.icmp_signed("==", arguments[0], I64(count))):
                _emit_sums(build, count, cgutils.unpack_tuple(build, arguments[1]))

    return types.void(types.int64, types.UniTuple(types.int64, 5)), emit


sum_strays = intrinsic(_sum_strays)


def add_strays(step_address: int, pass_address: int, task: int, scratch: int) -> None:
    """Add the strays' products to a share of the outputs.

    It is a step of its own because the panels, streaming by, would push the laid-out inputs out of the cache.
    """
    step = step_at(step_address)
    rows, end = int64s(pass_address)[step.count], (task + 1) * step.width // step.tasks
    sums, by_row = scratch, scratch + 4 * GROUP * OUTPUTS
    for group in range(0, rows, GROUP):
        lanes, inputs = lanes_for(rows - group), step.source + group * step.source_pitch
        for first in range(task * step.width // step.tasks, end, OUTPUTS):
            outputs = min(OUTPUTS, end - first)
            sum_strays(lanes, (step.weights, step.starts + 4 * first, outputs, inputs, sums))
            transpose(sums, by_row, OUTPUTS, lanes)
            for lane in range(min(lanes, rows - group)):
                x = floats(by_row + 4 * lane * OUTPUTS)
                y = floats(step.sink + (group + lane) * step.sink_pitch + 4 * first)
                for i in range(outputs):
                    y[i] += x[i]
