"""The `block_diffusion` drafter, in the design and the checkpoint layout of DFlash (arXiv 2602.06036).

A block is the text's last token and then mask tokens. Its rows see each other, and keys and values that are made from
the target's hidden states for the text before it. The token table and the head are the target's.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field
from torch import Tensor
from transformers import Qwen3Config

from cascade.core.cache import with_headroom
from cascade.core.draft import Drafter
from cascade.core.model import Segment, Storage
from cascade.errors import CascadeError
from cascade.models.architectures import read_llama, unimplemented
from cascade.models.decoder import Context, Decoder
from cascade.models.ops import Keeper, Norm
from cascade.models.tensors import Tensors
from cascade.options import Options
from cascade.plugins import DrafterType
from cascade.workshop import Workshop
from drafters.fitted import MOST_SLOTS, Ends, FittedOptions, load_fitted, open_fitted
from drafters.one_pass import OnePassDrafter

ARCHITECTURE = "DFlashDraftModel"


class Layout(Options):
    """A config's `dflash_config`."""

    model_config = ConfigDict(extra="ignore")
    block_size: int = Field(ge=2, le=MOST_SLOTS + 1)
    mask_token_id: int = Field(ge=0)
    target_layer_ids: tuple[int, ...] = Field(min_length=1)

    @classmethod
    def of(cls, name: str, config: Any) -> "Layout":
        settings = getattr(config, "dflash_config", None)
        given = {"block_size": getattr(config, "block_size", None), **settings} if isinstance(settings, dict) else {}
        layout = cls.parse(given, f"{name}: dflash_config")
        layers = layout.target_layer_ids
        if list(layers) != sorted(set(layers)) or not 0 <= layers[0] <= layers[-1] < config.num_target_layers:
            raise CascadeError(f"{name}: target_layer_ids must ascend, from 0 to {config.num_target_layers - 1}")
        if layout.mask_token_id >= config.vocab_size:
            raise CascadeError(f"{name}: mask_token_id must be below {config.vocab_size}")
        if fault := unimplemented(config) or ("sliding_attention" in config.layer_types and "sliding_attention"):
            raise CascadeError(f"{name} uses {fault}, which is not implemented for block_diffusion")
        return layout


def read_network(config: Any, layout: Layout, tensors: Tensors, ends: Ends, keeper: Keeper) -> Decoder:
    width, epsilon = config.hidden_size * len(layout.target_layer_ids), config.rms_norm_eps
    project = tensors.read("fc.weight", config.hidden_size, width).float()
    sizes = project.detach().norm(dim=0).clamp(min=1e-20)
    context = Context(
        width,
        Norm(keeper.vector(sizes / sizes.median()), epsilon),
        keeper.matrix([project / sizes]),
        Norm(keeper.vector(tensors.read("hidden_norm.weight", config.hidden_size)), epsilon),
    )
    return replace(read_llama(config, tensors, keeper, (ends.table, ends.head)), context=context)


class BlockDiffusion(OnePassDrafter):
    mask: int

    def rows(self, unread: int) -> int:
        return unread + 1 + self.slots

    def plan(self, storage: Storage, states: Tensor, read: int, last: int | None) -> Iterator[Segment]:
        """Every row lies in the slot of its position, so the next pass's context overwrites this one's block."""
        storage.reserve(with_headroom(storage, len(states) + 1 + self.slots))
        for part in states[read:].split(self.model.info.max_rows - 1 - self.slots):
            guesses = last is not None and read + len(part) == len(states)
            tokens = [self.mask] * len(part) + (
                [last, *[self.mask] * self.slots] if last is not None and guesses else []
            )
            positions, visible = np.arange(read, read + len(tokens)), np.ones((len(tokens),) * 2, np.bool_)
            yield Segment(
                storage, tokens, read, positions, visible, guesses * self.slots, inputs=part, context=len(part)
            )
            read += len(part)


def build(options: FittedOptions, below: Drafter | None, workshop: Workshop) -> Drafter:
    source, ends = open_fitted(options, workshop, "block_diffusion", ARCHITECTURE, Qwen3Config)
    layout = Layout.of(source.name, source.config)
    model = load_fitted(
        options, workshop, lambda tensors, keeper: read_network(source.config, layout, tensors, ends, keeper)
    )
    drafter = BlockDiffusion(options.model, model, ends.ids, layout.target_layer_ids, below, options.tree)
    drafter.slots, drafter.mask = layout.block_size - 1, layout.mask_token_id
    return drafter


TYPE = DrafterType(build, FittedOptions, verifies=True)
