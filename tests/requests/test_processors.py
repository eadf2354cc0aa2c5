"""The rarer options of `model.generate` do what they do there, whether a call or the model's own config sets them."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from cascade import Cascade, CascadeError
from cascade.core.logits import Logits
from tests.support.tiny import END, byte_tokenizer

PROMPT, LENGTH = [5, 6, 7, 5, 6], 30


@pytest.fixture
def module(tiny):
    return AutoModelForCausalLM.from_pretrained(tiny())


def own_tokens(module, prompt, **options):
    return module.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()


CASES = {  # from the usual answer to a prompt and options
    "min_length": lambda usual: (PROMPT, {"eos_token_id": usual[2], "min_length": len(PROMPT) + 3}),
    "min_new_tokens wins": lambda usual: (PROMPT, {"eos_token_id": usual[2], "min_length": 99, "min_new_tokens": 1}),
    "sequence_bias": lambda usual: (PROMPT, {"sequence_bias": [[[usual[1], 9], 50.0], [[9, 3], 40.0], [[3], -1.0]]}),
    "bias, then penalty": lambda usual: (PROMPT, {"sequence_bias": {(5,): 30.0}, "repetition_penalty": 20.0}),
    "long and short biases": lambda usual: ([4, 5], {"sequence_bias": {(5, 8): 20.0, (1, 4, 5, 8): -99.0}}),
    "an end is no bad word": lambda usual: (PROMPT, {"eos_token_id": usual[2], "bad_words_ids": [usual[2:3], [1]]}),
    "begin_suppress_tokens": lambda usual: (PROMPT, {"begin_suppress_tokens": usual[:4]}),
    "forced_bos_token_id": lambda usual: ([5], {"forced_bos_token_id": 0, "begin_suppress_tokens": list(range(99))}),
    "forced_eos_token_id": lambda usual: (PROMPT, {"forced_eos_token_id": 9, "eos_token_id": 9}),
    "length penalty": lambda usual: (PROMPT, {"exponential_decay_length_penalty": (4, 2.0)}),
    "encoder_repetition_penalty": lambda usual: (PROMPT, {"encoder_repetition_penalty": 9.0}),
    "encoder_no_repeat_ngram_size": lambda usual: (PROMPT * 2 + usual, {"encoder_no_repeat_ngram_size": 1}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_text_is_transformers_own(engines, module, case):
    prompt, options = CASES[case](own_tokens(module, PROMPT, max_new_tokens=LENGTH))
    expected = own_tokens(module, prompt, max_new_tokens=LENGTH, **options)
    assert expected != own_tokens(module, prompt, max_new_tokens=LENGTH)
    for llm in engines:
        assert llm.generate(prompt, max_new_tokens=LENGTH, **options).token_ids == expected
    module.generation_config.update(**options)
    assert Cascade.from_model(module, byte_tokenizer()).generate(prompt, max_new_tokens=LENGTH).token_ids == expected


@pytest.mark.parametrize("seed", range(30))
def test_any_mix_of_them_gives_transformers_text(engines, module, seed):
    rng, usual = np.random.default_rng(seed), own_tokens(module, PROMPT, max_new_tokens=12, min_new_tokens=12)
    a, b, c = rng.choice(usual, 3).tolist()
    menu = {
        "repetition_penalty": 1.3,
        "no_repeat_ngram_size": 2,
        "bad_words_ids": [usual[1:3], [b]],
        "sequence_bias": [[[a], -2.0], [[a, c], 3.0]],
        "begin_suppress_tokens": usual[:1],
        "forced_eos_token_id": END,
        "encoder_repetition_penalty": 2.0,
        "encoder_no_repeat_ngram_size": 2,
    }
    menu |= {"exponential_decay_length_penalty": (3, 1.5)} if seed % 2 else {"min_length": 14, "suppress_tokens": [c]}
    options = {key: value for key, value in menu.items() if rng.random() < 0.4} | {"max_new_tokens": 16}
    assert engines[1].generate(PROMPT, **options).token_ids == own_tokens(module, PROMPT, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_length_penalty_ends_the_answer_as_soon_as_it_may(engines, temperature):
    output = engines[1].generate(
        PROMPT, exponential_decay_length_penalty=(0, 1e9), min_new_tokens=40, temperature=temperature
    )
    assert (output.token_ids.index(END), output.finish_reason) == (40, "stop")


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_processor_may_force_a_token_with_an_infinite_score(engines, temperature):
    def force(ids, scores):
        return scores.index_fill(1, torch.tensor([9]), torch.inf)

    options = {"logits_processor": force, "temperature": temperature, "top_p": 0.9, "max_new_tokens": 3}
    assert engines[1].generate(PROMPT, **options).token_ids == [9, 9, 9]


@pytest.mark.parametrize("seed", range(24))
def test_the_filters_leave_transformers_distribution(engines, module, seed):
    rng = np.random.default_rng(seed)
    menu = {"top_h": 0.8, "typical_p": 0.6, "epsilon_cutoff": 0.01, "eta_cutoff": 0.2, "top_p": 0.9, "top_k": 60}
    options = {key: value for i, (key, value) in enumerate(menu.items()) if i == seed % 4 or rng.random() < seed / 50}
    options |= {"temperature": rng.uniform(0.1, 1.5), "do_sample": True, "max_new_tokens": 1}
    outputs = {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
    found = module.generate(torch.tensor([PROMPT]), **{"top_k": 0} | options | outputs)
    expected = found.scores[0][0].softmax(0).numpy()
    p = engines[0].prepare(PROMPT, options)._distribution(Logits(found.logits[0][0].numpy()))
    assert p.ids.tolist() == np.flatnonzero(expected).tolist()
    assert len(p.ids) < END
    np.testing.assert_allclose(p.probabilities, expected[p.ids], rtol=1e-4)


@pytest.mark.parametrize("temperature", [0, 1e-6])
def test_the_filters_never_drop_a_certain_token(engines, temperature):
    filters = {"top_h": 0.1, "typical_p": 0.1, "epsilon_cutoff": 0.9, "eta_cutoff": 0.9, "temperature": temperature}
    assert engines[1].generate(PROMPT, **filters).token_ids == engines[0].generate(PROMPT).token_ids


def test_max_length_counts_the_prompt_and_lifts_the_default_limit(engines):
    def length(**options):
        return len(engines[0].generate(PROMPT, suppress_tokens=[END], **options).token_ids)

    assert (length(max_length=300), length(max_length=300, max_new_tokens=7)) == (300 - len(PROMPT), 7)
    with pytest.raises(CascadeError, match="max_length is 5, but the prompt already has 5"):
        length(max_length=5)


def test_a_forced_end_gives_way_to_a_schema(engines):
    schema = {"type": "array", "minItems": 9}
    assert (
        engines[0].generate(PROMPT, json_schema=schema, forced_eos_token_id=END, max_tokens=3).finish_reason == "length"
    )
