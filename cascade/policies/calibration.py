"""Chances of acceptance, learned from what the target goes on to write."""

import math
from collections.abc import Sequence
from operator import mul

import numpy as np

Features = Sequence[float]
PRIOR_STRENGTH = 12.0  # the starting weights count for about this many unit examples
MEMORY = 0.998  # of past examples, at each token


class Calibration:
    """Online logistic regression, from a candidate's features to the chance that it is the next token."""

    def __init__(self, weights: Features) -> None:
        self.weights = list(weights)
        self._prior = self._precision = PRIOR_STRENGTH * np.eye(len(weights))

    def shares(self, candidates: Sequence[Features]) -> list[float]:
        """The chances of rival candidates for one position. They sum to at most 1."""
        weights = self.weights
        chances = [0.5 + 0.5 * math.tanh(0.5 * sum(map(mul, weights, features))) for features in candidates]
        total = max(sum(chances), 1.0)
        return [chance / total for chance in chances]

    def learn(self, examples: Sequence[tuple[Features, bool]], tokens: int) -> None:
        """Take one Newton step on the candidates for `tokens` positions, each with whether it came true."""
        if not examples:
            return
        x, outcomes = np.array([features for features, _ in examples]), np.array([hit for _, hit in examples])
        chances, kept = 0.5 + 0.5 * np.tanh(0.5 * x @ self.weights), MEMORY**tokens
        # Surprises count as curvature too, or a run of confident misses would throw the weights far past their mark.
        curvature = np.maximum(chances * (1 - chances), (outcomes - chances) ** 2 / 4)
        self._precision = kept * self._precision + (1 - kept) * self._prior + (x.T * curvature) @ x
        self.weights = (self.weights + np.linalg.solve(self._precision, x.T @ (outcomes - chances))).tolist()


def log_odds(probability: float) -> float:
    """Scaled to about -2 to 2, like the other features."""
    probability = min(max(probability, 1e-4), 1 - 1e-4)
    return math.log(probability / (1 - probability)) / 4
