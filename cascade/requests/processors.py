"""The rarer options of `model.generate`, as logits processors. Drafters do not foresee them."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers

from cascade.isolation import usual_settings
from cascade.requests.callbacks import Callback
from cascade.requests.options import LARGEST_SCORE, SamplingConfig


@usual_settings()
def processors(options: SamplingConfig, prompt: Sequence[int], ends: list[int]) -> list[Callback]:
    """In transformers' order, and then the user's."""
    found: list[Callback] = []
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


def _favour_ends(ends: list[int], start: int, factor: float) -> Callback:
    """transformers' own overflows in a long answer, and in version 5.17 turns a banned end into NaN."""

    def favour(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        row = scores[0].numpy()
        allowed = [end for end in ends if row[end] > -np.inf]
        with np.errstate(over="ignore"):
            growth = min(np.float64(factor) ** max(ids.shape[1] - start, 0), LARGEST_SCORE)
            row[allowed] += np.abs(row[allowed]) * np.float32(growth - 1)
        return scores

    return favour
