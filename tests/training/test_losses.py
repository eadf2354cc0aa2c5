"""Two blocks of three slots, worked by hand. The second block's last slot is past the end of its answer."""

import math

import pytest
import torch

from drafters.training import losses
from drafters.training.recipe import LossOptions

Q = [[1 / 2, 1 / 4, 1 / 8], [1 / 2, 1 / 2, 1 / 64]]
LN2 = math.log(2)


def worked(loss, right=((True, False, False), (True, True, False))):
    """The value, and its gradient by each slot's log q."""
    log_q = torch.tensor(Q, dtype=torch.float64).log().requires_grad_()
    value = loss(losses.Marks(-log_q, log_q, torch.tensor(right), torch.tensor([[True] * 3, [True, True, False]])))
    value.backward()
    return value.item(), log_q.grad.flatten().tolist()


def test_uniform_is_the_mean_over_live_slots():
    value, gradient = worked(lambda marks: losses.positional(marks, math.inf))
    assert value == pytest.approx((1 + 2 + 3 + 1 + 1) * LN2 / 5)
    assert gradient == pytest.approx([-1 / 5] * 5 + [0])


def test_positional_weights_fall_by_gamma():
    value, gradient = worked(lambda marks: losses.positional(marks, 1 / LN2))  # 1, 1/2, 1/4; they sum to 13/4
    assert value == pytest.approx((1 + 2 / 2 + 3 / 4 + 1 + 1 / 2) * LN2 / 3.25)
    assert gradient == pytest.approx([-weight / 3.25 for weight in (1, 1 / 2, 1 / 4, 1, 1 / 2, 0)])


def test_first_error_takes_one_slot_from_each_block_that_has_one():
    assert worked(losses.first_error) == (pytest.approx(2 * LN2), [0, -1, 0, 0, 0, 0])
    value, gradient = worked(losses.first_error, [[True, True, False], [False, True, True]])
    assert (value, gradient) == (pytest.approx((3 + 1) * LN2 / 2), [0, 0, -0.5, -0.5, 0, 0])
    assert worked(losses.first_error, [[True] * 3] * 2) == (0, [0] * 6)


def test_chain_is_minus_the_mean_of_the_running_products():
    value, gradient = worked(losses.chain)  # 1/2, 1/8, 1/64 and 1/2, 1/4
    assert value == pytest.approx(-(1 / 2 + 1 / 8 + 1 / 64 + 1 / 2 + 1 / 4) / 5)
    # A slot is a factor of its own product and of every later one.
    assert gradient == pytest.approx([-part / 5 for part in (41 / 64, 9 / 64, 1 / 64, 3 / 4, 1 / 4, 0)])


def test_each_term_has_its_own_weight():
    weights = LossOptions(uniform=2, positional=3, gamma=1 / LN2, first_error=5, chain=7)
    expected = 2 * 8 / 5 * LN2 + 3 * 4.25 / 3.25 * LN2 + 5 * 2 * LN2 - 7 * 89 / 64 / 5
    assert worked(lambda marks: losses.total(marks, weights))[0] == pytest.approx(expected)


def test_passes_follow_the_accepted_runs():
    right = torch.tensor([[1, 1], [0, 0], [1, 1], [0, 1], [1, 0], [0, 0], [1, 1]]).bool()
    # The prompt's pass, and then the blocks after tokens 0, 3, 4 and 6.
    assert losses.passes(losses.Marks(None, None, right, torch.ones_like(right))) == 5
