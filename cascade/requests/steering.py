"""Penalties, biases, bans, grammars and the user's processors. They see the answer's own tokens only, one at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch

from cascade.core.logits import Logits, Scores
from cascade.errors import CascadeError
from cascade.requests.options import SamplingConfig

Mask = Callable[[Scores, Sequence[int]], None]  # given the answer so far, bans tokens in place


class Steering:
    def __init__(
        self, options: SamplingConfig, prompt: Sequence[int], ends: Collection[int], grammar: Mask | None
    ) -> None:
        self._options, self._ends, self._grammar = options, list(ends), grammar
        self._text: list[int] = []
        self._prompt_length = len(prompt)
        self._counts: Counter[int] = Counter()  # in the answer
        self._seen = np.unique(prompt)
        self._bias = np.array([*options.logit_bias], np.int64), np.array([*options.logit_bias.values()], np.float32)
        # Tokens that may not follow a given ending of the text.
        self._banned: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for *start, last in (*options.bad_words_ids, *zip(options.suppress_tokens)):
            self._banned[tuple(start)].add(last)
        self._lengths = {len(start) for start in self._banned} | ({options.no_repeat_ngram_size - 1} - {-1})
        penalised = options.repetition_penalty != 1 or options.presence_penalty or options.frequency_penalty
        self._always = bool(penalised or options.logit_bias or self._lengths or options.logits_processor or grammar)
        for token in prompt:
            self._append(token)

    def push(self, token: int) -> None:
        self._append(token)
        self._counts[token] += 1
        if self._options.repetition_penalty != 1 and self._counts[token] == 1 and token not in self._seen:
            self._seen = np.append(self._seen, token)

    def apply(self, logits: Logits) -> Logits:
        options, text = self._options, self._text
        too_soon = len(text) - self._prompt_length < options.min_new_tokens
        if not (self._always or too_soon):
            return logits
        row = logits.all().copy()
        row[self._bias[0]] += self._bias[1]
        if (penalty := options.repetition_penalty) != 1:
            seen = row[self._seen]
            row[self._seen] = np.where(seen < 0, seen * penalty, seen / penalty)
        if options.presence_penalty or options.frequency_penalty:
            counts = np.array([*self._counts.values()])
            row[[*self._counts]] -= options.presence_penalty + options.frequency_penalty * counts
        for length in self._lengths:
            row[[*self._banned.get(tuple(text[max(len(text) - length, 0) :]), ())]] = -np.inf
        if too_soon:
            row[[token for token in self._ends if token < len(row)]] = -np.inf
        row = self._process(row) if options.logits_processor else row
        if self._grammar:
            self._grammar(row, text[self._prompt_length :])
        if row.max() == -np.inf:
            raise CascadeError(
                f"the options leave no token that may come after {len(text) - self._prompt_length} tokens"
            )
        return Logits(row)

    def _append(self, token: int) -> None:
        size, text = self._options.no_repeat_ngram_size, self._text
        if size and len(text) >= size - 1:
            self._banned[tuple(text[len(text) - size + 1 :])].add(token)
        text.append(token)

    def _process(self, row: Scores) -> Scores:
        """transformers' convention: (ids [1, length], scores [1, vocabulary]) -> scores."""
        ids, scores = torch.from_numpy(np.array([self._text])), torch.from_numpy(row)[None]
        for processor in self._options.logits_processor:
            name = getattr(processor, "__name__", type(processor).__name__)
            try:
                scores = processor(ids, scores)
            except Exception as error:
                raise CascadeError(f"logits processor {name} raised {type(error).__name__}: {error}") from error
            if not (isinstance(scores, torch.Tensor) and scores.shape == (1, len(row))):
                raise CascadeError(f"logits processor {name} must return a tensor of shape (1, {len(row)})")
        return np.array(scores[0].detach().cpu().float().numpy())
