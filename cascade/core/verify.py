"""Rejection sampling over a tree. Every stage verifies the one below with this function."""

from collections.abc import Callable, Iterator

from cascade.core.distribution import Distribution
from cascade.core.noise import Noise
from cascade.core.tree import Node, Path


def verify(
    stem: Node, p: Callable[[Path], Distribution], noise: Callable[[Path], Noise]
) -> Iterator[tuple[int, Node | None]]:
    """Yield tokens distributed exactly as p, each with the node that it accepts; the last accepts none.

    It is lazy: p is asked about a node only once the caller has taken that node's token.
    """
    node: Node | None = stem
    while node is not None:
        token, node = _choose(node.children, p(node.path), noise(node.path))
        yield token, node


def _choose(children: list[Node], p: Distribution, noise: Noise) -> tuple[int, Node | None]:
    for index, child in enumerate(children):
        if child.q is not None:
            if noise.fork(index).below(p[child.token] / child.q[child.token]):
                return child.token, child
            p = p.residual(child.q)
    # Trying each guess with q = 1 comes to the same as one draw, which accepts the guess that it hits.
    token = noise.pick(p)
    return token, next((child for child in children if child.q is None and child.token == token), None)
