"""One request, from its options to its chunks."""

import math
import secrets
import time
from collections.abc import Callable, Sequence

import numpy as np

from cascade.core.crowd import Crowd
from cascade.core.decoding import Decoding
from cascade.core.distribution import Distribution
from cascade.core.draft import Request
from cascade.core.logits import Logits, Scores
from cascade.core.noise import Noise
from cascade.core.schedule import Work
from cascade.core.stage import Stage
from cascade.core.tree import Node
from cascade.requests.callbacks import any_met
from cascade.requests.filters import trim
from cascade.requests.options import SamplingConfig
from cascade.requests.prediction import Prediction
from cascade.requests.prompts import Prompter
from cascade.requests.steering import Steering
from cascade.requests.text import TextStream
from cascade.results import Chunk, Logprob, Stats

Watch = Callable[[Scores, Scores, Distribution], None]  # sees each token's logits, then them steered, and then p


class Generation:
    """Making one checks its options. It takes no cache until `start`."""

    def __init__(
        self, prompter: Prompter, prompt: Sequence[int], options: SamplingConfig, watch: Watch | None = None
    ) -> None:
        options = options.after(len(prompt))
        options.require_ids_below(prompter.vocabulary)
        own_ends = prompter.end_ids if options.eos_token_id is None else options.eos_token_id
        self.prompt, self._options, self._ends = prompt, options, {*own_ends, *options.stop_token_ids}
        self.slots = min(len(prompt) + options.max_new_tokens, prompter.context)
        grammar = None if options.json_schema is None else prompter.grammars.start(options.json_schema, self._ends)
        self._steering = Steering(options, prompt, self._ends, prompter.vocabulary, grammar)
        self._sampling, self._watch = options.sampling(), watch
        self._prediction = prompter.encode_prediction(options.prediction) if options.prediction else None
        self._text = TextStream(prompter.tokenizer, prompt, options.stop)
        self._unsent: list[tuple[int, int, Logprob | None]] = []
        self._ended, self._first_token_seconds = False, 0.0
        self.count, self.finished = 0, False

    def start(self, target: Stage, crowd: Crowd) -> None:
        self._deadline = time.perf_counter() + (math.inf if self._options.max_time is None else self._options.max_time)
        seed = Noise().fork(secrets.randbits(64) if self._options.seed is None else self._options.seed)
        request = Request(
            self.prompt,
            self._sampling,
            seed,
            target.model.info.vocabulary,
            ends=self._ends,
            expected=min(len(self._prediction or ()), self._options.max_new_tokens),
            crowd=crowd,
            top=self._steering.foresee,
        )
        below = Prediction(self._prediction, target.below) if self._prediction else None
        self.decoding = Decoding(target, request, self._options.max_new_tokens, self._distribution, self._take, below)

    def round(self) -> Work[None]:
        if self.decoding.remaining:
            yield from self.decoding.round()
        if self.count and not self._first_token_seconds:
            self._first_token_seconds = self.decoding.request.meter.seconds
        self.finished = not self.decoding.remaining

    def chunk(self) -> Chunk | None:
        """What has been written since the last chunk; nothing while a long prompt is being read."""
        if not (self._unsent or self.finished):
            return None
        text, new, self._unsent = self._text.take(self.finished), self._unsent, []
        logprobs = None if self._options.logprobs is None else [logprob for _, _, logprob in new if logprob]
        parts = text, [token for token, _, _ in new], [origin for _, origin, _ in new], logprobs, self.decoding.tree
        if not self.finished:
            return Chunk(*parts)
        stats = Stats.of(self.decoding.request.meters, len(self.prompt), self.count, self._first_token_seconds)
        return Chunk(*parts, "stop" if self._ended or self._text.stopped else "length", stats)

    def close(self, reusable: bool) -> None:
        """Frees its state now. The decoding refers back to this object, and a traceback may hold it for long."""
        self.decoding.close(reusable)
        del self.decoding, self._steering

    def _distribution(self, logits: Logits) -> Distribution:
        self._logits = Logits(logits.all()) if self._watch else logits  # with a card's draw, p would be one token
        steered = self._steering.apply(self._logits)
        p = trim(self._sampling.distribution(steered), self._options)
        if self._watch:
            self._watch(self._logits.all(), steered.all(), p)
        return p

    def _take(self, token: int, node: Node | None) -> bool:
        count = self._options.logprobs
        self._unsent.append((token, node.origin if node else 0, None if count is None else self._logprob(token, count)))
        del self._logits
        self._steering.push(token)
        self.count, self._ended = self.count + 1, token in self._ends
        if not self._ended:
            self._text.push(token)
        if criteria := self._options.stopping_criteria:
            self._ended |= any_met(criteria, self._steering.text)
        return self._ended or self._text.stopped or time.perf_counter() > self._deadline

    def _logprob(self, token: int, count: int) -> Logprob:
        row, (ids, values) = self._logits.all(), self._logits.top(max(count, 1))
        total = float(values[0] + np.log(np.exp(row - values[0]).sum()))
        top = zip(ids[:count].tolist(), (values[:count] - total).tolist(), strict=True)
        return Logprob(token, float(row[token]) - total, list(top))
