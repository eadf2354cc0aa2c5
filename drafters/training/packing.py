"""A back end for training: the networks' own forward passes, on tensors that carry gradients, with no cache."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cascade.backends.reference import Linear, TorchArithmetic, mix
from cascade.models.ops import Attention, Shape


class Pack(NamedTuple):
    """One answer's rows. Its context rows give only keys and values, and lie at positions 0, 1, 2 and so on."""

    tokens: Tensor  # [rows]
    positions: Tensor  # [rows]
    outputs: Tensor  # [rows]: whether each needs logits
    inputs: Tensor  # [context or rows, width]
    visible: Tensor  # [rows, context + rows]

    @property
    def context(self) -> int:
        return self.visible.shape[1] - len(self.tokens)


class Lender:
    """A `Keeper` that copies nothing, so that gradients reach the tensors that it is given."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def vector(self, values: Tensor) -> Tensor:
        return values.to(self.device)

    table = vector

    def matrix(self, parts: Sequence[Tensor], bias: Tensor | None = None) -> Linear:
        return Linear(torch.cat(list(parts)) if len(parts) > 1 else parts[0], bias)


class PackedOps(TorchArithmetic):
    """Context rows join the others only from `merge` to `attend`, so they cost no MLP."""

    def __init__(self, shape: Shape, packs: Sequence[Pack]) -> None:
        self.packs, self.counts = packs, [pack.context for pack in packs] + [len(pack.tokens) for pack in packs]
        contexts = [torch.arange(pack.context, device=pack.tokens.device) for pack in packs]
        positions = torch.cat([*contexts, *(pack.positions for pack in packs)])
        super().__init__(shape, torch.cat([pack.tokens for pack in packs]), positions)
        self._inputs = torch.cat([pack.inputs for pack in packs])

    def attend(self, qkv: Tensor, attention: Attention) -> Tensor:
        queries, keys, values = (x.transpose(0, 1).split(self.counts, 1) for x in self.heads(qkv, attention))
        mixed, count = [], len(self.packs)
        for index, pack in enumerate(self.packs):
            seen, window = pack.visible, attention.window
            seen = seen & (pack.positions[:, None] - pack.positions < window) if window else seen
            both = (torch.cat([part[index], part[count + index]], 1) for part in (keys, values))
            mixed.append(mix(queries[count + index], next(both), next(both), seen, attention.scale))
        return torch.cat(mixed)

    def outputs(self, x: Tensor) -> Tensor:
        return x[torch.cat([pack.outputs for pack in self.packs])]

    def keep(self, x: Tensor) -> None:
        """Nothing reads a student's hidden states."""

    def inputs(self, width: int) -> Tensor:
        taken, self._inputs = self._inputs[:, :width], self._inputs[:, width:]
        return taken

    def merge(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.cat([y, x]) if self.counts[0] else x + y
