"""The rarer options of `model.generate`, through transformers' own processors. Drafters do not foresee them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from cascade.core.distribution import COLDEST, Distribution
from cascade.requests.options import SamplingConfig

Processor = Callable[[Any, Any], Any]  # (ids [1, length], scores [1, vocabulary]) -> scores
NEGLIGIBLE = (
    1e-12  # a million such chances are lost in float32's rounding, and sorting them would take most of the time
)


def processors(options: SamplingConfig, prompt: Sequence[int], ends: list[int]) -> list[Processor]:
    """In transformers' order, with the user's among them."""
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
    found += options.logits_processor
    if options.top_h and options.temperature:
        top_h, heat = transformers.TopHLogitsWarper(options.top_h), max(options.temperature, COLDEST)
        found.append(lambda ids, row: row.masked_fill(top_h(ids, (row - row.max()) / heat).isinf(), -np.inf))
    return found


def late_filters(options: SamplingConfig) -> list[Processor]:
    """Those that transformers applies after min-p."""
    values = {"Typical": options.typical_p, "Epsilon": options.epsilon_cutoff, "Eta": options.eta_cutoff}
    used = {name: value for name, value in values.items() if options.temperature and 0 < value < 1}
    return [getattr(transformers, f"{name}LogitsWarper")(value) for name, value in used.items()]


def filtered(p: Distribution, filters: Sequence[Processor]) -> Distribution:
    if not filters:
        return p
    p = Distribution.of(p.ids, p.probabilities * (p.probabilities > NEGLIGIBLE))
    scores = torch.from_numpy(np.log(p.probabilities, dtype=np.float32))[None]
    for step in filters:
        scores = step(None, scores)
    return Distribution.of(p.ids, p.probabilities * np.isfinite(scores[0].numpy()))
