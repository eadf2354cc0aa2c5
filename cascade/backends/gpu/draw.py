"""Samples from whole rows of logits on the device, with the same noise as `cascade.core.noise`."""

import triton
import triton.language as tl

from cascade.backends.gpu.best import TOP, logit_of
from cascade.backends.gpu.fields import KEY, OUTPUTS, TEMPERATURE, field
from cascade.backends.gpu.overlap import follow
from cascade.core import noise

GOLDEN, FIRST_MIX, SECOND_MIX = map(tl.constexpr, (noise.GOLDEN, noise.FIRST_MIX, noise.SECOND_MIX))


@triton.jit
def draw(
    table: tl.tensor,
    logits: tl.tensor,
    best: tl.tensor,
    found: tl.tensor,
    VOCABULARY: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """found[row, :, block] = the block's sum of weights, its best log weight plus Gumbel noise, and that one's id."""
    row, block, blocks = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    if row >= tl.load(table + OUTPUTS):
        return
    temperature = field(table, row, TEMPERATURE).to(tl.float64, bitcast=True)
    if (temperature > 0) | (block == 0):
        follow(OVERLAP)
    if temperature > 0:
        ids = block * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(logits + row * VOCABULARY + ids, ids < VOCABULARY, float("-inf")).to(tl.float64)
        log_weights = (values - logit_of(tl.load(best + row * TOP)).to(tl.float64)) / temperature
        bits = (ids + 1).to(tl.uint64) * GOLDEN + field(table, row, KEY).to(tl.uint64, bitcast=True)
        bits = (bits ^ (bits >> 30)) * FIRST_MIX
        bits = (bits ^ (bits >> 27)) * SECOND_MIX
        uniform = (((bits ^ (bits >> 31)) >> 12).to(tl.float64) + 0.5) / 4503599627370496.0
        scores = log_weights - tl.log(-tl.log(uniform))
        cell = found + 3 * row * blocks + block
        tl.store(cell, tl.sum(tl.exp(log_weights)))
        tl.store(cell + blocks, tl.max(scores))
        tl.store(cell + 2 * blocks, (block * BLOCK + tl.argmax(scores, 0)).to(tl.float64))
