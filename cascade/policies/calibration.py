"""Chances of acceptance, learned from what the target goes on to write."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import mul

import numpy as np

from cascade.core.tree import Path

Features = Sequence[float]
Offer = Mapping[int, Features]  # the candidates for one position
PRIOR_STRENGTH = 20.0  # the starting weights count for about this many unit examples
MEMORY = 0.998  # of past examples, at each token
DOUBT, SUREST = 6, 0.99  # a drafter with no record is wrong at least one time in DOUBT, however sure it is
TRUST_MEMORY, TRUST_PRIOR, TRUST_SLACK = 0.96, 0.2, 1.2


class Calibration:
    """Online logistic regression, from a candidate's features to the chance that it is the next token.

    The regression learns slowly, so a run of misses also cuts every chance at once, by the ratio of hits to promises.
    """

    def __init__(self, weights: Features, record: float = 0.0) -> None:
        self.weights = list(weights)
        self._prior = self._precision = PRIOR_STRENGTH * np.eye(len(weights))
        self._hits = self._promised = 0.5
        self._record = record  # hits over the regression's own memory

    def shares(self, candidates: Sequence[Features]) -> list[float]:
        """The chances of rival candidates for one position. They sum to at most 1."""
        weights = self.weights
        chances = [0.5 + 0.5 * math.tanh(0.5 * sum(map(mul, weights, features))) for features in candidates]
        trust = min(TRUST_SLACK * (self._hits + TRUST_PRIOR) / (self._promised + TRUST_PRIOR), 1.0)
        scale = trust / max(sum(chances), 1.0)
        ceiling = min(1 - 1 / (DOUBT + self._record), SUREST)
        return [share if (share := chance * scale) < ceiling else ceiling for chance in chances]

    def rank(self, offer: Offer) -> list[tuple[int, float]]:
        """The candidates with their chances, best first."""
        return sorted(zip(offer, self.shares(list(offer.values())), strict=True), key=lambda pair: -pair[1])

    def learn_along(self, tokens: Path, offer_at: Callable[[Path], Offer]) -> None:
        """The text has grown by `tokens`: learn from what was offered for each of them."""
        offers = [(offer_at(tokens[:index]), token) for index, token in enumerate(tokens)]
        examples = [(features, offered == token) for offer, token in offers for offered, features in offer.items()]
        self.learn(examples, len(tokens))

    def learn(self, examples: Sequence[tuple[Features, bool]], tokens: int) -> None:
        """Take one Newton step on the candidates for `tokens` positions, each with whether it came true."""
        if not examples:
            return
        features, came_true = zip(*examples, strict=True)
        x, outcomes = np.fromiter(chain(*features), np.float64).reshape(len(examples), -1), np.array(came_true)
        chances, kept = 0.5 + 0.5 * np.tanh(0.5 * x @ self.weights), MEMORY**tokens
        hits, surprises = int(np.count_nonzero(outcomes)), outcomes - chances
        self._hits, self._record = TRUST_MEMORY**tokens * self._hits + hits, kept * self._record + hits
        self._promised = TRUST_MEMORY**tokens * self._promised + float(chances.sum())
        # Surprises count as curvature too, or a run of confident misses would throw the weights far past their mark.
        curvature = np.maximum(chances * (1 - chances), surprises**2 / 4)
        self._precision = kept * self._precision + (1 - kept) * self._prior + (x.T * curvature) @ x
        self.weights = (self.weights + np.linalg.solve(self._precision, surprises @ x)).tolist()


def log_odds(probability: float) -> float:
    """Scaled to about -2 to 2, like the other features."""
    probability = 1e-4 if probability < 1e-4 else 1 - 1e-4 if probability > 1 - 1e-4 else probability
    return math.log(probability / (1 - probability)) / 4
