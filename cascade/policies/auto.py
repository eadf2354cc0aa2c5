"""The default policy: buy nodes and drafter passes only while they raise tokens per second.

Everything is priced in tokens. A node earns its chance. Time costs what the verifier has lately been making of it, so
the verifier's rows have prices, and so has a pass of the drafter. Maximising each round's earnings less its costs
maximises the long-run rate.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cascade.core.draft import Budget
from cascade.core.tree import Node, descendants
from cascade.policies.policy import Policy, Seconds

SHARES = np.linspace(0.05, 0.95, 10)  # the middles of the bins that candidates' chances are counted in
HOPEFUL = np.array([0.6, 0.3, 0.17, 0.12, 0.1, 0.08, 0.07, 0.07, 0.08, 0.3])  # the counts of a useful drafter
MEMORY = 0.97  # of those counts, at each expansion
BAR_MEMORY = 0.8
ONWARD = 1.3  # a pass also opens the way to deeper nodes, which its own children's worth leaves out
MOST_STEMS = 16
PROBING = 0.025  # the part of the time that a drafter which is losing may spend on finding out whether it still is


@dataclass
class Experience:
    """What the policy has learned about one drafter, across requests."""

    children: NDArray[np.float64] = field(default_factory=HOPEFUL.copy)  # that an expansion yields, by bin of chance
    bar: float = 0.1


class Auto(Policy):
    width, adaptive = 6, True

    def __init__(self, experience: Experience) -> None:
        self._experience = experience
        experience.children = (3 * experience.children + HOPEFUL) / 4  # a new text gives a poor drafter a new chance
        self._last_pass = time.perf_counter()

    def begin(self, stems: list[Node], budget: Budget, drawn: bool) -> None:
        super().begin(stems, budget, drawn)
        self.bar = self._experience.bar
        # Guesses can be dropped later, so they are let in cheaply. Drawn nodes cannot.
        self._floor = max(budget.floor, self.bar if drawn else self.bar / 3, 0.01)
        self._offered: list[float] = []
        self._admitted = self._passes = 0

    def reach(self, node: Node) -> int:
        return min(self.budget.depth - len(node.path), self.budget.nodes - node.depth)

    def admits(self, parent: Node, rank: int, share: float) -> bool:
        chance = parent.chance * share
        self._offered.append(chance)
        admitted = chance >= self._floor and (self.drawn or self._admitted < 2 * self.budget.nodes)
        self._admitted += admitted
        return admitted

    def expanded(self, shares: Sequence[float]) -> None:
        children = MEMORY * self._experience.children
        for share in shares:
            children[min(int(share * len(SHARES)), len(SHARES) - 1)] += 1 - MEMORY
        self._experience.children = children

    def pick(self, leaves: list[Node], seconds: Seconds, unread: int) -> list[Node]:
        leaves = sorted(leaves, key=lambda leaf: -leaf.chance)[: min(MOST_STEMS, len(seconds) - 1)]
        if not leaves or self._admitted >= self.budget.nodes:
            return []
        # The best leaf's children need only beat today's tree; the others' must survive the passes still to come.
        bars = np.full((len(leaves), 1), max(self._weigh(self._offered)[1], self.budget.floor))
        bars[0 if self.drawn else 1 :] = max(bars[0, 0], self.bar)
        gains = np.maximum(np.outer([leaf.chance for leaf in leaves], SHARES) - bars, 0) @ self._experience.children
        profits = ONWARD * gains.cumsum() - self.budget.second * seconds[1 : len(leaves) + 1]
        count = int(profits.argmax()) + 1 if profits.max() > 0 else int(self._may_probe(seconds, unread))
        if count:
            self._passes, self._last_pass = self._passes + 1, time.perf_counter()
        return leaves[:count]

    def finish(self) -> None:
        self._experience.bar = BAR_MEMORY * self._experience.bar + (1 - BAR_MEMORY) * self._weigh(self._offered)[1]
        # A stable sort keeps a node ahead of its descendants, whose chances are no greater.
        nodes = sorted(descendants(self.stems), key=lambda node: (node.q is None, -node.chance))
        drawn = sum(node.q is not None for node in nodes)
        dropped = set(nodes[self._weigh([node.chance for node in nodes], drawn)[0] :])
        for node in (*self.stems, *nodes) if dropped else ():
            node.spare += [child for child in node.children if child in dropped]
            node.children = [child for child in node.children if child not in dropped]

    def _weigh(self, chances: list[float], fixed: int = 0) -> tuple[int, float]:
        """How many of these nodes pay best, given that the first `fixed` stay; and the chance that one more must beat."""
        prices = self.budget.prices[fixed:]
        if len(prices) < 2:
            return fixed, 1.0
        earnings = np.cumsum([0.0, *sorted(chances[fixed:], reverse=True)[: len(prices) - 1]])
        profits, with_one_more = (
            earnings - prices[: len(earnings)],
            earnings[: len(prices) - 1] - prices[1:][: len(earnings)],
        )
        return fixed + int(profits.argmax()), max(float(profits.max() - with_one_more.max()), 0.0)

    def _may_probe(self, seconds: Seconds, unread: int) -> bool:
        rows = len(seconds) - 1
        cost = unread // rows * seconds[rows] + seconds[unread % rows]
        return not self._passes and bool(cost < PROBING * (time.perf_counter() - self._last_pass))
