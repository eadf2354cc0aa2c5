"""Best-first growth, for drafters that need no pass to name a node's candidates."""

import heapq
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from cascade.core.draft import MAX_NODES, Budget
from cascade.core.logits import Ids
from cascade.core.tree import Node, Path
from cascade.policies.policy import Policy

Candidates = Sequence[tuple[int, float]]  # tokens with their chances, best first


def grow_guesses(
    stems: list[Node], budget: Budget, policy: Policy, candidates: Callable[[Path], Candidates], hints: bool = True
) -> None:
    """A node's candidates are asked for only after its parent's. With `hints`, all that are refused become spares."""
    policy.begin(stems, budget, drawn=False)
    order, room = count(), MAX_NODES
    frontier = sorted((-stem.chance, next(order), stem) for stem in stems)
    while frontier:
        parent = heapq.heappop(frontier)[2]
        for rank, (token, share) in enumerate(candidates(parent.path) if policy.reach(parent) > 0 else ()):
            admitted = room > 0 and policy.admits(parent, rank, share)
            child = parent.add(token, share, spare=not admitted)
            if admitted:
                room -= 1
                policy.added(child, share)
                heapq.heappush(frontier, (-child.chance, next(order), child))
            elif not hints:
                break
    policy.finish()


def likeliest(ids: Ids, scores: NDArray[np.floating], count: int) -> dict[int, float]:
    """A softmax over the `count` best scores, by token, best first."""
    order = np.argsort(-scores, kind="stable")[:count]
    weights = np.exp(scores[order] - scores[order[0]])
    return dict(zip(ids[order].tolist(), (weights / weights.sum()).tolist(), strict=True))
