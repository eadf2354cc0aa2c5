"""Best-first growth, for drafters that need no pass to name a node's candidates."""

import heapq
import math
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


def softmax(ids: Ids, scores: NDArray[np.floating]) -> dict[int, float]:
    """By token, for a few scores that come best first. For so few, NumPy's calls cost more than Python's loop."""
    listed = scores.tolist()
    weights = [math.exp(score - listed[0]) for score in listed]
    total = sum(weights)
    return {token: weight / total for token, weight in zip(ids.tolist(), weights, strict=True)}
