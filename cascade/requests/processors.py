"""The rarer options of `model.generate`, through transformers' own processors. Drafters do not foresee them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from cascade.requests.options import SamplingConfig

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
        found.append(transformers.ExponentialDecayLengthPenalty(decay, ends, len(prompt)))
    if banned := options.begin_suppress_tokens:
        found.append(transformers.SuppressTokensAtBeginLogitsProcessor(banned, len(prompt) + forces_start))
    return [*found, *options.logits_processor]
