"""One request, from its options to its chunks."""

import secrets
from collections.abc import Sequence

from cascade.config import SamplingConfig
from cascade.core.decoding import Decoding
from cascade.core.distribution import Sampling
from cascade.core.draft import Request
from cascade.core.noise import Noise
from cascade.core.schedule import Work
from cascade.core.stage import Stage
from cascade.core.tree import Node
from cascade.prompts import Prompter
from cascade.results import Chunk, Stats
from cascade.text import TextStream


class Generation:
    def __init__(self, target: Stage, prompter: Prompter, prompt: Sequence[int], options: SamplingConfig) -> None:
        sampling = Sampling(options.temperature, options.top_k, options.top_p, options.min_p, options.coupling)
        seed = Noise().fork(secrets.randbits(64) if options.seed is None else options.seed)
        request = Request(prompt, sampling, seed, target.model.info.vocabulary)
        self.decoding = Decoding(target, request, options.max_new_tokens, sampling.distribution, self._take)
        self.finished = False
        self._text, self._end_ids = TextStream(prompter.tokenizer, prompt, options.stop), prompter.end_ids
        self._tokens: list[int] = []
        self._origins: list[int] = []
        self._sent, self._ended, self._first_token_seconds = 0, False, 0.0

    def round(self) -> Work[None]:
        if self.decoding.remaining:
            yield from self.decoding.round()
        self._first_token_seconds = self._first_token_seconds or self.decoding.request.meter.seconds
        self.finished = not self.decoding.remaining

    def chunk(self) -> Chunk:
        """What has been written since the last chunk."""
        text, tokens, origins = self._text.take(self.finished), self._tokens[self._sent :], self._origins[self._sent :]
        self._sent = len(self._tokens)
        if not self.finished:
            return Chunk(text, tokens, origins)
        request = self.decoding.request
        stats = Stats.of(request.meters, len(request.prompt), len(self._tokens), self._first_token_seconds)
        return Chunk(text, tokens, origins, "stop" if self._ended or self._text.stopped else "length", stats)

    def _take(self, token: int, node: Node | None) -> bool:
        self._tokens.append(token)
        self._origins.append(node.origin if node else 0)
        self._ended = token in self._end_ids
        if not self._ended:
            self._text.push(token)
        return self._ended or self._text.stopped
