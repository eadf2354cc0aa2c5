import logging
import os

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from cascade import Cascade, CascadeError
from tests.support.tiny import END, LLAMA, byte_tokenizer

SLIDING = LLAMA | {"sliding_window": 8, "head_dim": 8}
OTHERS = {
    "gemma2": SLIDING,
    "gemma3_text": SLIDING | {"layer_types": ["sliding_attention", "full_attention"]},
    "phi3": LLAMA | {"sliding_window": 8},
    "gpt_neox": LLAMA,
    "opt": LLAMA | {"ffn_dim": 32, "word_embed_proj_dim": 48},
    "bloom": {"hidden_size": 48, "n_layer": 2, "n_head": 4},
    "gpt_neo": {
        "hidden_size": 48,
        "num_layers": 2,
        "num_heads": 4,
        "window_size": 8,
        "attention_types": [[["global", "local"], 1]],
    },
    "mixtral": LLAMA | {"num_local_experts": 4, "intermediate_size": 32},
    "mistral": LLAMA | {"sliding_window": 8},
}
TREE = {"policy": "tree", "branching": [3, 2, 1]}
PROMPT = [5, 9, 2, 9, 4]


def random_model(family, **settings):
    torch.manual_seed(0)
    ids = {"vocab_size": END + 1, "bos_token_id": END, "eos_token_id": END, "pad_token_id": END}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **ids | settings)).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model


def own_tokens(model, count=30):
    return model.generate(torch.tensor([PROMPT]), max_new_tokens=count, min_new_tokens=count)[0, len(PROMPT) :].tolist()


@pytest.mark.parametrize("family", OTHERS)
@pytest.mark.filterwarnings("error::FutureWarning")
def test_any_attention_model_is_a_target_and_a_drafter(family):
    model = random_model(family, **OTHERS[family])
    drafter = {"type": "transformer", "model": model, "dtype": "float32", "tree": TREE}
    output = Cascade.from_model(model, byte_tokenizer(), [drafter, "ngram"]).generate(
        PROMPT, max_new_tokens=30, min_new_tokens=30
    )
    assert output.token_ids == own_tokens(model)
    assert output.stats.tokens_per_pass > 3
    assert output.stats.stages[0].backend == ("numba" if family == "mistral" else "transformers")


def test_sampling_takes_side_branches_on_the_module_path():
    for family in "gemma2", "bloom":
        model = random_model(family, **OTHERS[family])
        drafter = {"type": "transformer", "model": random_model("llama", **LLAMA), "tree": TREE}
        bias = {"logit_bias": dict.fromkeys(range(4, END + 1), -99), "temperature": 2, "seed": 1, "max_new_tokens": 40}
        guesses = {"type": "ngram", "tree": TREE}
        staged, plain = (Cascade.from_model(model, byte_tokenizer(), d) for d in ([drafter, guesses], []))
        lookup = Cascade.from_model(model, byte_tokenizer(), [guesses]).generate(PROMPT, **bias)
        assert lookup.token_ids == staged.generate(PROMPT, **bias).token_ids == plain.generate(PROMPT, **bias).token_ids
        assert lookup.stats.tokens_per_pass > 1.5


@pytest.mark.parametrize(
    ("family", "settings"),
    [("mamba", {"hidden_size": 16, "num_hidden_layers": 1}), ("lfm2", LLAMA | {"full_attn_idxs": [1]})],
)
def test_recurrent_state_is_refused_by_name(family, settings):
    with pytest.raises(CascadeError, match=f"{family}.*recurrent state"):
        Cascade.from_model(random_model(family, **settings), byte_tokenizer())


def test_the_context_ends_where_a_model_would_choose_among_keys():
    model = random_model("doge", **LLAMA, keep_window_size=20)
    model.set_attn_implementation("eager")  # in transformers 5.17 its default is not causal, and so is refused
    output = Cascade.from_model(model, byte_tokenizer(), [{"type": "ngram", "tree": TREE}]).generate(PROMPT)
    assert (output.token_ids, output.finish_reason) == (own_tokens(model, 20 - len(PROMPT)), "length")


def test_a_models_hooks_are_honoured():
    model = random_model("llama", **LLAMA)
    usual = own_tokens(model)
    assert Cascade.from_model(model, byte_tokenizer()).generate(PROMPT).stats.stages[0].backend == "numba"
    model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: -output)
    output = Cascade.from_model(model, byte_tokenizer()).generate(PROMPT, max_new_tokens=30, min_new_tokens=30)
    assert output.token_ids == own_tokens(model) != usual


def test_a_drafter_with_permuted_ids_is_translated():
    model, permuted = random_model("llama", **LLAMA), random_model("llama", **LLAMA)
    for table in permuted.model.embed_tokens, permuted.lm_head:
        table.weight.data[:END] = table.weight.data[:END].flip(0)
    drafter = {"type": "transformer", "model": (permuted, byte_tokenizer(reverse=True)), "dtype": "fp32", "tree": TREE}
    llm = Cascade.from_model(model, byte_tokenizer(), [drafter, "ngram"])
    output = llm.generate(PROMPT, max_new_tokens=101, min_new_tokens=101)
    assert output.token_ids == own_tokens(model, 101)
    assert output.stats.tokens_per_pass > 3.5
    assert "translated" in output.stats.stages[1].backend
    longer = [*PROMPT, *output.token_ids[:9], 1, 2]
    assert llm.generate(longer, max_new_tokens=41, min_new_tokens=41).stats.tokens_per_pass > 3.3


def test_the_library_prints_nothing_and_changes_no_setting(tiny, capfd):
    def settings():
        return (
            dict(os.environ),
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            logging.getLogger("transformers").level,
        )

    drafters = [{"type": "transformer", "model": tiny(), "backend": "transformers"}, "ngram"]
    capfd.readouterr()
    before = settings()
    Cascade.from_config({"target": tiny(), "drafters": drafters}).generate("Hi", max_new_tokens=9, json_schema={})
    assert (capfd.readouterr(), settings()) == (("", ""), before)


def test_a_drafter_with_another_end_token_just_works():
    model, tokenizer = random_model("llama", **LLAMA), byte_tokenizer()
    tokenizer.eos_token = "a"
    drafter = {"type": "transformer", "model": (model, tokenizer), "dtype": "fp32", "tree": TREE}
    output = Cascade.from_model(model, byte_tokenizer(), [drafter]).generate(PROMPT, max_tokens=30, min_new_tokens=30)
    assert (output.token_ids, output.stats.stages[1].backend) == (own_tokens(model), "numba")
    assert output.stats.tokens_per_pass > 3
