"""Drafts from text that the caller expects, such as the file being edited."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cascade.core.draft import Budget, Draft, Drafter, Request
from cascade.core.guard import GuardedDraft
from cascade.core.logits import Logits
from cascade.core.schedule import Work
from cascade.core.tree import Node, Path
from cascade.policies.auto import Auto, Experience
from cascade.policies.guessing import Candidates, grow_guesses

ANCHOR = 3  # tokens that must match to find the place again after a difference
TRUSTED = 3  # with a shorter match, the config's own drafters do better
# A departure is taken to last this long, and this much more for each token that it has lasted.
BRIEF, LASTING = 12, 6


class Prediction(Drafter):
    """One request's. It stands above the config's drafters, which take over wherever the answer departs from it."""

    name = "prediction"

    def __init__(self, tokens: Sequence[int], below: Drafter | None) -> None:
        self.tokens, self.below = tokens, below

    def start(self, request: Request) -> Draft:
        return _Following(self.tokens, request, self.below)


class _Following(Draft):
    def __init__(self, tokens: Sequence[int], request: Request, below: Drafter | None) -> None:
        self._tokens, self._policy = tokens, Auto(Experience())
        self._below = below and GuardedDraft(below, request.below(below.name, request.vocabulary))
        self._places: dict[Path, list[int]] = defaultdict(list)  # where each run of ANCHOR tokens ends
        for end in range(ANCHOR, len(tokens)):
            self._places[tuple(tokens[end - ANCHOR : end])].append(end)
        self._recent: Path = ()
        self._next = self._matched = 0  # the place in the prediction, and how many tokens before it have matched
        self._lost, self._departed = False, 0
        self._credit = 0.0  # tokens, from earlier matches: where those were long, the next is likely to be

    def read_prompt(self, budget: Budget, pass_seconds: float) -> Work[None] | None:
        return self._below.read_prompt(budget, pass_seconds) if self._below else None

    def propose(self, stems: list[Node], budget: Budget) -> Work[None] | None:
        following = not self._lost and self._next < len(self._tokens)
        if self._below and not (following and self._matched >= TRUSTED):
            # With the end in sight, a drafter does not stop to read all that has matched since it last ran.
            return self._below.propose(stems, budget.within(BRIEF + LASTING * self._departed))
        if following:
            grow_guesses(
                stems,
                replace(budget, floor=0.0, prices=_without_bargains(budget.prices)),
                self._policy,
                self._candidates,
            )
        return None

    def commit(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        if self._below:
            self._below.commit(tokens, scored)
        for token in tokens:
            self._recent = (*self._recent, token)[-ANCHOR:]
            if not self._lost and self._next < len(self._tokens) and self._tokens[self._next] == token:
                self._next, self._matched = self._next + 1, self._matched + 1
            else:
                self._find_place()
            self._departed = 0 if self._matched > ANCHOR else self._departed + 1

    def close(self) -> None:
        if self._below:
            self._below.close()

    def _find_place(self) -> None:
        if not self._lost:
            self._credit = (self._credit + max(self._matched - ANCHOR, 0)) / 2
        if places := self._places.get(self._recent):  # the nearest ahead, or else the last
            self._next = places[min(bisect_left(places, self._next), len(places) - 1)]
        self._matched, self._lost = ANCHOR if places else 0, not places

    def _candidates(self, path: Path) -> Candidates:
        """By the rule of succession, a match of n tokens goes on with chance (n + 1) / (n + 2)."""
        place, matched = self._next + len(path), self._credit + self._matched + len(path)
        return [(self._tokens[place], (matched + 1) / (matched + 2))] if place < len(self._tokens) else []


def _without_bargains(prices: NDArray[np.float64]) -> NDArray[np.float64]:
    """More nodes cost no less each. Untried sizes look cheap, and a long match would try ever larger ones."""
    nodes = np.arange(len(prices), dtype=np.float64)
    return nodes * np.maximum.accumulate(prices / nodes.clip(1))
