"""The questions that a drafter puts to its policy, and the classic answers: a fixed shape, or a threshold."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cascade.core.draft import Budget
from cascade.core.tree import Node, Path

Seconds = NDArray[np.float64]  # what a pass of the drafter takes, by rows


class Policy(ABC):
    """One request's. Each proposal calls `begin`, then `pick` and `admits` as the trees grow, then `finish`."""

    width: int  # the most children that a node may have
    adaptive = False  # whether decisions depend on measured speed and learned chances
    bar = 0.0  # the least chance that has been earning a node its row

    def declines(self, budget: Budget) -> bool:
        """Whether a full batch has made rows so dear that no tree is worth thinking about."""
        return False

    def begin(self, stems: list[Node], budget: Budget, drawn: bool) -> None:
        """If `drawn`, admitted nodes are final, and `admits` is asked before the token is known."""
        self.stems, self.budget, self.drawn = stems, budget, drawn

    @abstractmethod
    def reach(self, node: Node) -> int:
        """How many more levels may grow below `node`."""

    @abstractmethod
    def admits(self, parent: Node, rank: int, share: float) -> bool:
        """Whether `parent` gets a child of this rank. For drawn nodes, a tree's other nodes must play no part."""

    def added(self, node: Node, probability: float) -> None:  # noqa: B027 - optional
        """A node was admitted, whose token has this probability in the drafter's own model."""

    def expanded(self, shares: Sequence[float]) -> None:  # noqa: B027 - optional
        """A pass gave one node candidates with these chances."""

    def pick(self, leaves: list[Node], seconds: Seconds, unread: int) -> list[Node]:
        """The leaves for the drafter's next pass to expand, if any. It has `unread` tokens of text to catch up on."""
        return leaves

    def floor(self, leaf: Node) -> float:
        """The least chance with which a node from below, under `leaf`, would be expanded."""
        return self.bar / leaf.chance if leaf.chance else 1

    def trusts(self, proposed: Node) -> bool:
        """Whether a tree from below should go up without this stage's opinion.

        Drawn nodes never should: skipping their verification because of what was drawn would bias the rest.
        """
        return False

    def finish(self) -> None:  # noqa: B027 - optional
        """The trees are complete."""

    def commit(self, tokens: Path) -> None:  # noqa: B027 - optional
        """The text has grown."""


class FixedShape(Policy):
    """Every node at depth d has `branching[d]` children. A chain has one at each depth."""

    def __init__(self, branching: Sequence[int]) -> None:
        self._branching, self.width = branching, max(branching)

    def reach(self, node: Node) -> int:
        return min(len(self._branching) - node.depth, self.budget.room(node))

    def admits(self, parent: Node, rank: int, share: float) -> bool:
        return rank < self._branching[parent.depth]


class Threshold(FixedShape):
    """A chain that stops once its probability under the drafter falls below a threshold.

    The threshold falls after a chain that the target took whole, and rises by the part that it refused. It starts
    afresh with each request, so that a seed repeats its text.
    """

    STEP = 0.1

    def __init__(self, threshold: float, depth: int) -> None:
        super().__init__([1] * depth)
        self.threshold = threshold
        self._probabilities: dict[Path, float] = {}

    def reach(self, node: Node) -> int:
        return super().reach(node) if not node.depth or self._probabilities[node.path] >= self.threshold else 0

    def added(self, node: Node, probability: float) -> None:
        self._probabilities[node.path] = probability * (self._probabilities[node.path[:-1]] if node.depth > 1 else 1)

    def commit(self, tokens: Path) -> None:
        if self._probabilities:
            drafted = max(map(len, self._probabilities))
            taken = sum(tokens[:length] in self._probabilities for length in range(1, len(tokens) + 1))
            change = 1 - taken / drafted if taken < drafted else -1
            self.threshold = min(max(self.threshold + self.STEP * change, 0.02), 0.98)
        self._probabilities = {}
