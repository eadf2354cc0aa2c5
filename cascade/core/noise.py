"""Randomness as a pure function of a key, so that a draw never depends on which other draws were made."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cascade.core.distribution import Distribution
from cascade.core.logits import Ids

MASK = 2**64 - 1
GOLDEN, FIRST_MIX, SECOND_MIX = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def _mix(bits: Any) -> Any:
    """SplitMix64's output function, of an int or an array of uint64."""
    bits = (bits ^ (bits >> 30)) * FIRST_MIX & MASK
    bits = (bits ^ (bits >> 27)) * SECOND_MIX & MASK
    return bits ^ (bits >> 31)


@dataclass(frozen=True)
class Noise:
    """The same key gives the same outcome, so each independent decision needs a `fork` of its own."""

    key: int = 0

    def fork(self, *labels: int) -> Self:
        key = self.key
        for label in labels:
            key = _mix((_mix((key + GOLDEN) & MASK) + label) & MASK)
        return replace(self, key=key)

    def below(self, probability: float) -> bool:
        """True with this probability."""
        return (self.key >> 11) * 2.0**-53 < probability

    def gumbel(self, ids: Ids) -> NDArray[np.float64]:
        """An independent standard Gumbel variate for each token."""
        return -np.log(-np.log(self._uniform(ids)))

    def pick(self, p: Distribution) -> int:
        """Draw from p as argmax(log p + G). Similar distributions then tend to give the same token."""
        if len(p.ids) == 1:
            return int(p.ids[0])
        # That is the argmin of -log(u) / p. As -log(u) >= 1 - u, few tokens can beat the likeliest and need the log.
        uniform, likeliest = self._uniform(p.ids), p.probabilities.argmax()
        rivals = np.flatnonzero(
            (1 - uniform) * p.probabilities[likeliest] <= -2 * np.log(uniform[likeliest]) * p.probabilities
        )
        return int(p.ids[rivals[(-np.log(uniform[rivals]) / p.probabilities[rivals]).argmin()]])

    def _uniform(self, ids: Ids) -> NDArray[np.float64]:
        bits = _mix((ids.astype(np.uint64) + 1) * GOLDEN + self.key)
        uniform: NDArray[np.float64] = ((bits >> 12).view(np.int64) + 0.5) * 2.0**-52
        return uniform


def target_noise(seed: Noise, position: int) -> Noise:
    """The target's noise for the token at `position`. Under `rejection`, no drafter may use it."""
    return seed.fork(0, position)
