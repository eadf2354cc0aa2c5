"""The `medusa` drafter: a residual layer for each slot, between the target's last hidden state and its head.

The exact core verifies the guesses. Medusa's own "typical acceptance" would change the text.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PretrainedConfig

from cascade.core.draft import Drafter
from cascade.core.model import Segment, Storage
from cascade.errors import CascadeError
from cascade.models.architectures import NO_LIMIT
from cascade.models.ops import Keeper, Matrix, Ops, Rows, Shape
from cascade.models.tensors import Tensors
from cascade.plugins import DrafterType
from cascade.workshop import Workshop
from drafters.fitted import MOST_SLOTS, Ends, FittedOptions, load_fitted, open_fitted
from drafters.one_pass import OnePassDrafter

ARCHITECTURE = "MedusaHeads"


@dataclass(frozen=True)
class Heads:
    """Row k is head k. The layers lie side by side in one matrix, and a row's input is zero but for its own layer."""

    shape: Shape
    slots: int
    width: int
    layers: Matrix
    head: Matrix

    @property
    def inputs(self) -> int:
        return (self.slots + 1) * self.width

    def forward(self, ops: Ops[Rows]) -> Rows:
        inner = ops.activate(ops.linear(ops.inputs(self.slots * self.width), self.layers), "silu", gated=False)
        return ops.linear(ops.outputs(ops.merge(inner, ops.inputs(self.width))), self.head)


def head_inputs(states: Tensor, slots: int) -> Tensor:
    """[states * slots, (slots + 1) * width]: each state in its layer's place, and once more for the residual."""
    rows = states.new_zeros(len(states), slots, slots + 1, states.shape[1])
    rows[:, :, -1] = states[:, None]
    rows.diagonal(dim1=1, dim2=2).copy_(states[:, :, None])
    return rows.view(len(states) * slots, -1)


def read_network(config: Any, tensors: Tensors, ends: Ends, keeper: Keeper) -> Heads:
    slots, width = config.medusa_num_heads, config.hidden_size
    layers = torch.cat([tensors.read(f"{slot}.0.linear.weight", width, width) for slot in range(slots)], 1)
    shape = Shape(0, 1, 1, 2, config.vocab_size, NO_LIMIT)
    return Heads(shape, slots, width, keeper.matrix([layers]), keeper.matrix([ends.head]))


class Medusa(OnePassDrafter):
    def rows(self, unread: int) -> int:
        return self.slots

    def plan(self, storage: Storage, states: Tensor, read: int, last: int | None) -> Iterator[Segment]:
        if last is not None:
            storage.reserve(slots := self.slots)
            inputs = head_inputs(states[-1:], slots)
            yield Segment(
                storage, [0] * slots, 0, np.arange(slots), np.tri(slots, dtype=np.bool_), slots, inputs=inputs
            )


def build(options: FittedOptions, below: Drafter | None, workshop: Workshop) -> Drafter:
    source, ends = open_fitted(options, workshop, "medusa", ARCHITECTURE, PretrainedConfig)
    config = source.config
    if not isinstance(slots := getattr(config, "medusa_num_heads", None), int) or not 1 <= slots <= MOST_SLOTS:
        raise CascadeError(f"{source.name}: medusa_num_heads must be from 1 to {MOST_SLOTS}, not {slots!r:.60}")
    model = load_fitted(options, workshop, lambda tensors, keeper: read_network(config, tensors, ends, keeper))
    drafter = Medusa(options.model, model, ends.ids, (config.num_target_layers - 1,), below, options.tree)
    drafter.slots = slots
    return drafter


TYPE = DrafterType(build, FittedOptions, verifies=True)
