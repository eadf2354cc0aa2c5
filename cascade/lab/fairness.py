"""The statistical test for `rejection`."""

import math
from collections.abc import Sequence

import numpy as np

from cascade.core.decoding import Decoding
from cascade.core.distribution import Distribution, Sampling
from cascade.core.draft import Request
from cascade.core.logits import Logits
from cascade.core.noise import Noise
from cascade.core.schedule import drive
from cascade.core.stage import Stage
from cascade.core.tree import Node, descendants


class Ranks:
    """Where drawn tokens fall in the distributions that they are said to come from, likeliest token first.

    If each really is drawn from its own, whatever came before, then these places are independent and uniform.
    """

    def __init__(self) -> None:
        self.places: list[float] = []
        self._rng = np.random.default_rng(0)

    def add(self, p: Distribution, token: int) -> None:
        own = p[token]
        ahead = (p.probabilities > own) | ((p.probabilities == own) & (p.ids < token))
        self.places.append(float(p.probabilities[ahead].sum()) + own * self._rng.random())

    def p_value(self) -> float:
        """An upper bound for the Kolmogorov-Smirnov test, by the Dvoretzky-Kiefer-Wolfowitz inequality."""
        places, count = np.sort(self.places), len(self.places)
        if not count:
            return 1.0
        distance = np.abs(places - (np.arange(count) + 0.5) / count).max() + 0.5 / count
        return min(2 * math.exp(-2 * count * distance**2), 1.0)


def sample(
    stage: Stage, prompt: Sequence[int], tokens: int, sampling: Sampling, seed: int, text: Ranks, drafts: Ranks
) -> None:
    """Write `tokens` tokens, ranking each under the target's p, and each drawn node under the q that came with it."""
    seen: list[Distribution] = []

    def distribution(logits: Logits) -> Distribution:
        seen.append(sampling.distribution(logits))
        return seen[-1]

    def take(token: int, node: Node | None) -> bool:
        text.add(seen.pop(), token)
        return False

    request = Request(prompt, sampling, Noise().fork(seed), stage.model.info.vocabulary)
    decoding = Decoding(stage, request, tokens, distribution, take)
    while decoding.remaining:
        drive([decoding.round()])
        for node in descendants([decoding.tree]):
            if node.q:
                drafts.add(node.q, node.token)
    decoding.close(reusable=False)
