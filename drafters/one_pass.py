"""Drafters that guess the next few positions at once, from the target's hidden states.

One pass gives each *slot* ahead a distribution that does not depend on the slots before it. The tree is grown best
first from those, together with the guesses of the drafter below. Every node is a guess, under either coupling.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor

from cascade.core.costs import PassCosts
from cascade.core.draft import Budget, Draft, Drafter, Request
from cascade.core.guard import GuardedDraft
from cascade.core.logits import Logits
from cascade.core.model import Model, Segment, Storage
from cascade.core.schedule import Pass, Work
from cascade.core.tree import Node, Path, descendants
from cascade.models.states import states_of
from cascade.policies.calibration import Calibration, Features, log_odds
from cascade.policies.guessing import Candidates, grow_guesses, softmax
from cascade.policies.options import TreeOptions

CONSIDERED = 32  # of a slot's tokens; the target's noise may promote any of them
WEIGHTS = [-0.9, 3.4, 0.2, 0.3, -3.0, 0.6, 3.0, -1.5]  # of the features in `OnePassDraft._offer`


class OnePassDrafter(Drafter):
    slots: int

    def __init__(
        self,
        name: str,
        model: Model,
        ids: Sequence[int],
        taps: tuple[int, ...],
        below: Drafter | None,
        tree: TreeOptions,
    ) -> None:
        """`ids` are the tokens that the model's logits stand for."""
        self.name, self.model, self.ids, self.taps, self.below = name, model, np.array(ids), taps, below
        self.policies, self.costs = tree.policies(), PassCosts(model.info.max_rows)
        self.calibrations: dict[object, Calibration] = defaultdict(lambda: Calibration(WEIGHTS))

    @abstractmethod
    def plan(self, storage: Storage, states: Tensor, read: int, last: int | None) -> Iterator[Segment]:
        """Segments that take in `states`, of which `storage` has seen `read`. Given the text's last token, which has
        no state yet, the final one has the slots as its outputs."""

    @abstractmethod
    def rows(self, unread: int) -> int:
        """Of the pass that guesses, with this many states to take in."""

    def start(self, request: Request) -> Draft:
        return OnePassDraft(self, request)

    def forget(self) -> None:
        if self.below:
            self.below.forget()


