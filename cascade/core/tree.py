"""Token trees."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from cascade.core.distribution import Distribution

Path = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Node:
    """A continuation of the committed text, and the tree of continuations below it.

    A tree's root is its *stem*: the verifier supplies it, and a drafter adds the rest.
    """

    path: Path = ()  # the tokens after the committed text
    chance: float = 1.0  # that the final text passes through this node
    share: float = 1.0  # the same, given that it passes through the parent
    q: Distribution | None = None  # what the token was drawn from; None for a guess
    depth: int = 0  # below the stem
    origin: int = 0  # the level that first proposed the token; the target is level 0
    children: list["Node"] = field(default_factory=list)  # the verifier tries them in order
    spare: list["Node"] = field(default_factory=list)  # guesses not worth a row: the verifier reads them only as hints

    @property
    def token(self) -> int:
        return self.path[-1]

    def add(self, token: int, share: float = 0.5, q: Distribution | None = None, *, spare: bool = False) -> "Node":
        """Add a child. Drawn children must be added in the order that they were drawn, and never taken away."""
        child = Node((*self.path, token), self.chance * share, share, q, self.depth + 1)
        (self.spare if spare else self.children).append(child)
        return child

    def demote(self, unwanted: Callable[["Node"], bool]) -> None:
        """Make spares of some children, which must be guesses."""
        self.spare += filter(unwanted, self.children)
        self.children = [child for child in self.children if not unwanted(child)]

    def hints(self) -> dict[int, "Node"]:
        """Children and spares, by token."""
        return {child.token: child for child in (*self.children, *self.spare)}


def descendants(stems: Iterable[Node]) -> Iterator[Node]:
    """Depth first, so that the likeliest path takes consecutive cache slots and is committed where it lies."""
    stack = [child for stem in stems for child in stem.children][::-1]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)
