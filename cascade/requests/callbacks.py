"""Calls logits processors and stopping criteria as transformers does, and names any that misbehaves."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from cascade.core.logits import Scores
from cascade.errors import CascadeError
from cascade.requests.options import LARGEST_SCORE

Callback = Callable[[Any, Any], Any]  # of ids [1, length], and of scores [1, vocabulary] or None


def process(processors: Sequence[Callback], text: Sequence[int], row: Scores) -> Scores:
    """An infinite score, with which a processor forces a token, comes back as the largest finite one."""
    ids, shape = torch.from_numpy(np.array([text])), (1, len(row))
    for processor in processors:
        name = f"logits processor {name_of(processor)}"
        scores = _call(name, processor, ids, torch.from_numpy(row)[None])
        if not (isinstance(scores, torch.Tensor) and scores.shape == shape):
            raise CascadeError(f"{name} must return a tensor of shape {shape}")
        row = np.minimum(scores[0].detach().cpu().float().numpy(), np.float32(LARGEST_SCORE))
        if np.isnan(row.max()):
            raise CascadeError(f"{name} returned a score that is not a number")
    return row


def any_met(criteria: Sequence[Callback], text: Sequence[int]) -> bool:
    """All of them are asked, since one may be counting its calls."""
    ids, met = torch.from_numpy(np.array([text])), False
    for criterion in criteria:
        name = f"stopping criterion {name_of(criterion)}"
        verdict = _call(name, criterion, ids, None)
        if not isinstance(verdict, int | np.bool_ | torch.Tensor) or torch.as_tensor(verdict).numel() != 1:
            raise CascadeError(f"{name} must return a bool, or a tensor of one")
        met |= bool(verdict)
    return met


def name_of(callback: Callback) -> str:
    return str(getattr(callback, "__name__", type(callback).__name__))


def _call(name: str, callback: Callback, ids: torch.Tensor, scores: torch.Tensor | None) -> Any:
    try:
        return callback(ids, scores)
    except Exception as error:
        raise CascadeError(f"{name} raised {type(error).__name__}: {error}") from error
