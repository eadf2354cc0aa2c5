"""The best logits that a pass hands over are those that a search of the whole row finds."""

import numpy as np
import pytest
import torch

from cascade.backends.cpu import isa
from cascade.core.logits import Logits
from cascade.errors import CascadeError
from tests.support.layer import layer_logits

pytestmark = pytest.mark.skipif(not isa.host(), reason="needs a CPU with vectors")


def as_logits(values):
    return layer_logits(torch.tensor(values, dtype=torch.float32)[:, None], torch.ones(1, 1), "float32")[0]


@pytest.mark.parametrize("seed", range(12))
def test_the_best_come_in_order_with_all_their_ties(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=rng.choice([3, 64, 65, 66, 3001])).round(seed % 4)
    values = np.where(rng.random(len(values)) < 0.1, -np.inf, np.sort(values) if seed % 5 == 0 else values)
    ranked = as_logits(values)
    for count in 1, 2, 10, 50, 64, 65, 128:
        for ours, searched in zip(ranked.top(count), Logits(ranked.all()).top(count), strict=True):
            assert np.array_equal(ours, searched)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_one_logit_that_is_not_finite_is_an_error(poison):
    with pytest.raises(CascadeError, match="not finite"):
        as_logits([*range(500, 0, -1), poison, 0]).top(1)
