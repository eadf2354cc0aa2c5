"""The loop at the top: rounds of the target. Plain decoding is this loop with nothing below."""

import time
from collections.abc import Callable

from cascade.core.distribution import Distribution
from cascade.core.draft import Drafter, Meter, Request
from cascade.core.logits import Logits
from cascade.core.schedule import Work
from cascade.core.stage import Stage, Verifier
from cascade.core.tree import Node, Path

# Takes a token and the node that it accepts, if any; returns whether the answer ends with it.
Sink = Callable[[int, Node | None], bool]


class Decoding:
    """One request. `distribution` sees the target's logits once for each token of the answer, in order."""

    def __init__(
        self,
        target: Stage,
        request: Request,
        limit: int,
        distribution: Callable[[Logits], Distribution],
        sink: Sink,
        below: Drafter | None = None,
    ) -> None:
        request.meters.append(Meter(target.model.info.name))
        self.request, self._distribution, self._sink = request, distribution, sink
        self.verifier = Verifier(target, request, below)
        self.remaining = min(limit, target.model.info.context - len(request.prompt))
        self.tree = Node()  # the latest round's

    def round(self) -> Work[None]:
        """Add at least one token; or read part of a long prompt, so that other requests need not wait for it all."""
        start = time.perf_counter()
        long = self.verifier.cache.unread > self.verifier.stage.model.info.max_rows
        yield from self.verifier.read_some() if long else self._step()
        self.request.meter.seconds += time.perf_counter() - start

    def close(self, reusable: bool) -> None:
        """`reusable` says that no round was cut short, so that a later turn may start from these caches."""
        self.verifier.close(reusable)

    def _step(self) -> Work[None]:
        """The first step has no drafts, so that its token leaves as soon as the prompt is read."""
        verifier, first, self.tree = self.verifier, not self.request.meter.passes, Node()
        quiet = self.request.crowd.plain and verifier.draft is not None and verifier.draft.resting
        if not (first or quiet):
            yield from verifier.ask([self.tree], verifier.budget(1, self.remaining - 1))
        yield from verifier.score([self.tree])
        tokens = []
        for token, node in verifier.verify(self.tree, self._p, verifier.noise):
            tokens.append(token)
            self.remaining = 0 if self._sink(token, node) else self.remaining - 1
            if not self.remaining:
                break
        if quiet:
            return verifier.commit_quietly(tuple(tokens))
        verifier.commit(tuple(tokens), {})
        if not first:
            verifier.advanced(len(tokens))
        elif self.remaining > 1:
            yield from verifier.read_prompt_below()

    def _p(self, path: Path) -> Distribution:
        return self._distribution(self.verifier.cache.logits[path])
