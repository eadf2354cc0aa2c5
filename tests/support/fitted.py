"""Checkpoints of fitted drafters with random weights, written by hand in their published layouts."""

import json

import torch
from safetensors.torch import save_file
from transformers import AutoConfig

BLOCK, MASK, HEADS = 5, 200, 3


def _save(folder, target, config, shapes):
    sizes, generator = AutoConfig.from_pretrained(target), torch.Generator().manual_seed(0)
    ties = {"hidden_size": sizes.hidden_size, "vocab_size": sizes.vocab_size}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(ties | {"num_target_layers": sizes.num_hidden_layers} | config))
    weights = {name: 0.2 * torch.randn(size, generator=generator) + (len(size) == 1) for name, size in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return str(folder)


def save_dflash(folder, target, taps=(0, 1), extra=None, **settings):
    width = AutoConfig.from_pretrained(target).hidden_size
    config = {
        "architectures": ["DFlashDraftModel"],
        "auto_map": {"AutoModel": "dflash.DFlashDraftModel"},
        "model_type": "qwen3",
        "block_size": BLOCK,
        "dflash_config": {"mask_token_id": MASK, "target_layer_ids": list(taps)},
        **{"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16},
        **{"intermediate_size": 70, "max_position_embeddings": 1024, "rope_theta": 1000.0, "rms_norm_eps": 1e-6},
    }
    layer = {f"self_attn.{name}_proj": (rows, width) for name, rows in {"q": 64, "k": 32, "v": 32}.items()}
    layer |= {"self_attn.o_proj": (width, 64), "self_attn.q_norm": (16,), "self_attn.k_norm": (16,)}
    layer |= {"mlp.gate_proj": (70, width), "mlp.up_proj": (70, width), "mlp.down_proj": (width, 70)}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {f"layers.{index}.{name}": size for index in range(2) for name, size in layer.items()}
    shapes |= {"fc": (width, width * len(taps)), "hidden_norm": (width,), "norm": (width,), **(extra or {})}
    return _save(folder, target, config | settings, {f"{name}.weight": size for name, size in shapes.items()})


def save_medusa(folder, target, **settings):
    width = AutoConfig.from_pretrained(target).hidden_size
    shapes = {f"{head}.0.linear.weight": (width, width) for head in range(HEADS)}
    return _save(folder, target, {"architectures": ["MedusaHeads"], "medusa_num_heads": HEADS} | settings, shapes)


SAVERS = {"block_diffusion": save_dflash, "medusa": save_medusa}


def slot_logits(llm, text, steps):
    """The drafter's logits for the slots after `text`, which it takes in at these lengths first."""
    from cascade.core.cache import Cache
    from cascade.models.states import states_of

    drafter, cache = llm.target.below, Cache(llm.target.model, text[:-1])
    cache.score([])
    storage, states, read = drafter.model.allocate(), states_of(cache), 0
    for length in (*steps, len(states)):
        for segment in drafter.plan(storage, states[:length], read, text[length]):
            rows = drafter.model.score([segment])
        read = length
    return torch.stack([torch.tensor(row.all()) for row in rows])
