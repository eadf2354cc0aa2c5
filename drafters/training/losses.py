"""Losses for blocks that are verified from left to right. Every tensor is [blocks, slots], unless it says otherwise.

The ideas are those of arXiv 2606.11552. The formulas are our own reading of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from drafters.training.recipe import LossOptions


class Marks(NamedTuple):
    """How a drafter did at each slot."""

    cross_entropy: Tensor
    log_q: Tensor  # of the token that the target wrote
    right: Tensor  # whether that token was its first choice
    live: Tensor  # false for slots past the end of the answer


def positional(marks: Marks, gamma: float) -> Tensor:
    """A mean in which each slot counts exp(-1 / gamma) times the one before. An infinite gamma gives the plain mean."""
    weights = marks.live * torch.exp(-torch.arange(marks.live.shape[1], device=marks.live.device) / gamma)
    return (weights * marks.cross_entropy).sum() / weights.sum()


def first_error(marks: Marks) -> Tensor:
    """The mean cross-entropy at the slot where verification would stop, over the blocks that have one."""
    wrong = marks.live & ~marks.right
    first = wrong & (wrong.cumsum(1) == 1)
    return (first * marks.cross_entropy).sum() / first.sum().clamp(min=1)


def chain(marks: Marks) -> Tensor:
    """Minus the mean chance of drawing every token up to a slot: a smooth accepted length, over the block's size."""
    return -(marks.live * marks.log_q.cumsum(1).exp()).sum() / marks.live.sum()


def total(marks: Marks, weights: LossOptions) -> Tensor:
    return (
        weights.uniform * positional(marks, torch.inf)
        + weights.positional * positional(marks, weights.gamma)
        + weights.first_error * first_error(marks)
        + weights.chain * chain(marks)
    )


def passes(marks: Marks) -> int:
    """How many passes the target takes over one answer, with a chain as its draft. Block i follows its token i."""
    accepted = (marks.right & marks.live).cumprod(1).sum(1).tolist()
    count, anchor = 1, 0
    while anchor < len(accepted):
        count, anchor = count + 1, anchor + accepted[anchor] + 1
    return count
