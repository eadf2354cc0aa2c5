"""These download about 2 GB the first time."""

from functools import cache

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from cascade import Cascade

SMOL = "HuggingFaceTB/SmolLM2-{}-Instruct".format
FAMILIES = {
    "gpt2": ("openai-community/gpt2", "distilbert/distilgpt2", "distilbert/distilgpt2"),
    "smollm2": (SMOL("360M"), SMOL("135M"), SMOL("135M")),
}
PROMPTS = ["The quickest way to learn a language is", 'def area(width, height):\n    """Return the area."""\n']
LENGTH = 24


@cache
def transformers_tokens(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = [AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt") for prompt in PROMPTS]
    return [model.generate(**x, max_new_tokens=LENGTH)[0, x.input_ids.shape[1] :].tolist() for x in inputs]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("levels", "backend"), [(1, "numba"), (2, "numba"), (3, "numba"), (4, "numba"), (3, "torch")])
def test_greedy_float32_text_is_transformers_own(family, levels, backend):
    target, middle, lower = FAMILIES[family]
    chain = {"type": "transformer", "backend": backend, "tree": {"policy": "chain"}}
    upper = {"type": "transformer", "model": middle, "backend": backend, "tree": {"policy": "tree"}}
    ngram = {"type": "ngram", "tree": {"policy": "chain"}}
    drafters = {1: [], 2: [upper], 3: [upper, ngram], 4: [upper, chain | {"model": lower}, ngram]}[levels]
    llm = Cascade.from_config({"target": {"model": target, "dtype": "fp32", "backend": backend}, "drafters": drafters})
    outputs = [llm.generate(prompt, max_new_tokens=LENGTH) for prompt in PROMPTS]
    assert [output.token_ids for output in outputs] == transformers_tokens(target)
    assert all(sum(output.stats.stages[level].accepted for output in outputs) for level in range(1, levels))


def test_the_small_preset_gives_plain_decodings_tokens_in_bfloat16():
    staged, plain = Cascade.from_config("small"), Cascade.from_config({"target": SMOL("360M")})
    messages = [{"role": "user", "content": "Name three rivers, then name them again in reverse order."}]
    for options in {}, {"temperature": 0.8, "top_p": 0.9, "seed": 5}:
        ours, theirs = (llm.chat(messages, max_new_tokens=40, **options) for llm in (staged, plain))
        assert ours.token_ids == theirs.token_ids
        assert ours.stats.stages[0].dtype == "bfloat16"


def test_smollm2_drafts_for_gpt2_across_tokenizers():
    drafter = {"type": "transformer", "model": SMOL("135M"), "tree": {"policy": "tree"}}
    llm = Cascade.from_config({"target": FAMILIES["gpt2"][0], "drafters": [drafter, "ngram"]})
    outputs = [llm.generate(prompt, max_new_tokens=LENGTH) for prompt in PROMPTS]
    assert [output.token_ids for output in outputs] == transformers_tokens(FAMILIES["gpt2"][0])
    assert outputs[0].stats.tokens_per_pass > 1.5
