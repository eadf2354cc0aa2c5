"""Finds each row's best logits while they are still in cache, and on all threads."""

import numpy as np

from cascade.backends.cpu.intrinsics import floats, ranking_at, step_at
from cascade.backends.cpu.records import RANKED, RANKING

STRETCH = 32
RANKING_BYTES = RANKING.itemsize


def rank(step_address: int, pass_address: int, row: int, scratch: int) -> None:
    """Insertion into a short list. Few logits beat its last, so most stretches need one vector comparison."""
    step = step_at(step_address)
    x, ranking = floats(step.source + row * step.source_pitch), ranking_at(step.sink + row * RANKING_BYTES)
    ids, values = ranking.ids, ranking.values
    values[:], ranking.sure = -np.inf, 0
    for first in range(0, step.width, STRETCH):
        stretch, count = floats(step.source + row * step.source_pitch + 4 * first), min(STRETCH, step.width - first)
        bar, beaten = values[RANKED - 1], False
        for i in range(count):
            beaten |= not stretch[i] <= bar
        for token in range(first, first + count if beaten else first):
            value, place = x[token], RANKED - 1
            if not value < np.inf:  # left for `Logits` to find and report
                return
            if value > values[place]:
                while place and value > values[place - 1]:
                    ids[place], values[place] = ids[place - 1], values[place - 1]
                    place -= 1
                ids[place], values[place] = token, value
    while values[ranking.sure] > values[RANKED - 1]:  # the last may tie with others that are not listed
        ranking.sure += 1
