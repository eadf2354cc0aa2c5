"""A stage: a model, with a drafter below it. The target and every transformer drafter take this same step."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cascade.core.cache import BorrowedCache, Cache
from cascade.core.costs import Pace, PassCosts
from cascade.core.distribution import Distribution
from cascade.core.draft import Budget, Drafter, Request
from cascade.core.guard import GuardedDraft
from cascade.core.logits import Logits
from cascade.core.model import Draws, Model, Segment, Storage
from cascade.core.noise import Noise
from cascade.core.schedule import Pass, Work
from cascade.core.tree import Node, Path, descendants
from cascade.core.verify import verify

STAYING = 0.6  # of the requests in a round, or in a drafter's pass, about this part buy its next pass
CONVERSATIONS = 2
REWRITTEN = 4  # some chat templates end a prompt with a few tokens that they leave out of later turns


class Stage:
    """What all requests share."""

    def __init__(self, model: Model, below: Drafter | None) -> None:
        self.model, self.below = model, below
        self.costs, self.pace = PassCosts(model.info.max_rows), Pace()
        # Finished requests: each one's prompt, the text that it had stored, and the storage.
        self._recent: deque[tuple[Sequence[int], Sequence[int], Storage]] = deque(maxlen=CONVERSATIONS)

    def resume(self, request: Request) -> Cache:
        """A cache for the request, which starts from an earlier one's if it carries on that conversation."""
        prompt, cache = request.prompt, Cache(self.model, request.prompt, request.expected)
        for index, (earlier, text, storage) in reversed(list(enumerate(self._recent))):
            kept = max(len(earlier) - REWRITTEN, 1)
            if len(prompt) > len(earlier) and prompt[:kept] == earlier[:kept]:
                del self._recent[index]
                cache.inherit(storage, text)
                break
        return cache

    def keep(self, prompt: Sequence[int], cache: Cache) -> None:
        """Take a finished request's storage, for its next turn."""
        if cache.stored:
            self._recent.append((prompt, cache.text[: cache.stored], cache.release()))

    def forget(self) -> None:
        self._recent.clear()
        if self.below:
            self.below.forget()


class CopyStage(Stage):
    """The target's own model in a lower precision, directly below the target. It has no caches of its own."""

    def resume(self, request: Request) -> Cache:
        assert request.above
        return BorrowedCache(self.model, request.above)

    def keep(self, prompt: Sequence[int], cache: Cache) -> None:
        """The storage is the target's to keep."""


class Verifier:
    """One request's use of a stage. A step is `ask`, `score`, `verify`."""

    def __init__(self, stage: Stage, request: Request, below: Drafter | None = None) -> None:
        """`below` takes the place of the stage's own drafter."""
        self.stage, self.request = stage, request
        self.cache = stage.resume(request)
        request.meter.model, below = stage.model.info, below or stage.below
        lent = replace(request, above=self.cache)
        self.draft = GuardedDraft(below, lent.below(below.name, stage.model.info.vocabulary)) if below else None
        self._step_began, self._company = 0.0, 0
        self._untold: list[int] = []  # committed while the level below was left to rest

    def seconds(self) -> NDArray[np.float64]:
        """What the next pass takes, by this request's rows, if the requests that share it each bring as many.

        They then all face the same price for a row, so rows go to the likeliest nodes in the whole batch. Every request
        waits for a drafter's pass, so the few that are still drafting late in a round pay for the others' time.
        """
        crowd = self.request.crowd.size
        company = max(int(STAYING * min(self._company or crowd, crowd)), 1) if self.request.level else crowd
        return self.stage.costs.curve(company) * (crowd / company)

    def budget(self, rows: int, depth: int, floor: float = 0.0) -> Budget:
        """The terms for adding nodes to a pass of `rows` rows. Time is worth what this stage has been making of it."""
        curve = self.seconds()
        second = max(self.stage.pace.rate() / self.request.crowd.size, 1 / curve[1] if curve[1] else 0.0)
        rows = min(rows, (len(curve) - 1) // 2)
        prices, crowded = second * (curve[rows:] - curve[rows]), self.request.crowd.size > 1
        if self.request.crowd.plain:  # a node earns a token at most
            prices = np.arange(len(prices), dtype=np.float64)
        return Budget(depth, prices, second, second * curve[rows], floor, self.request.ends, crowded)

    def ask(self, stems: list[Node], budget: Budget) -> Work[None]:
        """Have the level below grow a tree from each stem."""
        self._step_began = time.perf_counter()
        if self.draft and self._untold:
            self.draft.commit(tuple(self._untold), {})
            self._untold = []
        if self.draft and any(len(stem.path) < budget.depth for stem in stems):
            yield from self.draft.propose(stems, budget)

    def score(self, stems: list[Node]) -> Work[None]:
        """Score the stems and all their nodes: in one pass, unless they or the unread text need more rows than fit."""
        nodes = list(descendants(stems))
        for segment, outputs in self.cache.plan(node.path for node in (*stems, *nodes)):
            yield from self._pass(segment, outputs)
        self.request.meter.passes += 1
        if self.draft:
            self.draft.meter.proposed += len(nodes)

    def read_some(self) -> Work[None]:
        """Read as much of a long prompt as fits in one pass."""
        yield from self._pass(*next(self.cache.plan([])))

    def noise(self, path: Path) -> Noise:
        """The target's, for the token after `path`."""
        return self.request.noise(len(self.cache.text) + len(path))

    def verify(
        self, stem: Node, p: Callable[[Path], Distribution], noise: Callable[[Path], Noise]
    ) -> Iterator[tuple[int, Node | None]]:
        for token, node in verify(stem, p, noise):
            if self.draft and node:
                self.draft.meter.accepted += 1
            yield token, node

    def advanced(self, tokens: int) -> None:
        """End a step that took its likeliest stem this far."""
        self.stage.pace.record(tokens, time.perf_counter() - self._step_began, self.request.crowd.size)

    def read_prompt_below(self) -> Work[None]:
        if self.draft:
            yield from self.draft.read_prompt(self.budget(1, 1), self.stage.costs.single())

    def commit(self, tokens: Path, scored_above: Mapping[Path, Logits]) -> None:
        """The level below hears what this stage scored; or, where a stage above scored the same node, what that did."""
        if self.draft:
            self.draft.commit(tokens, {**self.cache.logits, **scored_above})
        self.cache.commit(tokens)
        self._company = 0

    def commit_quietly(self, tokens: Path) -> None:
        """The level below hears of these only when it is next asked."""
        self._untold += tokens
        self.cache.commit(tokens)

    def close(self, reusable: bool = True) -> None:
        if reusable and self.draft:  # first, since it may still read this cache
            self.draft.close()
        if reusable:
            self.stage.keep(self.request.prompt, self.cache)
        self.cache.release()

    def _pass(self, segment: Segment, outputs: list[Path]) -> Work[None]:
        segment, opening = self._with_draws(segment, outputs), not self.request.meter.passes
        asked = Pass(self.stage.model, self.stage.costs, self.request.level, segment, opening)
        yield asked
        self._company = asked.company
        self.cache.logits.update(zip(outputs, asked.logits, strict=True))
        self.request.meter.rows += len(segment.tokens)
        self.request.meter.cache_bytes = self.cache.nbytes

    def _with_draws(self, segment: Segment, outputs: list[Path]) -> Segment:
        """Only the target samples from whole rows."""
        sampling = self.request.sampling
        if self.request.level or sampling.top_k or not sampling.temperature:
            return segment
        return replace(segment, draws=Draws(sampling.temperature, [self.noise(path).key for path in outputs]))
