"""Holds a drafter to its contract, so that a faulty one gives an error that names it, and never wrong text."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np

from cascade.core.distribution import Distribution
from cascade.core.draft import MAX_NODES, Budget, Drafter, Request
from cascade.core.logits import Logits
from cascade.core.schedule import Work
from cascade.core.tree import Node, Path
from cascade.errors import CascadeError


class GuardedDraft:
    """A stage's view of the level below: timed, and checked."""

    def __init__(self, drafter: Drafter, request: Request) -> None:
        self.request, self.meter = request, request.meter
        with self._calling():
            self._draft = drafter.start(request)

    @property
    def resting(self) -> bool:
        return self._draft.resting

    def read_prompt(self, budget: Budget, pass_seconds: float) -> Work[None]:
        with self._calling():
            yield from self._draft.read_prompt(budget, pass_seconds) or ()

    def propose(self, stems: list[Node], budget: Budget) -> Work[None]:
        with self._calling():
            self.meter.calls += 1
            yield from self._draft.propose(stems, budget) or ()
            self._check(stems, budget.depth)

    def commit(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        with self._calling():
            self._draft.commit(tokens, scored)

    def close(self) -> None:
        with suppress(Exception):  # the answer is complete, and a drafter that cannot tidy up must not take it back
            self._draft.close()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except CascadeError:
            raise
        except Exception as error:
            raise CascadeError(f"drafter {self.meter.name} raised {type(error).__name__}: {error}") from error
        finally:
            self.meter.seconds += time.perf_counter() - start

    def _check(self, stems: list[Node], depth: int) -> None:
        """Also cuts the trees at `depth`, which cannot bias them: it does not depend on what was drawn."""
        stack, count = list(stems), 0
        while stack:
            parent = stack.pop()
            if len(parent.path) >= depth:
                parent.children, parent.spare = [], []
            children, count = parent.children + parent.spare, count + len(parent.children)
            for child in children:
                if fault := self._fault(parent, child):
                    raise CascadeError(f"drafter {self.meter.name} proposed {fault}")
                child.origin = child.origin or self.request.level
            if len(parent.hints()) < len(children):
                raise CascadeError(f"drafter {self.meter.name} proposed the same token twice below one node")
            if count > MAX_NODES:
                raise CascadeError(f"drafter {self.meter.name} proposed more than {MAX_NODES} nodes")
            stack += children

    def _fault(self, parent: Node, child: Node) -> str | None:
        if not child.path or child.path[:-1] != parent.path:
            return "a node whose path does not continue its parent's, or a cycle"
        if fault := token_fault(child.token, self.request.vocabulary):
            return fault
        if not 0 <= child.share <= 1:
            return f"a chance of {child.share}, which is not from 0 to 1"
        if child.q is not None and not self.request.sampling.draws:
            return "a drawn node, but only sampling with coupling `rejection` takes those"
        if child.q is not None and not (_is_distribution(child.q) and child.q[child.token] > 0):
            return "a node whose q is not a distribution that holds its token"
        return None


def token_fault(token: object, vocabulary: int) -> str | None:
    valid = isinstance(token, int | np.integer) and 0 <= token < vocabulary
    return None if valid else f"token {token!r}, which is not an id from 0 to {vocabulary - 1}"


def _is_distribution(q: Distribution) -> bool:
    return bool(q.probabilities.min() >= 0 and abs(q.probabilities.sum() - 1) < 1e-6 and (np.diff(q.ids) > 0).all())
