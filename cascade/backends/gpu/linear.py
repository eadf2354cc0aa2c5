"""The skinny matrix product.

The weights are the left operand, so that the tensor cores get the same kind of instruction for 16 rows as for 256.
How the inputs are cut into parts and steps depends on the matrix alone, which keeps a row's sums in one order.
"""

import triton
import triton.language as tl

COLUMNS, STEP_BYTES = 64, 256
MOST_ROWS = 64  # in a program; further programs find the weights in L2
PROGRAMS = 256  # about two for each multiprocessor of a large card
MOST_PARTS = 8


def parts_for(outputs: int, inputs: int, step: int) -> int:
    """How many programs share an output's inputs: a narrow matrix would otherwise leave most of the card idle."""
    return max(1, min(PROGRAMS // -(-outputs // COLUMNS), -(-inputs // step) // 2, MOST_PARTS))


@triton.jit
def linear(
    live: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    parts: tl.tensor,
    part_stride: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    PART_STEPS: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """parts[part, row, column], in float32. The kernel that reads them adds them up."""
    first_row, part, count = tl.program_id(0) * BLOCK_ROWS, tl.program_id(2), tl.load(live)
    if first_row < count:
        rows = first_row + tl.arange(0, BLOCK_ROWS)
        columns = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
        live_rows, live_columns = rows[None, :] < count, columns[:, None] < OUTPUTS
        sums = tl.zeros((BLOCK_COLUMNS, BLOCK_ROWS), tl.float32)
        for step in range(PART_STEPS):
            inputs = (part * PART_STEPS + step) * STEP + tl.arange(0, STEP)
            places = columns[:, None].to(tl.int64) * INPUTS + inputs[None, :]
            left = tl.load(weight + places, live_columns & (inputs[None, :] < INPUTS), 0)
            right = tl.load(x + rows[None, :] * INPUTS + inputs[:, None], live_rows & (inputs[:, None] < INPUTS), 0.0)
            sums = tl.dot(left.to(right.dtype), right, sums, input_precision="ieee")
        if scales is not None:
            sums *= tl.load(scales + columns[:, None], live_columns, 0.0)
        if bias is not None:
            sums += tl.load(bias + columns[:, None], live_columns & (part == 0), 0.0).to(tl.float32)
        tl.store(
            parts + part * part_stride + rows[None, :] * OUTPUTS + columns[:, None], sums, live_rows & live_columns
        )
