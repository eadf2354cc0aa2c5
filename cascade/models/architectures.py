"""Reads each model family's config and tensors into a `Decoder`. What is not implemented is refused by name."""

from collections.abc import Callable
from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from cascade.models.decoder import Decoder, Layer
from cascade.models.ops import Activation, Array, Attention, Keeper, Matrix, Norm, Rotary, Shape
from cascade.models.tensors import Tensors

ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu": "gelu",
    "relu": "relu",
}
# The other kinds change their frequencies as the text grows, so a node's keys would depend on the tree around it.
ROPE_TYPES = ("default", "linear", "llama3", "yarn")
CONTEXT_KEYS, NO_LIMIT = ("max_position_embeddings", "max_seq_len", "seq_length"), 2**20


def context_of(config: Any) -> int:
    """The longest text. It ends where a row would first depend on the length of its pass.

    That is where rotary frequencies begin to change with the text, or where Doge begins to choose among keys that tie.
    """
    rope = getattr(config, "rope_parameters", None) or {}
    original = rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None
    longest = int(original or next(filter(None, (getattr(config, key, None) for key in CONTEXT_KEYS)), NO_LIMIT))
    return min(longest, getattr(config, "keep_window_size", None) or longest)


def unimplemented(config: Any) -> str | None:
    """The settings of a transformers config that these decoders do not implement, if it has any."""
    if config.model_type not in READERS:
        return f"model_type {config.model_type!r}"
    rope = getattr(config, "rope_parameters", None) or {}
    activation = "activation_function" if config.model_type == "gpt2" else "hidden_act"
    settings = {
        f"{activation} {getattr(config, activation)!r}": getattr(config, activation) not in ACTIVATIONS,
        f"rope_type {rope.get('rope_type')!r}": rope.get("rope_type", "default") not in ROPE_TYPES,
        "partial_rotary_factor": rope.get("partial_rotary_factor", 1) not in (1, None),
        "quantization_config": getattr(config, "quantization_config", None),
        "add_cross_attention": getattr(config, "add_cross_attention", False),
        "is_causal: false": not getattr(config, "is_causal", True),
        "layer_types": set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"},
        "num_hidden_layers: 0": not config.num_hidden_layers,
    }
    return " and ".join(setting for setting, used in settings.items() if used) or None


def read_decoder(config: Any, tensors: Tensors, keeper: Keeper) -> Decoder:
    """`config` must have nothing `unimplemented`."""
    return READERS[config.model_type](config, tensors, keeper)


