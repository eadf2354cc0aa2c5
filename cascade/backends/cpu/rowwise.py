"""Kernels that work on one row at a time, and the arithmetic that they share with attention.

Every kernel takes the addresses of its step and its pass, its task's number, and the address of its thread's scratch.
"""

import math

from numpy import float32, int16, maximum

from cascade.backends.cpu.compiler import helper
from cascade.backends.cpu.formats import RUN, Element
from cascade.backends.cpu.intrinsics import (
    add_freely,
    bits_of,
    floats,
    fma,
    from_bits,
    from_half,
    int8s,
    int16s,
    int64s,
    larger,
    nearest,
    pass_at,
    row_at,
    step_at,
    to_half,
)
from cascade.backends.cpu.records import ROW, Function

ROW_BYTES = ROW.itemsize
LARGEST_HALF = 65504
MOST_POWER = 125
ROUNDER = 1.5 * 2**23  # added to a float32, it leaves the nearest whole number in the low bits
LOG2_E = 1 / math.log(2)
SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1))  # Taylor's, of 2**x


@helper
def exp2(x: float32) -> float32:
    """2**x to about two units in the last place, in a form that LLVM vectorises. x must be within `MOST_POWER` of 0."""
    shifted = x + float32(ROUNDER)
    rest, series = x - (shifted - float32(ROUNDER)), float32(SERIES[0])
    for power in range(1, len(SERIES)):
        series = fma(series, rest, SERIES[power])
    return float32(from_bits(bits_of(series) + (bits_of(shifted) << 23)))


@helper
def gate(x: float32, power: float32) -> float32:
    """x / (1 + 2**power)."""
    return float32(x / (float32(1) + exp2(-larger(-larger(power, -MOST_POWER), -MOST_POWER))))


@helper
def copy(source: int, sink: int, width: int) -> None:
    x, y = floats(source), floats(sink)
    for i in range(width):
        y[i] = x[i]


@helper
def narrow(source: int, sink: int, width: int, element: int) -> None:
    """Store float32 values in a floating-point format, rounding to nearest."""
    x, halves = floats(source), int16s(sink)
    if element == Element.FLOAT32:
        copy(source, sink, width)
    elif element == Element.BFLOAT16:
        for i in range(width):
            bits = bits_of(x[i])
            halves[i] = int16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    else:
        for i in range(width):
            halves[i] = to_half(min(max(x[i], float32(-LARGEST_HALF)), float32(LARGEST_HALF)))


@helper
def to_whole(source: int, sink: int, width: int, element: int, longest: float32) -> None:
    """Store a row as whole numbers, followed by the unit of each run. No run's Euclidean length is over `longest`."""
    size, top = (2, 32767) if element == Element.INT16 else (1, 127)
    units = floats(sink + (size * width + 3) // 4 * 4)
    for first in range(0, width, RUN):
        x, count = floats(source + 4 * first), min(RUN, width - first)
        peak, squares = float32(1e-30), float32(0)
        for i in range(count):
            peak, squares = larger(peak, abs(x[i])), add_freely(squares, x[i] * x[i])
        unit = units[first // RUN] = maximum(float32(math.sqrt(squares)) / longest, peak / float32(top))  # keeps a NaN
        factor, shorts, chars = float32(1) / unit, int16s(sink + 2 * first), int8s(sink + first)
        if element == Element.INT16:
            for i in range(count):
                shorts[i] = nearest(x[i] * factor)
        else:
            for i in range(count):
                chars[i] = nearest(x[i] * factor)


@helper
def normalise(source: int, sink: int, width: int, weights: int, bias: int, epsilon: float32) -> None:
    x, y, gains, offsets = floats(source), floats(sink), floats(weights), floats(bias)
    mean, squares = float32(0), float32(0)
    if bias:
        for i in range(width):
            mean = add_freely(mean, x[i])
        mean /= float32(width)
    for i in range(width):
        squares = add_freely(squares, (x[i] - mean) * (x[i] - mean))
    factor = float32(1 / math.sqrt(squares / width + epsilon))
    for i in range(width):
        y[i] = (x[i] - mean) * factor * gains[i]
    if bias:
        for i in range(width):
            y[i] += offsets[i]


@helper
def activate(source: int, sink: int, width: int, function: int, gated: int) -> None:
    x, y = floats(source), floats(sink)
    if function == Function.SILU:
        for i in range(width):
            y[i] = gate(x[i], float32(-LOG2_E) * x[i])
    elif function == Function.GELU_TANH:  # (1 + tanh u) / 2 is the logistic function of 2u
        for i in range(width):
            y[i] = gate(x[i], float32(-LOG2_E * math.sqrt(8 / math.pi)) * x[i] * fma(x[i] * x[i], 0.044715, 1))
    elif function == Function.GELU:
        for i in range(width):
            y[i] = x[i] * (1 + math.erf(x[i] / math.sqrt(2))) / 2
    else:
        for i in range(width):
            y[i] = max(x[i], float32(0))
    if gated:
        for i in range(width):
            y[i] *= x[width + i]


def transform(step_address: int, pass_address: int, row: int, scratch: int) -> None:
    """Apply the step's function to a row, and store it in the form that the next product reads."""
    step = step_at(step_address)
    source_row = int64s(pass_at(pass_address).output_table)[row] if step.function == Function.GATHER else row
    source, sink = step.source + source_row * step.source_pitch, step.sink + row * step.sink_pitch
    if step.function == Function.MERGE:
        x, y, merged = floats(source), floats(step.onto + row * step.onto_pitch), floats(scratch)
        context = row_at(pass_at(pass_address).row_table + row * ROW_BYTES).context
        for i in range(step.width):
            merged[i] = y[i] if context else x[i] + y[i]
        source = scratch
    elif step.function == Function.NORM:
        normalise(source, scratch, step.width, step.weights, step.bias, step.epsilon)
        source = scratch
    elif step.function > Function.NORM:
        activate(source, scratch, step.width, step.function, step.gated)
        source = scratch
    if step.element >= Element.INT16:
        to_whole(source, sink, step.width, step.element, step.longest)
    else:
        narrow(source, sink, step.width, step.element)
        if step.element == Element.BFLOAT16:
            int16s(sink)[step.width] = 0  # completes the last pair of an odd row


@helper
def add_entry(table: int, index: int, sink: int, width: int, element: int) -> None:
    y, wide, halves, first = floats(sink), floats(table), int16s(table), index * width
    for i in range(width):
        if element == Element.FLOAT32:
            y[i] += wide[first + i]
        else:
            y[i] += from_bits(halves[first + i] << 16) if element == Element.BFLOAT16 else from_half(halves[first + i])


def embed(step_address: int, pass_address: int, index: int, scratch: int) -> None:
    """Look up a row's token (in `weights`) and position (in `bias`), and work out its rotary angles for all layers."""
    step, sizes = step_at(step_address), pass_at(pass_address)
    row, sink = row_at(sizes.row_table + index * ROW_BYTES), step.sink + index * step.sink_pitch
    for i in range(step.width):
        floats(sink)[i] = 0
    add_entry(step.weights, row.token, sink, step.width, step.element)
    if step.bias:
        add_entry(step.bias, row.position, sink, step.width, step.element)
    if sizes.frequencies:
        half, turns = sizes.head_size // 2, floats(sizes.turns + 4 * index * sizes.head_size)
        for i in range(half):
            angle = float32(row.position) * floats(sizes.frequencies)[i]
            turns[i], turns[half + i] = math.cos(angle) * sizes.rotary_scale, math.sin(angle) * sizes.rotary_scale
