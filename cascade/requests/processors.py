"""Logits processors: the user's, and those behind the rarer options of `model.generate`. No drafter foresees them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from cascade.core.logits import Scores
from cascade.errors import CascadeError
from cascade.requests.options import LARGEST_SCORE, SamplingConfig

Processor = Callable[[Any, Any], Any]  # (ids [1, length], scores [1, vocabulary]) -> scores


def processors(options: SamplingConfig, prompt: Sequence[int], ends: list[int]) -> list[Processor]:
    """In transformers' order, and then the user's."""
    found: list[Processor] = []
    if options.encoder_repetition_penalty != 1:
        penalty = options.encoder_repetition_penalty
        found.append(transformers.EncoderRepetitionPenaltyLogitsProcessor(penalty, torch.tensor([prompt])))
    if size := options.encoder_no_repeat_ngram_size:
        found.append(transformers.EncoderNoRepeatNGramLogitsProcessor(size, torch.tensor([prompt])))
    forces_start = options.forced_bos_token_id is not None and len(prompt) == 1
    if forces_start:
        found.append(transformers.ForcedBOSTokenLogitsProcessor(options.forced_bos_token_id))
    if options.forced_eos_token_id and options.json_schema is None:  # a schema would forbid it
        length = len(prompt) + options.max_new_tokens
        found.append(transformers.ForcedEOSTokenLogitsProcessor(length, list(options.forced_eos_token_id)))
    if (decay := options.exponential_decay_length_penalty) and ends:
        found.append(_favour_ends(ends, len(prompt) + decay[0], decay[1]))
    if banned := options.begin_suppress_tokens:
        found.append(transformers.SuppressTokensAtBeginLogitsProcessor(banned, len(prompt) + forces_start))
    return [*found, *options.logits_processor]


def process(processors: Sequence[Processor], text: Sequence[int], row: Scores) -> Scores:
    """An infinite score, with which a processor forces a token, comes back as the largest finite one."""
    ids, shape = torch.from_numpy(np.array([text])), (1, len(row))
    for processor in processors:
        name = getattr(processor, "__name__", type(processor).__name__)
        try:
            scores = processor(ids, torch.from_numpy(row)[None])
        except Exception as error:
            raise CascadeError(f"logits processor {name} raised {type(error).__name__}: {error}") from error
        if not (isinstance(scores, torch.Tensor) and scores.shape == shape):
            raise CascadeError(f"logits processor {name} must return a tensor of shape {shape}")
        row = np.minimum(scores[0].detach().cpu().float().numpy(), np.float32(LARGEST_SCORE))
        if np.isnan(row.max()):
            raise CascadeError(f"logits processor {name} returned a score that is not a number")
    return row


def _favour_ends(ends: list[int], start: int, factor: float) -> Processor:
    """transformers' own overflows in a long answer, and in version 5.17 turns a banned end into NaN."""

    def favour(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        row = scores[0].numpy()
        allowed = [end for end in ends if row[end] > -np.inf]
        with np.errstate(over="ignore"):
            growth = min(np.float64(factor) ** max(ids.shape[1] - start, 0), LARGEST_SCORE)
            row[allowed] += np.abs(row[allowed]) * np.float32(growth - 1)
        return scores

    return favour