def read_ends(config: Any, tensors: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
    """The token table and the head. Like transformers, use a stored head even where the config ties the two."""
    size = config.vocab_size, config.hidden_size
    table = tensors.read("wte.weight" if "wte.weight" in tensors else "embed_tokens.weight", *size)
    tied = config.tie_word_embeddings and "lm_head.weight" not in tensors
    return table, table if tied else tensors.read("lm_head.weight", *size)


def _keep_ends(ends: tuple[torch.Tensor, torch.Tensor], keeper: Keeper) -> tuple[Array, Matrix]:
    return keeper.table(ends[0]), keeper.matrix([ends[1]])


def read_gpt2(config: Any, tensors: Tensors, keeper: Keeper) -> Decoder:
    width, inner, head_size = config.n_embd, config.n_inner or 4 * config.n_embd, config.n_embd // config.n_head

    def norm(name: str) -> Norm:
        weight, bias = (keeper.vector(tensors.read(f"{name}.{part}", width)) for part in ("weight", "bias"))
        return Norm(weight, config.layer_norm_epsilon, bias)

    def matrix(name: str, inputs: int, outputs: int) -> Matrix:
        return keeper.matrix([tensors.read(f"{name}.weight", inputs, outputs).T], tensors.read(f"{name}.bias", outputs))

    def layer(index: int) -> Layer:
        scale = head_size**-0.5 if config.scale_attn_weights else 1.0
        return Layer(
            norm(f"h.{index}.ln_1"),
            matrix(f"h.{index}.attn.c_attn", width, 3 * width),
            Attention(index, scale / (index + 1) if config.scale_attn_by_inverse_layer_idx else scale),
            matrix(f"h.{index}.attn.c_proj", width, width),
            norm(f"h.{index}.ln_2"),
            matrix(f"h.{index}.mlp.c_fc", width, inner),
            matrix(f"h.{index}.mlp.c_proj", inner, width),
        )

    shape = Shape(config.n_layer, config.n_head, config.n_head, head_size, config.vocab_size, config.n_positions)
    table, head = _keep_ends(read_ends(config, tensors), keeper)
    positions = keeper.table(tensors.read("wpe.weight", config.n_positions, width))
    layers = [layer(index) for index in range(config.n_layer)]
    return Decoder(shape, table, positions, layers, ACTIVATIONS[config.activation_function], False, norm("ln_f"), head)


def _rotary(config: Any, head_size: int, keeper: Keeper) -> Rotary:
    rope = config.rope_parameters
    if rope["rope_type"] == "default":
        frequencies, scale = 1 / rope["rope_theta"] ** (torch.arange(0, head_size, 2).float() / head_size), 1.0
    else:
        frequencies, scale = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    return Rotary(keeper.vector(frequencies), float(scale))


def _window(config: Any, layer: int) -> int | None:
    qwen_slides = config.model_type.startswith("qwen") and config.layer_types[layer] == "sliding_attention"
    window: int | None = config.sliding_window if config.model_type == "mistral" or qwen_slides else None
    return window


def read_llama(
    config: Any, tensors: Tensors, keeper: Keeper, ends: tuple[torch.Tensor, torch.Tensor] | None = None
) -> Decoder:
    """`ends` are a token table and a head to use in place of the checkpoint's own."""
    family, width, inner = config.model_type, config.hidden_size, config.intermediate_size
    heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
    head_size = getattr(config, "head_dim", None) or width // heads
    attention_bias = family in ("llama", "qwen3") and config.attention_bias
    mlp_bias = family == "llama" and config.mlp_bias

    def norm(name: str, size: int = width) -> Norm:
        return Norm(keeper.vector(tensors.read(f"{name}.weight", size)), config.rms_norm_eps)

    def matrix(block: str, inputs: int, biased: bool, **outputs: int) -> Matrix:
        """Projections that share their input, stacked so that one product serves them all."""

        def read(part: str, *size: int) -> list[torch.Tensor]:
            return [tensors.read(f"{block}.{name}.{part}", rows, *size) for name, rows in outputs.items()]

        return keeper.matrix(read("weight", inputs), torch.cat(read("bias")) if biased else None)

    def layer(index: int) -> Layer:
        attention, mlp = f"layers.{index}.self_attn", f"layers.{index}.mlp"
        head_norms = [norm(f"{attention}.{part}_norm", head_size) for part in "qk" if family == "qwen3"]
        queries, keys = heads * head_size, kv_heads * head_size
        return Layer(
            norm(f"layers.{index}.input_layernorm"),
            matrix(attention, width, attention_bias or family == "qwen2", q_proj=queries, k_proj=keys, v_proj=keys),
            Attention(index, head_size**-0.5, _window(config, index), *head_norms),
            matrix(attention, queries, attention_bias, o_proj=width),
            norm(f"layers.{index}.post_attention_layernorm"),
            matrix(mlp, width, mlp_bias, gate_proj=inner, up_proj=inner),
            matrix(mlp, inner, mlp_bias, down_proj=width),
        )

    count, rotary = config.num_hidden_layers, _rotary(config, head_size, keeper)
    shape = Shape(count, heads, kv_heads, head_size, config.vocab_size, config.max_position_embeddings, rotary)
    table, head = _keep_ends(ends or read_ends(config, tensors), keeper)
    layers = [layer(index) for index in range(count)]
    return Decoder(shape, table, None, layers, ACTIVATIONS[config.hidden_act], True, norm("norm"), head)


READERS: dict[str, Callable[[Any, Tensors, Keeper], Decoder]] = {
    "gpt2": read_gpt2,
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), read_llama),
}
