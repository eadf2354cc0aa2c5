"""What a stage needs of a model: logits for the nodes of trees, several sequences to a pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cascade.core.logits import Logits


class Storage(Protocol):
    """One sequence's keys and values, by slot."""

    @property
    def capacity(self) -> int:
        """The slots that it has memory for."""

    @property
    def nbytes(self) -> int: ...

    def reserve(self, slots: int) -> None:
        """Make room for this many slots, keeping what is stored."""

    def move(self, sources: Sequence[int], first: int) -> None:
        """Copy the slots in `sources`, which ascend, to consecutive slots from `first`."""


class Draws(NamedTuple):
    """How a segment's outputs will be sampled. A back end that keeps logits on a device can do that work there."""

    temperature: float
    keys: Sequence[int]  # of each output's noise


@dataclass(frozen=True)
class Segment:
    """One sequence's rows in a pass.

    Every row attends to the slots below `shared`, which hold positions 0 to `shared - 1`. The slots after them are
    the tail, where ancestors come before descendants. The rows take the tail's last slots.
    """

    storage: Storage
    tokens: Sequence[int]  # [rows]
    shared: int
    positions: NDArray[np.int64]  # [tail]
    visible: NDArray[np.bool_]  # [rows, tail]: each row's ancestors, and itself
    outputs: int  # how many of the last rows need logits
    draws: Draws | None = None
    states: Any = None  # a tensor, [rows, width], for a tapped model to fill with its hidden states
    inputs: Any = None  # a tensor, [first rows, width], for a network that reads another's; other rows get zeros
    context: int = 0  # how many of the first rows stand for their inputs, and not for their tokens

    @property
    def mutual(self) -> bool:
        """Whether the rows see the whole tail, later rows too. That is the one exception to seeing only ancestors."""
        return bool(self.visible[0, -1]) and len(self.tokens) > 1

    @property
    def slots(self) -> int:
        return self.shared + len(self.positions)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    backend: str
    dtype: str
    vocabulary: int
    context: int
    weight_bytes: int  # read by one pass
    max_rows: int  # in one pass
    held_bytes: int = 0  # the embedding tables too
    device: str = "cpu"

    def on(self, backend: str, max_rows: int) -> "ModelInfo":
        return replace(self, backend=backend, max_rows=max_rows)


class Model(Protocol):
    """Weights only. Requests and threads share it."""

    info: ModelInfo

    def allocate(self) -> Storage:
        """Empty storage for one sequence."""

    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        """Store every row's keys and values, and return the logits that the segments ask for, in order."""
