"""Has the target write the training answers, and keeps them in shards that a later run can use again."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cascade.core.cache import Cache
from cascade.core.draft import Budget, Draft, Drafter, Request
from cascade.core.logits import Ids, Logits, Scores
from cascade.core.model import Model
from cascade.core.stage import Stage
from cascade.core.tree import Node
from cascade.core.tree import Path as Tokens
from cascade.models.states import states_of
from cascade.progress import Advance, progress_bar
from cascade.requests.batcher import Batcher
from cascade.requests.generation import Generation
from cascade.requests.options import SamplingConfig
from cascade.requests.prompts import Prompter
from drafters.training.files import read_tensors, write_tensors

VERSION = 1
SHARD = 256  # answers
CANDIDATES = 8


@dataclass(frozen=True)
class Answer:
    tokens: Tensor  # the prompt's, and then the answer's
    candidates: Tensor  # [answer's tokens, CANDIDATES]: the target's likeliest for each
    chances: Tensor  # theirs, which sum to 1
    states: Tensor  # [tokens - 1, taps * width]

    @property
    def start(self) -> int:
        return len(self.tokens) - len(self.candidates)

    @property
    def blocks(self) -> int:
        """One may follow each of the answer's tokens but the last."""
        return len(self.candidates) - 1

    def to(self, device: torch.device) -> "Answer":
        return Answer(*(part.to(device) for part in (self.tokens, self.candidates, self.chances, self.states)))


class Answers:
    """A shard is named by a digest of all that decides it, so a wrong one is never read. Memory holds only names."""

    def __init__(self, folder: Path, target: Model, taps: tuple[int, ...], identity: str) -> None:
        self._folder, self._target, self._taps, self._identity = folder, target, taps, identity
        self._shards: list[Path] = []
        self.lengths: list[int] = []  # of each answer, without its prompt
        self.counts = torch.zeros(target.info.vocabulary, dtype=torch.int64)  # of each token, but in held-out answers

    def write(self, author: "Author", prompts: Sequence[list[int]], held_out: int, progress: bool) -> None:
        with progress_bar(f"Writing {len(prompts):,} answers", len(prompts), progress) as advance:
            for first in range(0, len(prompts), SHARD):
                shard = prompts[first : first + SHARD]
                digest = hashlib.sha256(json.dumps([VERSION, self._identity, first, shard]).encode()).hexdigest()
                self._shards.append(path := self._folder / f"{first // SHARD:05}-{digest[:16]}.safetensors")
                if path.exists():
                    advance(len(shard))
                else:
                    write_tensors(path, author.answer(shard, first, advance), {"version": VERSION})
                for index in range(first, first + len(shard)):
                    answer = self.read(index, states=False)
                    self.lengths.append(len(answer.candidates))
                    if index >= held_out:
                        self.counts += answer.tokens[answer.start :].bincount(minlength=len(self.counts))

    def read(self, index: int, states: bool = True) -> Answer:
        """States that the shard lacks are worked out again."""
        taps = [f"states.{layer}" for layer in self._taps if states]
        found = read_tensors(
            self._shards[index // SHARD], f"{index % SHARD}.", ["tokens", "candidates", "chances", *taps]
        )
        tokens, rows = found["tokens"].long(), torch.empty(0)
        if taps and all(tap in found for tap in taps):
            rows = torch.cat([found[tap] for tap in taps], 1)
        elif taps:
            cache = Cache(self._target, tokens[:-1].tolist())
            cache.score([])
            rows = states_of(cache).bfloat16()
        return Answer(tokens, found["candidates"].long(), found["chances"].float(), rows)


class Author(Drafter):
    """Runs the target, and listens in as its drafter, since a drafter is told the logits and the hidden states."""

    name = "author"

    def __init__(
        self, target: Model, taps: tuple[int, ...], prompter: Prompter, options: SamplingConfig, batch: int
    ) -> None:
        self.taps, self._prompter, self._options = taps, prompter, options
        self._batcher = Batcher(Stage(target, self), batch, batch * prompter.context)
        self.heard: dict[int, dict[str, Tensor]] = defaultdict(dict)  # by the identity of the prompt

    def start(self, request: Request) -> Draft:
        return _Listener(request, self.taps, self.heard[id(request.prompt)])

    def answer(self, prompts: Sequence[list[int]], first: int, advance: Advance) -> dict[str, Tensor]:
        seeds = (((self._options.seed or 0) + first + index) % 2**64 for index in range(len(prompts)))
        generations = [
            Generation(self._prompter, list(prompt), self._options.model_copy(update={"seed": seed}))
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]
        with closing(self._batcher.run(generations)) as events:
            for _, event in events:
                if isinstance(event, Exception):
                    raise event
                advance(bool(event.finish_reason))
        heard = [self.heard.pop(id(generation.prompt)) for generation in generations]
        return {f"{index}.{name}": tensor for index, answer in enumerate(heard) for name, tensor in answer.items()}


class _Listener(Draft):
    def __init__(self, request: Request, taps: tuple[int, ...], heard: dict[str, Tensor]) -> None:
        self._request, self._taps, self._heard = request, taps, heard
        self._tokens = list(request.prompt)
        self._ids: list[Ids] = []
        self._values: list[Scores] = []

    def propose(self, stems: list[Node], budget: Budget) -> None:
        """Nothing: in a full batch, drafts would not pay."""

    def commit(self, tokens: Tokens, scored: Mapping[Tokens, Logits]) -> None:
        ids, values = scored[()].top(CANDIDATES)
        self._tokens += tokens
        self._ids.append(ids[:CANDIDATES])
        self._values.append(values[:CANDIDATES])

    def close(self) -> None:
        self._heard["tokens"] = torch.tensor(self._tokens, dtype=torch.int32)
        self._heard["candidates"] = torch.from_numpy(np.stack(self._ids)).int()
        self._heard["chances"] = torch.from_numpy(np.stack(self._values)).softmax(1).half()
        if self._taps:
            for layer, states in zip(self._taps, states_of(self._request.above).chunk(len(self._taps), 1), strict=True):
                self._heard[f"states.{layer}"] = states.to("cpu", torch.bfloat16).contiguous()
