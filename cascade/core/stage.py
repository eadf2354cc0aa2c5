"""A stage: a model, with a drafter below it. The target and every transformer drafter take this same step."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from cascade.core.cache import Cache
from cascade.core.costs import Pace, PassCosts
from cascade.core.distribution import Distribution
from cascade.core.draft import Budget, Drafter, Request
from cascade.core.guard import GuardedDraft
from cascade.core.model import Draws, Model, Segment
from cascade.core.noise import Noise
from cascade.core.schedule import Pass, Work
from cascade.core.tree import Node, Path, descendants
from cascade.core.verify import verify


class Stage:
    """What all requests share."""

    def __init__(self, model: Model, below: Drafter | None) -> None:
        self.model, self.below = model, below
        self.costs, self.pace = PassCosts(model.info.max_rows), Pace()

    def budget(self, rows: int, depth: int, floor: float = 0.0) -> Budget:
        """The terms for adding nodes to a pass of `rows` rows. Time is worth what this stage has been making of it."""
        curve = self.costs.curve()
        second = max(self.pace.rate(), 1 / curve[1] if curve[1] else 0.0)
        rows = min(rows, (len(curve) - 1) // 2)
        return Budget(depth, second * (curve[rows:] - curve[rows]), second, second * curve[rows], floor)


class Verifier:
    """One request's use of a stage. A step is `ask`, `score`, `verify`."""

    def __init__(
        self, stage: Stage, request: Request, p: Callable[[Path], Distribution], noise: Callable[[Path], Noise]
    ) -> None:
        self.stage, self.request, self._p, self._noise = stage, request, p, noise
        self.cache = Cache(stage.model, request.prompt)
        request.meter.model, below = stage.model.info, stage.below
        self.draft = below and GuardedDraft(below, request.below(below.name, stage.model.info.vocabulary))
        self._step_began = 0.0

    def ask(self, stems: list[Node], budget: Budget) -> Work[None]:
        """Have the level below grow a tree from each stem."""
        self._step_began = time.perf_counter()
        if self.draft and any(len(stem.path) < budget.depth for stem in stems):
            yield from self.draft.propose(stems, budget)

    def score(self, stems: list[Node]) -> Work[None]:
        """Score the stems and all their nodes: in one pass, unless they or the unread text need more rows than fit."""
        nodes, meter = list(descendants(stems)), self.request.meter
        for segment, outputs in self.cache.plan(node.path for node in (*stems, *nodes)):
            asked = Pass(self.stage.model, self.stage.costs, self.request.level, self._with_draws(segment, outputs))
            yield asked
            self.cache.logits.update(zip(outputs, asked.logits, strict=True))
            meter.rows += len(segment.tokens)
        meter.passes += 1
        if self.draft:
            self.draft.meter.proposed += len(nodes)

    def verify(self, stem: Node) -> Iterator[tuple[int, Node | None]]:
        for token, node in verify(stem, self._p, self._noise):
            if self.draft and node:
                self.draft.meter.accepted += 1
            yield token, node

    def advanced(self, tokens: int) -> None:
        """End a step that took its likeliest stem this far."""
        self.stage.pace.record(tokens, time.perf_counter() - self._step_began)

    def read_prompt_below(self) -> Work[None]:
        if self.draft:
            yield from self.draft.read_prompt(self.stage.costs.single())

    def commit(self, tokens: Path) -> None:
        if self.draft:
            self.draft.commit(tokens, self.cache.logits)
        self.cache.commit(tokens)

    def _with_draws(self, segment: Segment, outputs: list[Path]) -> Segment:
        """Only the target samples from whole rows."""
        sampling = self.request.sampling
        if self.request.level or sampling.top_k or not sampling.temperature:
            return segment
        return replace(segment, draws=Draws(sampling.temperature, [self._noise(path).key for path in outputs]))
