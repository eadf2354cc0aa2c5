"""bfloat16 weights as 16-bit whole numbers, with none of them rounded.

Each output's unit is a power of two. A bfloat16 has eight significant bits, so about 99% of its weights are whole
numbers of that unit. The rest, the tiniest and any outliers, are *strays*: they stand as 0 among the whole numbers,
and are listed as they are. A stray is one word, with the weight in its high half and its input's number in the low.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy import float32
from numpy.typing import NDArray

from cascade.backends.cpu.compiler import Kernel
from cascade.backends.cpu.formats import RUN
from cascade.backends.cpu.intrinsics import (
    add_freely,
    bits_of,
    floats,
    from_bits,
    int8s,
    int16s,
    int32s,
    int64s,
    nearest,
    trailing_zeros,
)
from cascade.backends.cpu.memory import address, round_up
from cascade.backends.cpu.strays import TOGETHER
from cascade.errors import CascadeError

MOST_INPUTS = 1 << 16
ROOM = 8  # 2**15 units are at most this many times an output's mean magnitude, and at least half as many


@dataclass(frozen=True)
class Scaling:
    """What goes with some outputs' whole numbers."""

    units: NDArray[np.float32]  # [outputs]
    heaviest: float  # no run of the numbers has a greater Euclidean length
    strays: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))
    counts: NDArray[np.int32] = field(default_factory=lambda: np.zeros(0, np.int32))  # of each output's strays


def as_int16(weight: torch.Tensor, kernel: Kernel) -> tuple[torch.Tensor, Scaling]:
    """`weight` is contiguous bfloat16, and `kernel` is `split`, compiled."""
    outputs, inputs = weight.shape
    if inputs > MOST_INPUTS:
        raise CascadeError(f"a bfloat16 layer may have {MOST_INPUTS} inputs on this CPU, not {inputs}; use float32")
    numbers = torch.empty_like(weight, dtype=torch.int16)
    units, squares, counts = np.empty(outputs, np.float32), np.empty(outputs, np.float32), np.empty(outputs, np.int32)
    strays, flags = np.empty(outputs * round_up(inputs, TOGETHER), np.int32), np.zeros(round_up(inputs, 8), np.int8)
    results = address(units), address(squares), address(strays), address(counts), address(flags)
    kernel.ctypes(weight.data_ptr(), outputs, inputs, numbers.data_ptr(), *results)
    return numbers, Scaling(units, float(squares.max()) ** 0.5, strays[: counts.sum()].copy(), counts)


def split(
    source: int, outputs: int, inputs: int, sink: int, units: int, squares: int, strays: int, counts: int, flags: int
) -> None:
    """For each output: its whole numbers, its unit, the greatest sum of squares of a run, and its strays."""
    listed = 0
    for output in range(outputs):
        bits, total = int16s(source + 2 * output * inputs), float32(0)
        for i in range(inputs):
            total = add_freely(total, abs(from_bits(bits[i] << 16)))
        exponent = min(max((bits_of(total * float32(ROOM / inputs)) >> 23) - 15, 1), 240)
        unit, factor, most = from_bits(exponent << 23), from_bits((254 - exponent) << 23), float32(0)
        for first in range(0, inputs, RUN):
            offset, total = 2 * (output * inputs + first), float32(0)
            run, numbers, astray = int16s(source + offset), int16s(sink + offset), int8s(flags + first)
            for i in range(min(RUN, inputs - first)):
                weight = from_bits(run[i] << 16)
                number = np.rint(weight * factor)
                fits = (number * unit == weight) & (abs(number) < float32(1 << 15))
                number = number if fits else float32(0)
                numbers[i], astray[i], total = nearest(number), not fits, add_freely(total, number * number)
            most = max(most, total)
        start = listed
        for word in range((inputs + 7) // 8):
            found = int64s(flags)[word]
            while found:
                i = 8 * word + trailing_zeros(found) // 8
                int32s(strays)[listed] = bits[i] << 16 | i
                listed, found = listed + 1, found & (found - 1)
        while listed % TOGETHER:
            int32s(strays)[listed] = 0
            listed += 1
        floats(units)[output], floats(squares)[output], int32s(counts)[output] = unit, most, listed - start
