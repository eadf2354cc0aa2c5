"""The skinny matrix product.

The weights are the left operand, so that the tensor cores get the same kind of instruction for 16 rows as for 256.
How the inputs are cut into parts depends on the matrix alone, which keeps a row's sums in one order.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from cascade.backends.gpu.overlap import LINE_BITS, Card, prefetch, release, wait

GRAIN = 128  # inputs; a part is a whole number of these
PROGRAMS = 256  # about two for each multiprocessor of a large card
MOST_PARTS = 8
LARGE, BRIEF_WEIGHTS = 1 << 24, 1 << 23


class Tile(NamedTuple):
    """One program's share of a product. None of this changes a sum's order."""

    rows: int
    columns: int
    step: int  # inputs at a time
    stages: int  # steps in flight
    warps: int
    ahead: int = 0  # cache lines of each column that are fetched while the kernels before still run
    brief: bool = False  # whether the next kernels may start at once, and take up room while they wait


def parts_for(outputs: int, inputs: int) -> int:
    """How many programs share an output's inputs: a narrow matrix would otherwise leave most of the card idle."""
    return max(1, min(PROGRAMS // -(-outputs // 64), -(-inputs // GRAIN) // 2, MOST_PARTS))


def tile_for(rows: int, weight: Tensor, itemsize: int, card: Card) -> Tile:
    """Measured on an H100. `itemsize` is the inputs'."""
    if itemsize == 4:
        tile = Tile(min(rows, 64), 64, 64, 3, 4)
    elif rows <= 32:
        tile = Tile(rows, 64, 128, 4, 4, ahead=4 if weight.itemsize > 1 else 2)
    elif rows == 64 or weight.numel() < LARGE:
        tile = Tile(64, 64, 128, 3, 4, ahead=2)
    elif rows == 128:
        tile = Tile(128, 128, 64, 5, 8, ahead=2)
    else:
        tile = Tile(256, 128, 64, 4, 8, ahead=2)
    fitting = card.shared_bytes // ((tile.rows + tile.columns) * tile.step * itemsize)
    return tile._replace(
        stages=min(tile.stages, fitting), ahead=tile.ahead * card.overlaps, brief=weight.numel() < BRIEF_WEIGHTS
    )


@triton.jit
def linear(
    live: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    part_stride: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    PART_INPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    GATED: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    STEP: tl.constexpr,
    AHEAD: tl.constexpr,
    BRIEF: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """y[part, row, column]. The kernel that reads the parts adds them up; with an activation, there is only one."""
    first_row, part, count = tl.program_id(0) * BLOCK_ROWS, tl.program_id(2), tl.load(live).to(tl.int32)
    if first_row >= count:
        return
    rows, first_column = first_row + tl.arange(0, BLOCK_ROWS), tl.program_id(1) * BLOCK_COLUMNS
    columns = _weight_rows(first_column + tl.arange(0, BLOCK_COLUMNS), OUTPUTS, GATED)
    inputs = part * PART_INPUTS + tl.arange(0, STEP)
    if AHEAD > 0:  # memory would otherwise be idle during the short kernels between two products
        lines, per_line = tl.arange(0, BLOCK_COLUMNS * AHEAD), LINE_BITS // weight.dtype.element_ty.primitive_bitwidth
        starts = _weight_rows(first_column + lines // AHEAD, OUTPUTS, GATED).to(tl.int64) * INPUTS
        prefetch(weight + starts + tl.minimum(lines % AHEAD * per_line + part * PART_INPUTS, INPUTS - 1))
    if scales is not None:
        units = tl.load(scales + columns)
    if bias is not None:
        offsets = tl.load(bias + columns, part == 0, 0.0).to(tl.float32)
    lefts = weight + columns[:, None].to(tl.int64) * INPUTS + inputs[None, :]
    rights = x + rows[None, :] * INPUTS + inputs[:, None]
    wait(OVERLAP)
    if BRIEF:
        release(OVERLAP)

    sums = tl.zeros((BLOCK_COLUMNS, BLOCK_ROWS), tl.float32)
    for start in range(0, PART_INPUTS, STEP):
        inside = (inputs + start < INPUTS) | (INPUTS % PART_INPUTS == 0)
        left = tl.load(lefts + start, inside[None, :], 0)
        right = tl.load(rights + start, (rows[None, :] < count) & inside[:, None], 0.0)
        sums = tl.dot(left.to(right.dtype), right, sums, input_precision="ieee")
    release(OVERLAP)
    if scales is not None:
        sums *= units[:, None]
    if bias is not None:
        sums += offsets[:, None]

    result = tl.trans(sums)
    if GATED:
        gate, up = tl.split(tl.reshape(result, (BLOCK_ROWS, BLOCK_COLUMNS // 2, 2)))
        result = _activate(gate, ACTIVATION) * up
    elif ACTIVATION is not None:
        result = _activate(result, ACTIVATION)
    width: tl.constexpr = OUTPUTS // (1 + GATED)
    places = tl.program_id(1) * result.shape[1] + tl.arange(0, result.shape[1])
    wanted = (rows[:, None] < count) & (places[None, :] < width)
    tl.store(y + part * part_stride + rows[:, None] * width + places[None, :], result, wanted)


@triton.jit
def _weight_rows(columns: tl.tensor, OUTPUTS: tl.constexpr, GATED: tl.constexpr) -> tl.tensor:
    """A gate takes the column beside the one that it gates. Columns past the end repeat the last."""
    columns = tl.minimum(columns, OUTPUTS - 1)
    if GATED:
        columns = columns // 2 + columns % 2 * (OUTPUTS // 2)
    return columns


@triton.jit
def _activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "silu":
        x = x * tl.sigmoid(x)
    elif ACTIVATION == "gelu_tanh":  # (1 + tanh u) / 2 is the logistic function of 2u
        x = x * tl.sigmoid(1.5957691216057308 * x * (1 + 0.044715 * x * x))
    elif ACTIVATION == "gelu":
        x = x * (1 + tl.erf(x * 0.7071067811865476)) / 2
    else:
        x = tl.maximum(x, 0.0)
    return x
