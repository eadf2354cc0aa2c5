import numpy as np
import pytest
import torch
from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from cascade import CascadeError
from cascade.core.distribution import Distribution, Sampling
from cascade.core.logits import Logits
from cascade.core.noise import Noise


@pytest.mark.parametrize("seed", range(40))
def test_options_mean_what_they_mean_in_transformers(seed):
    rng = np.random.default_rng(seed)
    row = rng.normal(size=rng.choice([10, 3000]), scale=2).astype(np.float32)
    temperature, top_k = float(rng.choice([0.3, 1, 2])), int(rng.choice([0, 0, 1, 50, 5000]))
    top_p, min_p = float(rng.choice([1, 0.95, 0.5, 1e-9])), float(rng.choice([0, 0.1]))
    scores = torch.tensor(row[None]).double()
    for warper in TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k or 9999), TopPLogitsWarper(top_p):
        scores = warper(None, scores)
    expected = MinPLogitsWarper(min_p)(None, scores).softmax(-1)[0]
    p = Sampling(temperature, top_k, top_p, min_p).distribution(Logits(row))
    assert p.ids.tolist() == expected.nonzero()[:, 0].tolist()
    np.testing.assert_allclose(p.probabilities, expected[p.ids], rtol=1e-5)


def test_top_k_keeps_ties_and_greedy_takes_the_lowest_id():
    row = np.zeros(2000, np.float32)
    row[[1999, 7, 900]] = 5
    assert Sampling(1, top_k=2).distribution(Logits(row)).ids.tolist() == [7, 900, 1999]
    assert Sampling().distribution(Logits(row)).ids.tolist() == [7]


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(1), Sampling(1, top_k=5)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_broken_logits_are_an_error(sampling, value):
    row = np.arange(2000, dtype=np.float32)
    row[3] = value
    with pytest.raises(CascadeError, match="not finite"):
        sampling.distribution(Logits(row))


def test_the_residual_of_equal_distributions_is_still_a_distribution():
    p = Distribution.of(np.arange(3), np.array([1.0, 2, 3]))
    assert p.residual(p).probabilities.sum() == pytest.approx(1)


def test_noise_draws_from_the_distribution_independently_at_each_fork():
    p, count = Distribution(np.array([0, 1, 5, 49151]), np.array([0.5, 0.3, 0.15, 0.05])), 8000
    noises = [Noise().fork(seed) for seed in range(count)]
    cells = np.zeros((4, 4, 2))
    for noise in noises:
        first, second = (p.ids.searchsorted(noise.fork(0, position).pick(p)) for position in (7, 8))
        cells[first, second, int(noise.fork(0, 7, 0).below(0.3))] += 1
    expected = count * np.einsum("i,j,k->ijk", p.probabilities, p.probabilities, [0.7, 0.3])
    assert ((cells - expected) ** 2 / expected).sum() < 61.1  # the 99.9th percentile of chi-squared with 31 degrees
