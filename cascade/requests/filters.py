"""The filters that go by entropy or a cut-off. transformers' own would take up to a tenth of a round."""

import math

import numpy as np
from numpy.typing import NDArray

from cascade.core.distribution import Distribution, Sampling
from cascade.core.logits import Scores, best_of
from cascade.requests.options import SamplingConfig

TOP_H_TOKENS = 100  # as in transformers
DISTANCES = 3, 6, np.inf  # in nats from the entropy. The nearer tokens usually have mass enough, and are few to sort.


def top_h(row: Scores, options: SamplingConfig) -> Scores:
    """Keeps the best tokens, for as long as their part of the entropy is within `top_h`. It comes before top-k."""
    ids, values = best_of(row, TOP_H_TOKENS)
    best = Sampling(options.temperature).among(ids[:TOP_H_TOKENS], values[:TOP_H_TOKENS]).probabilities
    chances = np.sort(best)[::-1]
    entropies = np.cumsum(-chances * np.log(chances))
    count = max(np.count_nonzero(entropies <= options.top_h * entropies[-1]), 1)
    kept = np.full_like(row, -np.inf)
    kept[ids[:count]] = values[:count]
    return kept


def trim(p: Distribution, options: SamplingConfig) -> Distribution:
    """Those that come after min-p, in transformers' order."""
    if 0 < options.typical_p < 1:
        p = _typical(p, options.typical_p)
    if 0 < options.epsilon_cutoff < 1:
        p = _at_least(p, options.epsilon_cutoff)
    if 0 < (eta := options.eta_cutoff) < 1:
        p = _at_least(p, min(eta, math.sqrt(eta) * math.exp(-_surprises(p)[1])))
    return p


def _typical(p: Distribution, mass: float) -> Distribution:
    surprises, entropy = _surprises(p)
    surprises -= entropy
    distances = np.abs(surprises, out=surprises)
    for most in DISTANCES:
        if p.probabilities[near := np.flatnonzero(distances < most)].sum() >= mass:
            break
    near = near[distances[near].argsort()]
    last = near[min(int(p.probabilities[near].cumsum().searchsorted(mass)), len(near) - 1)]
    return _only(p, distances <= distances[last])


def _at_least(p: Distribution, chance: float) -> Distribution:
    return _only(p, p.probabilities >= min(chance, p.probabilities.max()))


def _only(p: Distribution, kept: NDArray[np.bool_]) -> Distribution:
    places = np.flatnonzero(kept)
    return Distribution.of(p.ids[places], p.probabilities[places])


def _surprises(p: Distribution) -> tuple[Scores, float]:
    """Each token's, and their mean. A dot product would wake the threads of NumPy's BLAS."""
    surprises = -np.log(p.probabilities)
    return surprises, float((p.probabilities * surprises).sum())
