"""What a drafter is, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from cascade.core.cache import Cache
from cascade.core.crowd import Crowd
from cascade.core.distribution import Sampling
from cascade.core.logits import Ids, Logits, Scores
from cascade.core.model import ModelInfo
from cascade.core.noise import Noise, target_noise
from cascade.core.schedule import Work
from cascade.core.tree import Node, Path

MAX_NODES = 1024  # in one proposal


@dataclass
class Meter:
    """What one level has done for one request."""

    name: str
    model: ModelInfo | None = None
    calls: int = 0  # for proposals
    passes: int = 0
    rows: int = 0
    seconds: float = 0.0  # the levels below included
    proposed: int = 0
    accepted: int = 0
    cache_bytes: int = 0
    note: str = ""


@dataclass(frozen=True)
class Request:
    """One generation, as one level sees it."""

    prompt: Sequence[int]
    sampling: Sampling
    seed: Noise
    vocabulary: int  # every proposed id must be below this
    target_vocabulary: int = 0  # the text may hold any id below this
    level: int = 0
    ends: Collection[int] = ()  # tokens that end the answer
    expected: int = 0  # tokens in the answer, if the caller has predicted it
    crowd: Crowd = field(default_factory=Crowd)
    meters: list[Meter] = field(default_factory=list)
    above: Cache | None = None  # the verifier's cache, which a drafter may only read
    # The best tokens after a path and their scores, as the request's penalties, bans and grammar would leave them.
    top: Callable[[Logits, int, Path], tuple[Ids, Scores]] = lambda logits, count, path: logits.top(count)

    @property
    def meter(self) -> Meter:
        return self.meters[self.level]

    def below(self, name: str, vocabulary: int) -> "Request":
        self.meters.append(Meter(name))
        vocabulary, widest = min(vocabulary, self.vocabulary), max(self.target_vocabulary, self.vocabulary)
        return replace(self, level=self.level + 1, vocabulary=vocabulary, target_vocabulary=widest)

    def noise(self, position: int) -> Noise:
        return target_noise(self.seed, position)


@dataclass(frozen=True)
class Budget:
    """What the verifier can take, and what it would pay. Prices are in accepted tokens."""

    depth: int  # the longest useful path, counted from the committed text
    prices: NDArray[np.float64]  # prices[n] is the cost of scoring n nodes
    second: float  # the cost of a second spent drafting
    base: float  # the cost of the verifier's pass with no nodes
    floor: float = 0.0  # a node with a smaller chance is of no use
    ends: Collection[int] = ()  # nothing follows these tokens
    crowded: bool = False  # whether other requests share the round

    @property
    def nodes(self) -> int:
        """How many nodes fit in one pass."""
        return len(self.prices) - 1

    def room(self, node: Node) -> int:
        """How many levels below `node` could be of use."""
        return 0 if node.path and node.token in self.ends else self.depth - len(node.path)

    def within(self, depth: int) -> "Budget":
        return self if self.depth <= depth else replace(self, depth=depth)


class Draft(ABC):
    """A drafter's state for one request. Methods that return `Work` may be plain methods if they need no model."""

    # Whether its last proposal was declined, by the drafters below too. If so, it is not called for as long as the
    # batch's rounds stay plain, and then hears of all their tokens in one `commit`, with no logits.
    resting = False

    def read_prompt(self, budget: Budget, pass_seconds: float) -> Work[None] | None:
        """Called once the verifier has read the prompt. Its smallest pass takes `pass_seconds`, or 0 if unknown."""
        return None

    @abstractmethod
    def propose(self, stems: list[Node], budget: Budget) -> Work[None] | None:
        """Grow a tree below each stem."""

    @abstractmethod
    def commit(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        """The text has grown by `tokens`. `scored` holds the verifier's logits, by path from the text before them."""

    def close(self) -> None:  # noqa: B027 - optional
        """The request has ended, or been cancelled, between two rounds. It is not called after an error."""


class Drafter(ABC):
    """Shared by all requests. It may keep measured costs and calibration, but no text."""

    name: str
    taps: tuple[int, ...] = ()  # the target's layers whose outputs it reads, in ascending order
    borrows_cache = False  # whether it works in the target's cache

    @abstractmethod
    def start(self, request: Request) -> Draft: ...

    def forget(self) -> None:  # noqa: B027 - optional
        """Drop any cached prefix."""
