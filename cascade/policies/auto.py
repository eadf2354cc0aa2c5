"""The default policy: buy nodes and drafter passes only while they raise tokens per second.

Everything is priced in tokens. A node earns its chance. Time costs what the verifier has lately been making of it, so
the verifier's rows have prices, and so has a pass of the drafter. Maximising each round's earnings less its costs
maximises the long-run rate.

The sums are in plain Python. At these sizes NumPy's calls cost more, and on a GPU the host's time is much of a round.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import sub, truediv

from cascade.core.draft import Budget
from cascade.core.tree import Node, descendants
from cascade.policies.policy import Policy, Seconds

BINS = 10
# For each bin of chance, how many such children an expansion yields, and the sum of their chances: a useful drafter's.
HOPEFUL_COUNTS = 0.6, 0.3, 0.17, 0.12, 0.1, 0.08, 0.07, 0.07, 0.08, 0.3
HOPEFUL = *HOPEFUL_COUNTS, *(count * (index + 0.5) / BINS for index, count in enumerate(HOPEFUL_COUNTS))
MEMORY = 0.94  # of those figures, at each expansion
BAR_MEMORY = 0.8
MOST_STEMS = 16
LEAST_CHANCE = 0.01
TOKENS_A_ROUND = 4
SURE, SURE_RUN = 0.9, 8  # this many guesses in a row, each this likely, need no second opinion
DEAR = 0.6  # tokens for a row: the few nodes that are surer than this would not repay the search for them
PROBING = 0.025  # the part of the time that a drafter which is losing may spend on finding out whether it still is


@dataclass
class Experience:
    """What the policy has learned about one drafter, across requests."""

    children: Sequence[float] = HOPEFUL
    bar: float = 0.1


class Auto(Policy):
    width, adaptive = 8, True

    def __init__(self, experience: Experience) -> None:
        self._experience = experience
        # A new text gives a poor drafter a new chance.
        experience.children = [(3 * own + usual) / 4 for own, usual in zip(experience.children, HOPEFUL, strict=True)]
        self._rested = 0.0  # seconds of the verifier's passes since this drafter's last

    def declines(self, budget: Budget) -> bool:
        return budget.crowded and all(price > DEAR * rows for rows, price in enumerate(budget.prices[1:4].tolist(), 1))

    def begin(self, stems: list[Node], budget: Budget, drawn: bool) -> None:
        super().begin(stems, budget, drawn)
        self.bar = self._experience.bar
        self._offered: list[float] = []
        self._admitted = self._passes = 0
        self._size_at_pass = self._depth_at_pass = 0
        self._spent, self._markup = 0.0, 1.0
        self._rested += budget.base / budget.second if budget.second else 0

    def reach(self, node: Node) -> int:
        return min(self.budget.room(node), self.budget.nodes - node.depth)

    def admits(self, parent: Node, rank: int, share: float) -> bool:
        chance = parent.chance * share
        self._offered.append(chance)
        if self.drawn:
            # A drawn node is final, so it must pay for its own row. A sibling must also not crowd out deeper nodes.
            row = self._row_price(max(parent.depth - self._depth_at_pass, 0) + rank)
            admitted = chance >= max(self.budget.floor, row, self.bar if rank else 0, LEAST_CHANCE)
        else:  # guesses can be dropped later, so they are let in cheaply
            floor = max(self.budget.floor, self.bar / 3, LEAST_CHANCE)
            admitted = chance >= floor and self._admitted < 2 * self.budget.nodes
        self._admitted += admitted
        return admitted

    def expanded(self, shares: Sequence[float]) -> None:
        children = [MEMORY * figure for figure in self._experience.children]
        for share in shares:
            index = min(int(share * BINS), BINS - 1)
            children[index] += 1 - MEMORY
            children[BINS + index] += (1 - MEMORY) * share
        self._experience.children = children

    def pick(self, leaves: list[Node], seconds: Seconds, unread: int) -> list[Node]:
        leaves = sorted(leaves, key=lambda leaf: -leaf.chance)[: min(MOST_STEMS, len(seconds) - 1)]
        if not leaves or self._admitted >= self.budget.nodes:
            return []
        # The best leaf's children need only beat today's tree; the others' must survive the passes still to come.
        self._size_at_pass, self._depth_at_pass = self._admitted, leaves[0].depth
        self._reprice()
        bar = self._row_price(0) if self.drawn else self._weigh(self._offered)[1]
        bar = max(bar, self.budget.floor)
        gains = [self._gain(leaves[0], bar), *(self._gain(leaf, max(bar, self.bar / 2)) for leaf in leaves[1:])]
        # A backlog is read once, for all the rounds that are left.
        backlog = min(max(unread - 1, 0), 1 + TOKENS_A_ROUND * unread // self.budget.depth)
        second, most = self._markup * self.budget.second, len(seconds) - 1
        profits = [
            gain - second * seconds.item(min(rows, most)) for rows, gain in enumerate(accumulate(gains), 1 + backlog)
        ]
        count = profits.index(best) + 1 if (best := max(profits)) > 0 else int(self._may_probe(seconds, unread))
        if count:
            self._passes, self._rested = self._passes + 1, 0.0
            self._spent += self.budget.second * seconds.item(count)
        return leaves[:count]

    def trusts(self, proposed: Node) -> bool:
        for _ in range(SURE_RUN):
            best = max(proposed.hints().values(), key=lambda child: child.share, default=None)
            if best is None or best.share < SURE or any(child.q for child in proposed.children):
                return False
            proposed = best
        return True

    def finish(self) -> None:
        self._reprice()
        self._experience.bar = BAR_MEMORY * self._experience.bar + (1 - BAR_MEMORY) * self._weigh(self._offered)[1]
        # A stable sort keeps a node ahead of its descendants, whose chances are no greater.
        nodes = sorted(descendants(self.stems), key=lambda node: (node.q is None, -node.chance))
        drawn = sum(node.q is not None for node in nodes)
        dropped = set(nodes[self._weigh([node.chance for node in nodes], drawn)[0] :])
        for node in (*self.stems, *nodes) if dropped else ():
            node.demote(dropped.__contains__)

    def _gain(self, leaf: Node, bar: float) -> float:
        """What expanding a leaf should earn, if each child costs `bar`."""
        children, chance = self._experience.children, leaf.chance
        bins = zip(children[:BINS], children[BINS:], strict=True)
        return sum([gain for count, shares in bins if (gain := chance * shares - bar * count) > 0])

    def _reprice(self) -> None:
        """In easy text, tokens left for the next round will come cheaply too, so time is dearer than on average."""
        if self.budget.base:
            self._offered.sort(reverse=True)
            costs = (self.budget.prices[: len(self._offered) + 1] + (self.budget.base + self._spent)).tolist()
            self._markup = max(self._least_markup(), *map(truediv, accumulate(self._offered, initial=1.0), costs))

    def _least_markup(self) -> float:
        return 1.0

    def _weigh(self, chances: list[float], fixed: int = 0) -> tuple[int, float]:
        """How many of these nodes pay best if the first `fixed` must stay, and the chance that one more must beat."""
        prices = (self.budget.prices[fixed : max(len(chances), fixed) + 2] * self._markup).tolist()
        if len(prices) < 2:
            return fixed, 1.0
        earnings = list(accumulate(sorted(chances[fixed:], reverse=True), initial=0.0))
        profits, with_one_more = list(map(sub, earnings, prices)), max(map(sub, earnings, prices[1:]))
        return fixed + profits.index(best := max(profits)), max(best - with_one_more, 0.0)

    def _row_price(self, ahead: int) -> float:
        """Of the row this far past the tree as it was before the pass: nothing that the pass drew may bear on it."""
        prices = self.budget.prices[self._size_at_pass + ahead :]
        return float(self._markup * (prices[1] - prices[0])) if len(prices) > 1 else 1.0

    def _may_probe(self, seconds: Seconds, unread: int) -> bool:
        rows = len(seconds) - 1
        cost = unread // rows * seconds[rows] + seconds[unread % rows]
        return not self._passes and bool(cost < PROBING * self._rested)
