"""The default policy for a stage that is seldom wrong, and so grows one long chain, several levels at a step."""

from collections.abc import Sequence

import numpy as np

from cascade.core.costs import Pace
from cascade.core.tree import Node, descendants
from cascade.policies.auto import Auto, Experience
from cascade.policies.policy import Seconds

SURE_TOKENS = 4.5  # a tree that is expected to gain this many makes good use of the rows above as it is
HORIZON = 32  # further nodes that are thought about
AGREEMENT = 0.985  # expected of each, until less is seen
MEMORY = 0.9  # of that figure, at each node


class Chaining(Auto):
    """`pace` is the stage's own."""

    def __init__(self, experience: Experience, pace: Pace) -> None:
        super().__init__(experience)
        self._pace, self._agreement = pace, AGREEMENT

    def expanded(self, shares: Sequence[float]) -> None:
        self._agreement = MEMORY * self._agreement + (1 - MEMORY) * min(max(shares), AGREEMENT)

    def floor(self, leaf: Node) -> float:
        """However unlikely a node from below was, it is all but sure once this stage accepts it."""
        return 0.0

    def trusts(self, proposed: Node) -> bool:
        nodes = list(descendants([proposed]))
        return not any(node.q for node in nodes) and sum(node.chance for node in nodes) > SURE_TOKENS

    def pick(self, leaves: list[Node], seconds: Seconds, unread: int) -> list[Node]:
        """The best leaf, if the round would have a higher rate with some longer chain.

        Every level is charged at the usual pace. Charging slow steps as they came would make long chains in hard text.
        """
        budget, pace = self.budget, self._pace.rate()
        if not leaves or self._admitted >= budget.nodes:
            return []
        leaf = max(leaves, key=lambda leaf: leaf.chance)
        level = budget.second * min(seconds[1], 1 / pace if pace else np.inf)  # a step gains a level at the least
        self._size_at_pass, self._depth_at_pass, self._spent = self._admitted, leaf.depth, level * leaf.depth
        if not (level and budget.base):
            return [] if self._admitted else [leaf]
        self._reprice()
        kept = self._weigh(self._offered)[0]
        more = np.arange(min(HORIZON, self.reach(leaf), budget.nodes - kept) + 1)
        tokens = 1 + sum(self._offered[:kept]) + leaf.chance * (np.cumsum(self._agreement**more) - 1)
        rates = tokens / (budget.base + budget.prices[kept + more] + self._spent + level * more)
        if rates.argmax() or self._may_probe(seconds, unread):
            self._passes, self._rested = self._passes + 1, 0.0
            return [leaf]
        return []

    def _least_markup(self) -> float:
        """In hard text, time is cheaper than on average, unless other requests wait or nodes cannot be dropped."""
        return float(self.budget.crowded or self.drawn)
