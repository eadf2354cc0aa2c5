"""Penalties, biases, bans, grammars and the user's processors.

The target applies them to the answer's own tokens, one at a time. Drafters foresee all but the processors.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from cascade.core.logits import Ids, Logits, Scores, best_of, require_finite
from cascade.core.tree import Path
from cascade.errors import CascadeError
from cascade.requests.callbacks import process
from cascade.requests.filters import top_h
from cascade.requests.grammar import Grammar
from cascade.requests.options import SamplingConfig
from cascade.requests.processors import processors

CONSIDERED = 48  # of a drafter's best tokens, at the least


class Steering:
    def __init__(
        self,
        options: SamplingConfig,
        prompt: Sequence[int],
        ends: Collection[int],
        vocabulary: int,
        grammar: Grammar | None,
    ) -> None:
        self._options, self._vocabulary = options, vocabulary
        self._ends = [token for token in ends if token < vocabulary]
        self._grammar, self._drafters_grammar = grammar, grammar and grammar.twin()
        self.text: list[int] = []  # the prompt, and the answer so far
        self._answer: list[int] = []
        self._seen, self._counts = np.unique(prompt), np.zeros(vocabulary, np.int32)  # the counts are the answer's
        self._lowest_best, self._highest_best = np.inf, -np.inf  # of the target's logits at each token
        bias = {**options.logit_bias, **dict.fromkeys(options.suppress_tokens, -np.inf)}
        self._bias = np.array([*bias], np.int64), np.array([*bias.values()], np.float32)
        # What is added to some tokens' scores after a given ending of the text.
        self._after: dict[Path, dict[int, float]] = defaultdict(dict)
        # As in transformers, an end token alone is no bad word.
        bans = ((word, -np.inf) for word in options.bad_words_ids if len(word) > 1 or word[0] not in ends)
        for word, change in (*options.sequence_bias, *bans):
            self._after[word[:-1]][word[-1]] = change
        self._lengths = {len(start) for start in self._after} | ({options.no_repeat_ngram_size - 1} - {-1})
        self._processors = processors(options, prompt, self._ends)
        # These need a plain row too: a card's logits come with a token that was drawn without them.
        filtered = options.top_h or options.typical_p < 1 or options.epsilon_cutoff or options.eta_cutoff
        penalised = options.repetition_penalty != 1 or options.presence_penalty or options.frequency_penalty
        self._always = bool(penalised or bias or self._lengths or self._processors or filtered or grammar)
        for token in prompt:
            self._append(token)

    def push(self, token: int) -> None:
        self._append(token)
        self._answer.append(token)
        self._counts[token] += 1
        if self._always and self._counts[token] == 1 and token not in self._seen:
            self._seen = np.append(self._seen, token)

    def apply(self, logits: Logits) -> Logits:
        """The target's logits for the next token, with every option applied."""
        if not self._applies(()):
            return logits
        row = logits.all().copy()
        require_finite(best := float(row.max()))
        if self._options.repetition_penalty != 1:
            self._lowest_best, self._highest_best = min(self._lowest_best, best), max(self._highest_best, best)
        self._adjust(row, ())
        row = process(self._processors, self.text, row) if self._processors else row
        if self._grammar:
            row[~self._grammar.allowed(self._answer)[: len(row)]] = -np.inf
        if row.max() == -np.inf:
            raise CascadeError(f"the options leave no token that may come after {len(self._answer)} tokens")
        return Logits(top_h(row, self._options) if self._options.top_h else row)

    def foresee(self, logits: Logits, count: int, path: Path) -> tuple[Ids, Scores]:
        """Like `logits.top(count)`, for a drafter at the end of `path`, with the target's changes to the scores."""
        if not self._applies(path):
            return logits.top(count)
        ids, values = self._best_allowed(logits, max(count, CONSIDERED), path)
        known = ids < self._vocabulary
        row, ids = np.zeros(self._vocabulary, np.float32), ids[known]
        row[ids] = values[known] + self._offset(logits)
        self._adjust(row, path)
        ids = ids[row[ids] > -np.inf]
        ids = ids[np.argsort(-row[ids], kind="stable")[:count]]
        return (ids, row[ids]) if len(ids) else logits.top(count)

    def _applies(self, path: Path) -> bool:
        return self._always or len(self._answer) + len(path) < self._options.min_new_tokens

    def _offset(self, logits: Logits) -> float:
        """The repetition penalty multiplies, and one model's logits may lie a hundred below another's."""
        if self._lowest_best > self._highest_best:
            return 0.0
        best = float(logits.top(1)[1][0])
        return min(max(best, self._lowest_best), self._highest_best) - best

    def _best_allowed(self, logits: Logits, count: int, path: Path) -> tuple[Ids, Scores]:
        ids, values = logits.top(count)
        with suppress(CascadeError):  # a draft may reach a limit of the grammar's that the answer never will
            if self._drafters_grammar:
                allowed = self._drafters_grammar.allowed(self._answer, path)[: len(logits)]
                if (kept := allowed.take(ids, mode="clip")).any():  # this spares reading the whole row
                    return ids[kept], values[kept]
                if len(others := np.flatnonzero(allowed)):
                    places, values = best_of(logits.all()[others], count)
                    return others[places], values
        return ids, values

    def _adjust(self, row: Scores, path: Path) -> None:
        """Biases, penalties and bans, in place, for the token after the text and then `path`."""
        options, seen = self._options, np.append(self._seen, path) if path else self._seen
        row[self._bias[0]] += self._bias[1]
        for length in self._lengths:
            ending = (*self.text[max(len(self.text) - length, 0) :], *path)
            if len(ending) >= length and (changes := self._after.get(ending[len(ending) - length :])):
                row[[*changes]] += np.array([*changes.values()], np.float32)
        if (penalty := options.repetition_penalty) != 1:
            values = row[seen]
            row[seen] = np.where(values < 0, values * penalty, values / penalty)
        if options.presence_penalty or options.frequency_penalty:
            counts = self._counts[seen] + (seen[:, None] == path).sum(1)
            row[seen] -= options.presence_penalty * (counts > 0) + options.frequency_penalty * counts
        if len(self._answer) + len(path) < options.min_new_tokens:
            row[self._ends] = -np.inf

    def _append(self, token: int) -> None:
        size, text = self._options.no_repeat_ngram_size, self.text
        if size and len(text) >= size - 1:
            self._after[tuple(text[len(text) - size + 1 :])][token] = -np.inf
        text.append(token)
