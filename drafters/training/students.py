"""The three kinds of drafter, as the trainer sees them: starting weights, rows for an answer, and a checkpoint."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PretrainedConfig, Qwen3Config

from cascade.errors import CascadeError
from cascade.models.architectures import context_of, read_decoder, unimplemented
from cascade.models.checkpoint import SMALL_FILES, Checkpoint
from cascade.models.ops import Keeper, Network
from cascade.models.tensors import Tensors
from cascade.models.translation import same_ids
from cascade.workshop import Workshop
from drafters import block_diffusion, medusa
from drafters.fitted import KEY, Ends, Fit
from drafters.training.answers import Answer
from drafters.training.packing import Pack
from drafters.training.recipe import Design

HEAD_SIZE, ROPE_THETA = 64, 10_000.0
NEAR_PAIRS = 10  # of a head's rotary pairs, these turn fast enough to tell near positions from far ones
COPIED = (
    "config.",
    "generation_config",
    "tokenizer",
    "special_tokens",
    "added_tokens",
    "vocab",
    "merges",
    "chat_template",
)
Weights = dict[str, Tensor]


class Student(ABC):
    taps: tuple[int, ...] = ()
    packs_every_block = False  # whether `pack` gives all of an answer's blocks, whatever the anchors
    learning_rate: float
    config: Any

    def __init__(self, design: Design, workshop: Workshop) -> None:
        self.design, self.slots, self.target = design, design.slots, workshop.target.config.get_text_config()

    @abstractmethod
    def start(self, sample: Sequence[Answer], generator: torch.Generator) -> tuple[Weights, Weights]:
        """The weights to train, and those to leave."""

    @abstractmethod
    def read(self, tensors: Tensors, ends: Ends, keeper: Keeper) -> Network: ...

    @abstractmethod
    def pack(self, answer: Answer, anchors: Tensor) -> tuple[Pack, Tensor, Tensor]:
        """The rows for blocks that follow these positions; the position that each output guesses; and each block's
        outputs, [blocks, slots]."""

    def tensors(self, weights: Weights) -> Weights:
        """As the checkpoint has them."""
        return weights

    def files(self, fit: Fit) -> dict[str, bytes]:
        """Those that go beside the weights."""
        settings = self.config.to_diff_dict() | {KEY: fit.model_dump()}
        return {"config.json": json.dumps(settings).encode()}

    def _sizes(self, architecture: str) -> dict[str, Any]:
        sizes = {"hidden_size": self.target.hidden_size, "vocab_size": self.target.vocab_size}
        return {"architectures": [architecture], "num_target_layers": self.target.num_hidden_layers, **sizes}

    def _own_outputs(self, anchors: Tensor) -> tuple[Tensor, Tensor]:
        places = anchors[:, None] + torch.arange(1, self.slots + 1, device=anchors.device)
        return places.flatten(), torch.arange(places.numel(), device=anchors.device).view_as(places)


class BlockStudent(Student):
    learning_rate = 1.2e-3

    def __init__(self, design: Design, workshop: Workshop) -> None:
        super().__init__(design, workshop)
        width, last = self.target.hidden_size, self.target.num_hidden_layers - 1
        self.taps = tuple(sorted(set(design.target_layers or (last // 3, 2 * last // 3, 7 * last // 8, last))))
        if self.taps[-1] > last:
            raise CascadeError(f"drafter.target_layers: {workshop.target.name} has layers 0 to {last}")
        self.config = Qwen3Config(
            **self._sizes(block_diffusion.ARCHITECTURE),
            num_hidden_layers=design.layers,
            intermediate_size=design.inner_size or 2 * width,
            num_attention_heads=max(width // HEAD_SIZE, 1),
            num_key_value_heads=max(width // HEAD_SIZE, 1),
            head_dim=HEAD_SIZE,
            attention_bias=True,
            rope_parameters={"rope_type": "default", "rope_theta": ROPE_THETA},
            max_position_embeddings=context_of(self.target) + self.slots,
            block_size=self.slots + 1,
            dflash_config={"mask_token_id": self.target.vocab_size - 1, "target_layer_ids": list(self.taps)},
        )
        self.layout = block_diffusion.Layout.of("the drafter", self.config)

    def start(self, sample: Sequence[Answer], generator: torch.Generator) -> tuple[Weights, Weights]:
        config, width = self.config, self.config.hidden_size
        inner, heads = config.intermediate_size, config.num_attention_heads * HEAD_SIZE

        def matrix(outputs: int, inputs: int, gain: float = 0.5) -> Tensor:
            return torch.randn(outputs, inputs, generator=generator) * gain / math.sqrt(inputs)

        weights = {"fc.weight": matrix(width, width * len(self.taps))}
        weights |= {"hidden_norm.weight": torch.ones(width), "norm.weight": torch.ones(width)}
        for index in range(config.num_hidden_layers):
            layer = {f"{name}_layernorm.weight": torch.ones(width) for name in ("input", "post_attention")}
            layer |= {f"mlp.{name}_proj.weight": matrix(inner, width) for name in ("gate", "up")}
            layer |= {"mlp.down_proj.weight": matrix(width, inner), "self_attn.o_proj.weight": matrix(width, heads)}
            layer |= {f"self_attn.{name}_proj.weight": matrix(heads, width) for name in "qkv"}
            layer |= {f"self_attn.{name}_norm.weight": torch.ones(HEAD_SIZE) for name in "qk"}
            layer |= {f"self_attn.{name}_proj.bias": bias for name, bias in zip("qk", self._near(), strict=True)}
            layer |= {"self_attn.v_proj.bias": torch.zeros(heads), "self_attn.o_proj.bias": torch.zeros(width)}
            weights |= {f"layers.{index}.{name}": weight for name, weight in layer.items()}
        states = torch.cat([answer.states[answer.start - 1 :].cpu() for answer in sample]).float()
        return weights, {"fc.scale": states.square().mean(0).clamp(min=1e-12).rsqrt()}

    def _near(self) -> tuple[Tensor, Tensor]:
        """Query and key biases with which every head starts out looking one, two or three positions back."""
        back = 1 + torch.arange(self.config.num_attention_heads)[:, None] % 3
        pairs = torch.arange(HEAD_SIZE // 2)
        angles, size = -back * ROPE_THETA ** (-2 * pairs / HEAD_SIZE), 2.0 * (pairs < NEAR_PAIRS)
        queries, keys = (torch.cat([size * turn.cos(), size * turn.sin()], 1) for turn in (angles, 0 * angles))
        return queries.flatten(), keys.flatten()

    def tensors(self, weights: Weights) -> Weights:
        """Features differ in size a thousandfold, so `fc` is learned for features of size 1."""
        rest = {name: weight for name, weight in weights.items() if name != "fc.scale"}
        return rest | {"fc.weight": weights["fc.weight"] * weights["fc.scale"]}

    def read(self, tensors: Tensors, ends: Ends, keeper: Keeper) -> Network:
        return block_diffusion.read_network(self.config, self.layout, tensors, ends, keeper)

    def pack(self, answer: Answer, anchors: Tensor) -> tuple[Pack, Tensor, Tensor]:
        """Many blocks, each blind to the others, and to the context from its own anchor on."""
        size, context = self.slots + 1, int(anchors.max())
        rows = torch.arange(len(anchors) * size, device=anchors.device)
        blocks, slots, anchor = rows // size, rows % size, anchors[rows // size]
        tokens = torch.where(slots == 0, answer.tokens[anchor], self.layout.mask_token_id)
        earlier = torch.arange(context, device=anchors.device) < anchor[:, None]
        visible = torch.cat([earlier, blocks[:, None] == blocks], 1)
        pack = Pack(tokens, anchor + slots, slots > 0, answer.states[:context].float(), visible)
        return pack, *self._own_outputs(anchors)


class MedusaStudent(Student):
    learning_rate = 1e-3

    def __init__(self, design: Design, workshop: Workshop) -> None:
        super().__init__(design, workshop)
        self.taps = (self.target.num_hidden_layers - 1,)
        self.config = PretrainedConfig(**self._sizes(medusa.ARCHITECTURE), medusa_num_heads=self.slots)

    def start(self, sample: Sequence[Answer], generator: torch.Generator) -> tuple[Weights, Weights]:
        """With zero weights, every head repeats the target's own guess."""
        return {
            f"{slot}.0.linear.weight": torch.zeros((self.target.hidden_size,) * 2) for slot in range(self.slots)
        }, {}

    def read(self, tensors: Tensors, ends: Ends, keeper: Keeper) -> Network:
        return medusa.read_network(self.config, tensors, ends, keeper)

    def pack(self, answer: Answer, anchors: Tensor) -> tuple[Pack, Tensor, Tensor]:
        inputs = medusa.head_inputs(answer.states[anchors - 1].float(), self.slots)
        zeros = anchors.new_zeros(len(inputs))
        return Pack(zeros, zeros, zeros == 0, inputs, zeros.expand(len(zeros), -1)), *self._own_outputs(anchors)


