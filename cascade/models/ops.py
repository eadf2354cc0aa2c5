"""The operations that a back end provides. `Rows`, `Matrix` and `Array` are whatever that back end makes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import torch

from cascade.core.model import Model

Rows = TypeVar("Rows")
Matrix = Any
Array = Any
Activation = Literal["silu", "gelu_tanh", "gelu", "relu"]


@dataclass(frozen=True)
class Norm:
    """RMS norm, or layer norm if it has a bias."""

    weight: Array
    epsilon: float
    bias: Array | None = None


@dataclass(frozen=True)
class Attention:
    layer: int
    scale: float
    window: int | None = None  # a row sees this many positions, its own included
    query_norm: Norm | None = None
    key_norm: Norm | None = None


@dataclass(frozen=True)
class Rotary:
    """Element i of a head turns with element i + head_size / 2, by position * frequencies[i]."""

    frequencies: Array
    scale: float


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    rotary: Rotary | None = None


class Ops(Protocol[Rows]):
    """One pass. `Rows` has a row for each token of every segment."""

    def embed(self, tokens: Array, positions: Array | None) -> Rows:
        """Each row's token embedding, plus its position's."""

    def norm(self, x: Rows, norm: Norm) -> Rows:
        """The result feeds one `linear`, or any number of `merge` and `keep`."""

    def linear(self, x: Rows, matrix: Matrix, onto: Rows | None = None) -> Rows:
        """x times the matrix, plus its bias, plus `onto`, which may be overwritten."""

    def activate(self, x: Rows, activation: Activation, gated: bool) -> Rows:
        """activation(x), or if gated, activation(x's first half) * its second half. The result feeds one `linear`."""

    def attend(self, qkv: Rows, attention: Attention) -> Rows:
        """Norm and rotate queries and keys, store keys and values, and attend to what each row may see."""

    def outputs(self, x: Rows) -> Rows:
        """Only the rows that need logits."""

    def keep(self, x: Rows) -> None:
        """Copy x to the next columns of the segments' `states`."""

    def inputs(self, width: int) -> Rows:
        """The next columns of the segments' `inputs`."""

    def merge(self, x: Rows, y: Rows) -> Rows:
        """x + y; but y alone in a segment's `context` rows. The result feeds one `linear`."""


class Network(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def inputs(self) -> int:
        """The width of the segments' `inputs`, or 0 if it reads none."""

    def forward(self, ops: Ops[Rows]) -> Rows:
        """Logits for the rows that need them."""


class Keeper(Protocol):
    """Takes a checkpoint's tensors one at a time, so that loading never holds the weights twice."""

    def vector(self, values: torch.Tensor) -> Array:
        """Keep a norm's weights or the like, in float32."""

    def table(self, values: torch.Tensor) -> Array:
        """Keep an embedding table."""

    def matrix(self, parts: Sequence[torch.Tensor], bias: torch.Tensor | None = None) -> Matrix:
        """Keep a linear layer. Each part is [outputs, inputs], and their outputs are laid end to end."""


class Backend(Keeper, Protocol):
    def bind(self, name: str, network: Network) -> Model:
        """The model that runs `network`, whose weights this back end has kept."""
