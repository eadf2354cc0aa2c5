"""Distributions over tokens, and how sampling options make them from logits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cascade.core.logits import Ids, Logits, Scores, require_finite

Coupling = Literal["shared_noise", "rejection"]
Probabilities = NDArray[np.float64]
LIKELY_NUCLEUS = 256
COLDEST = 1e-30  # float32 would round a lower temperature to 0
CERTAIN = np.broadcast_to(1.0, 1)  # read-only


@dataclass(frozen=True, eq=False)
class Distribution:
    """`ids` ascend, and their `probabilities` are positive and sum to 1."""

    ids: Ids
    probabilities: Probabilities

    @classmethod
    def of(cls, ids: Ids, weights: Probabilities) -> "Distribution":
        """In proportion to `weights`; ids whose weight is not positive are left out."""
        kept = weights > 0
        if not kept.all():
            ids, weights = ids[kept], weights[kept]
        return cls(ids, weights / weights.sum())

    def __getitem__(self, token: int) -> float:
        index = int(self.ids.searchsorted(token))
        return float(self.probabilities[index]) if index < len(self.ids) and self.ids[index] == token else 0.0

    def without(self, token: int) -> "Distribution":
        return Distribution.of(self.ids, np.where(self.ids == token, 0, self.probabilities))

    def residual(self, q: "Distribution") -> "Distribution":
        """The normalised positive part of self - q; or self, if the two differ by no more than rounding."""
        places = np.minimum(self.ids.searchsorted(q.ids), len(self.ids) - 1)
        shared = self.ids[places] == q.ids
        excess = self.probabilities.copy()
        excess[places[shared]] -= q.probabilities[shared]
        return Distribution.of(self.ids, excess) if excess.max() > 0 else self


@dataclass(frozen=True)
class Sampling:
    """The filters apply in transformers' order: temperature, top-k, top-p, min-p."""

    temperature: float = 0.0
    top_k: int = 0  # 0 keeps every token
    top_p: float = 1.0
    min_p: float = 0.0
    coupling: Coupling = "shared_noise"

    @property
    def draws(self) -> bool:
        """Whether drafters draw their nodes and pass q up, rather than guess."""
        return self.coupling == "rejection" and self.temperature > 0

    def distribution(self, logits: Logits) -> Distribution:
        if self.temperature == 0 or self.top_k:
            return self.among(*logits.top(self.top_k if self.temperature else 1))
        if self.top_p == 1 and not self.min_p:
            if logits.drawn and not self.draws:  # among guesses, verification needs only the token that p gives
                return Distribution(np.array([logits.drawn.token]), CERTAIN)
            return Distribution.of(np.arange(len(logits)), self._weights(logits.all()))
        total = logits.drawn.total if logits.drawn else self._weights(logits.all()).sum()
        for count in LIKELY_NUCLEUS, len(logits):
            ids, values = logits.top(count)
            weights = self._weights(values)
            if weights.sum() >= self.top_p * total or weights[-1] < self.min_p:
                break
        return self._filter(ids, weights, total)

    def among(self, ids: Ids, values: Scores) -> Distribution:
        """The distribution over these tokens alone. They come best first, and top-k has been applied."""
        if self.temperature == 0:
            return Distribution(ids[:1], CERTAIN)
        weights = self._weights(values)
        return self._filter(ids, weights, weights.sum())

    def _weights(self, values: Scores) -> Probabilities:
        best = values.max()
        require_finite(best)
        with np.errstate(over="ignore"):
            weights: Scores = np.exp((values - best) / np.float32(max(self.temperature, COLDEST)))
        return weights.astype(np.float64)

    def _filter(self, ids: Ids, weights: Probabilities, total: float) -> Distribution:
        if self.top_p < 1:
            count = int(weights.cumsum().searchsorted(self.top_p * total)) + 1
            ids, weights = ids[:count], weights[:count]
        order = ids.argsort()
        return Distribution.of(ids[order], np.where(weights >= self.min_p, weights, 0)[order])