class TransformerStudent(Student):
    """Reads the target's answer, so a run of right guesses is just what a chain of its drafts would have."""

    learning_rate, packs_every_block = 5e-5, True

    def __init__(self, design: Design, workshop: Workshop) -> None:
        super().__init__(design, workshop)
        self.source = Checkpoint(workshop.locate(str(design.model)), workshop.progress)
        self.config, tokenizer = self.source.config, self.source.tokenizer
        if fault := unimplemented(self.config):
            raise CascadeError(f"{self.source.name} uses {fault}, which is not implemented for training")
        if tokenizer is not None and not same_ids(tokenizer, workshop.target.tokenizer):
            raise CascadeError(f"{self.source.name} has another tokenizer than {workshop.target.name}")

    def start(self, sample: Sequence[Answer], generator: torch.Generator) -> tuple[Weights, Weights]:
        stored = self.source.tensors().everything()
        ends = ("wte.weight", "embed_tokens.weight", "lm_head.weight")
        left = {name: w for name, w in stored.items() if name.endswith(ends) or not w.is_floating_point()}
        return {name: weight for name, weight in stored.items() if name not in left}, left

    def read(self, tensors: Tensors, ends: Ends, keeper: Keeper) -> Network:
        return read_decoder(self.config, tensors, keeper)

    def pack(self, answer: Answer, anchors: Tensor) -> tuple[Pack, Tensor, Tensor]:
        """One pass scores every position, so every block is used."""
        tokens = answer.tokens[:-1].clamp(max=self.config.vocab_size - 1)
        rows = torch.arange(len(tokens), device=tokens.device)
        pack = Pack(tokens, rows, rows >= answer.start, rows.new_empty(0, 0), rows[:, None] >= rows)
        outputs = rows[: len(rows) - answer.start]
        return pack, rows[answer.start :] + 1, outputs[:, None] + torch.arange(self.slots, device=rows.device)

    def files(self, fit: Fit) -> dict[str, bytes]:
        found = (path for pattern in SMALL_FILES for path in self.source.folder.glob(pattern))
        return {path.name: path.read_bytes() for path in found if path.name.startswith(COPIED)}


STUDENTS: dict[str, type[Student]] = {
    "block_diffusion": BlockStudent,
    "medusa": MedusaStudent,
    "transformer": TransformerStudent,
}
