"""Every causal model in transformers, shrunk, gives `generate`'s own text or is refused by name."""

import copy

import pytest
import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from cascade import Cascade, CascadeError, register_drafter
from tests.models.test_any_model import PROMPT, TREE
from tests.support.tiny import END, byte_tokenizer

LAYERS, LENGTH, MOST_WEIGHTS = 4, 40, 60_000_000
SETTINGS = {
    64: "hidden_size n_embd d_model emb_dim dim embed_dim word_embed_proj_dim embedding_size embedding_dim",
    48: "intermediate_size ffn_dim n_inner d_ff dff ffn_hidden_size decoder_ffn_dim moe_intermediate_size"
    " shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size"
    " dense_intermediate_size moe_shared_expert_intermediate_size expert_intermediate_size",
    16: "head_dim v_head_dim kv_lora_rank q_lora_rank kv_channels hidden_size_per_layer_input global_head_dim",
    12: "sliding_window attention_chunk_size window_size index_topk keep_window_size sliding_window_size",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_attention_heads n_head"
    " n_heads num_heads decoder_attention_heads attention_heads num_key_value_heads num_experts num_local_experts"
    " n_routed_experts moe_num_experts zero_expert_num",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts num_kv_shared_layers",
    1: "n_group topk_group first_k_dense_replace n_shared_experts depth",
    END + 1: "vocab_size vocab_size_per_layer_input",
    END: "bos_token_id eos_token_id pad_token_id decoder_start_token_id forced_eos_token_id",
}
SMALL = {key: value for value, keys in SETTINGS.items() for key in keys.split()}
NEEDED = {"head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts", "n_shared_experts"}
SPECIAL = {
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "kv_n_heads": 2, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 48},
    },
    "gpt_neo": {"attention_types": [[["global", "local"], LAYERS // 2]]},
    "longcat_flash": {"head_dim": 8, "num_layers": 2},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    "whisper": {"begin_suppress_tokens": [3]},
}


def shrunk(config):
    usual = config.to_dict()
    settings = {k: v for k, v in SMALL.items() if k in usual and (isinstance(usual[k], int) or k in NEEDED)}
    if "qk_rope_head_dim" in settings:
        settings.pop("head_dim", None)
    if "is_decoder" in usual:
        settings["is_decoder"] = True
    if kinds := usual.get("layer_types"):
        settings["layer_types"] = (LAYERS * list(dict.fromkeys(kinds)))[:LAYERS]
    for name in config.sub_configs:
        if isinstance(part := getattr(config, name, None), PreTrainedConfig):
            settings[name] = shrunk(part) | {"model_type": part.model_type}
    return settings


def random_model(family):
    config = AutoConfig.for_model(family, **shrunk(CONFIG_MAPPING[family]()) | SPECIAL.get(family, {}))
    with torch.device("meta"):
        assert AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters() < MOST_WEIGHTS
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).float().eval()
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return model


@pytest.mark.families
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_a_tree_gives_the_models_own_text_and_logprobs(family):
    options = {"max_new_tokens": LENGTH, "min_new_tokens": LENGTH, "do_sample": False, "eos_token_id": END}
    try:
        model = random_model(family)
        own = model.generate(torch.tensor([PROMPT]), output_logits=True, return_dict_in_generate=True, **options)
    except Exception:
        pytest.skip("transformers cannot run it at these sizes")
    text = own.sequences[0].tolist()

    def wrong_and_then_right(tokens):
        right = text[len(tokens) :][:3]
        return [[(right[0] + 1) % END, 1, 2], [(right[0] + 2) % END], right]

    register_drafter("third-guess", wrong_and_then_right)
    try:
        llm = Cascade.from_model(model, byte_tokenizer(), [{"type": "third-guess", "tree": TREE}])
    except CascadeError as error:
        pytest.xfail(str(error).partition(":")[0])
    output = llm.generate(PROMPT, logprobs=True, **options)
    assert output.token_ids == text[len(PROMPT) : llm.prompter.context]
    expected = [row[0].log_softmax(0)[token].item() for row, token in zip(own.logits, output.token_ids, strict=False)]
    assert [entry.logprob for entry in output.logprobs] == pytest.approx(expected, abs=2e-3)
    assert output.stats.tokens_per_pass > 2
