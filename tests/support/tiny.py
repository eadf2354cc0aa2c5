"""Tiny random checkpoints, saved as transformers saves real ones."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

END = 256
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 75,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
GPT2 = {"n_embd": 40, "n_layer": 2, "n_head": 4, "n_positions": 512}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"original_max_position_embeddings": 64, "rope_theta": 1000.0}
VARIANTS = {
    "gpt2": ("gpt2", GPT2),
    "gpt2-odd": (
        "gpt2",
        GPT2
        | {"activation_function": "gelu", "scale_attn_by_inverse_layer_idx": True, "n_inner": 33}
        | {"scale_attn_weights": False, "tie_word_embeddings": False},
    ),
    "llama2": ("llama", LLAMA | {"num_key_value_heads": 6}),
    "llama3": ("llama", LLAMA | {"rope_parameters": LLAMA3_ROPE | SHORT, "tie_word_embeddings": True}),
    "llama-biased": (
        "llama",
        LLAMA
        | {"attention_bias": True, "mlp_bias": True, "hidden_act": "relu", "head_dim": 40}
        | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}},
    ),
    "mistral": ("mistral", LLAMA | {"sliding_window": 8}),
    "qwen2": ("qwen2", LLAMA | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 16, "rope_parameters": {"rope_type": "yarn", "factor": 8.0} | SHORT}),
}


def byte_tokenizer(reverse=False):
    """One token for each byte, then an end token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=reverse)
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>", chat_template=TEMPLATE)


def save_model(folder, variant="llama3", *, error=0.0, shard="1GB", dtype=torch.float32, reverse=False, **settings):
    """Models of one variant have the same weights, but for noise of size `error`."""
    family, base = VARIANTS[variant]
    ends = {"vocab_size": END + 1, "bos_token_id": END, "eos_token_id": END}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **(ends | base | settings)))
    shared, own = torch.Generator().manual_seed(0), torch.Generator().manual_seed(1)
    for name, weight in model.named_parameters():
        values = torch.randn(weight.shape, generator=shared) + error * torch.randn(weight.shape, generator=own)
        weight.data = 0.2 * values + (weight.ndim == 1 and "bias" not in name)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    byte_tokenizer(reverse).save_pretrained(folder)
    return str(folder)