class OnePassDraft(Draft):
    def __init__(self, drafter: OnePassDrafter, request: Request) -> None:
        assert request.above
        self._drafter, self._request, self._target = drafter, request, request.above
        self._policy, self._storage, self._read = drafter.policies(), drafter.model.allocate(), 0
        self._calibration = drafter.calibrations[request.sampling.temperature > 0, request.sampling.draws]
        below, request.meter.model = drafter.below, drafter.model.info
        self._below = GuardedDraft(below, request.below(below.name, request.vocabulary)) if below else None
        self._declined = 0
        self._clear()

    def _clear(self) -> None:
        self._logits: list[Logits] = []
        self._slots: dict[int, dict[int, float]] = {}
        self._hints: dict[Path, dict[int, Node]] = {}
        self._borrowed: set[Path] = set()
        self._ranked: dict[object, Candidates] = {}

    def read_prompt(self, budget: Budget, pass_seconds: float) -> Work[None]:
        if self._fits() and not self._policy.declines(budget):
            yield from self._run(None)
        if self._below:
            yield from self._below.read_prompt(budget, pass_seconds)

    def propose(self, stems: list[Node], budget: Budget) -> Work[None]:
        self.resting = self._policy.declines(budget)
        if self.resting or not self._buys_pass(stems, budget):
            self._declined += 1
            self._request.meter.note = f"backed off in {self._declined} rounds"
            yield from self._below.propose(stems, budget) if self._below else ()
            self.resting &= self._below is None or self._below.resting
            return
        self._logits = yield from self._run(self._target.text[-1])
        if self._below:  # its chances rise where this model agrees, so it is asked for more than would pay alone
            yield from self._below.propose([hinted := Node()], replace(budget, prices=budget.prices / 2))
            self._hints = {node.path: node.hints() for node in _with_spares(hinted)}
        grow_guesses(stems, budget, self._policy, self._candidates, hints=False)
        nodes = list(descendants(stems))
        self._policy.expanded([node.chance for node in nodes] or [node.chance for node in stems[0].spare[:1]])
        for node in nodes if self._below else ():
            node.origin = hint.origin if (hint := self._hints.get(node.path[:-1], {}).get(node.token)) else 0
        self._borrowed = {node.path for node in nodes if node.origin}

    def commit(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        self._calibration.learn_along(tokens[: len(self._logits)], self._offer)
        self._policy.commit(tokens)
        if self._below:
            self._below.meter.proposed += len(self._borrowed)
            self._below.meter.accepted += sum(path == tokens[: len(path)] for path in self._borrowed)
            self._below.commit(tokens, scored)
        self._clear()

    def close(self) -> None:
        self._storage = self._drafter.model.allocate()
        if self._below:
            self._below.close()

    def _fits(self) -> bool:
        return len(self._target.text) + self._drafter.slots <= self._drafter.model.info.context

    def _buys_pass(self, stems: list[Node], budget: Budget) -> bool:
        """To the policy, the pass is one expansion of the stem, whose children are the whole tree."""
        if not self._fits():
            return False
        self._policy.begin(stems, budget, drawn=False)
        least, rows = self._drafter.rows(1), self._drafter.rows(self._target.stored - self._read)
        seconds = self._drafter.costs.curve(self._request.crowd.size)[least - 1 :]
        return bool(self._policy.pick(stems, seconds, 1 + max(rows - least, 0)))

    def _run(self, last: int | None) -> Work[list[Logits]]:
        drafter, meter, states, logits = self._drafter, self._request.meter, states_of(self._target), []
        for segment in drafter.plan(self._storage, states, self._read, last):
            yield (asked := Pass(drafter.model, drafter.costs, self._request.level, segment))
            logits, meter.rows = asked.logits, meter.rows + len(segment.tokens)
        self._read, meter.passes, meter.cache_bytes = len(states), meter.passes + 1, self._storage.nbytes
        return logits

    def _slot(self, index: int) -> dict[int, float]:
        """A slot's best tokens, with their probabilities."""
        if index not in self._slots:
            request, width = self._request, self._policy.width
            places, scores = self._logits[index].top(CONSIDERED)
            ids = self._drafter.ids[places]
            if request.sampling.temperature > 0 and not request.sampling.draws:
                noise = request.noise(len(self._target.text) + index)
                order = np.argsort(-(noisy := scores + request.sampling.temperature * noise.gumbel(ids)))
                ids, scores = ids[order], noisy[order].astype(np.float32)
            self._slots[index] = dict(islice(softmax(ids, scores).items(), width))
        return self._slots[index]

    def _offer(self, path: Path) -> dict[int, Features]:
        slot, hints, before = self._slot(len(path)), self._hints.get(path, {}), (path or self._target.text)[-1]
        strongest = max((hint.share for hint in hints.values()), default=0.0)
        offer: dict[int, Features] = {}
        for token in dict.fromkeys([*slot, *hints]):
            odds, backing = log_odds(slot.get(token, 0)), hints[token].share if token in hints else 0
            # Slots are blind to each other, so neighbours often make the same guess, and at most one is right.
            offer[token] = 1, odds, not offer, bool(path), token == before, token in hints, backing, strongest - backing
        return offer

    def _candidates(self, path: Path) -> Candidates:
        if len(path) >= len(self._logits):
            return [(token, hint.share) for token, hint in self._hints.get(path, {}).items()]
        # Nodes at one depth get the same offer, unless they have hints or their own token is on offer.
        key = path if path in self._hints or (path and path[-1] in self._slot(len(path))) else len(path)
        if key not in self._ranked:
            offer = self._offer(path)
            ranked = list(zip(offer, self._calibration.shares(list(offer.values())), strict=True))
            self._ranked[key] = sorted(ranked, key=lambda pair: -pair[1]) if self._policy.adaptive else ranked
        return self._ranked[key]


def _with_spares(node: Node) -> Iterator[Node]:
    """The nodes of a tree that have any guesses below them."""
    if guesses := node.hints().values():
        yield node
        for guess in guesses:
            yield from _with_spares(guess)
