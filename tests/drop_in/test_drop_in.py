"""With `model.generate = DropIn(llm)`, a program gets what it got before."""

from threading import Thread

import numpy as np
import pytest
import torch
from transformers import (
    AutoModelForCausalLM,
    GenerationConfig,
    LogitsProcessorList,
    StoppingCriteriaList,
    TextIteratorStreamer,
    pipeline,
)

from cascade import Cascade, CascadeError, DropIn
from tests.support.tiny import END, byte_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:transformers")

ONE = torch.tensor([[5, 6, 7, 5, 6]])
IDS = torch.tensor([[5, 6, 7, 5, 6], [0, 0, 0, 9, 3], [0, 8, 8, 1, 2]])
BATCH = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}
SCORES = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


@pytest.fixture
def model(tiny):
    return AutoModelForCausalLM.from_pretrained(tiny())


@pytest.fixture
def ours(tiny, model):
    drafter = {"type": "transformer", "model": tiny(error=0.05), "dtype": "float32", "tree": {"policy": "tree"}}
    return DropIn(Cascade.from_model(model, byte_tokenizer(), [drafter, "ngram"]))


def test_any_call_gives_transformers_tensor(model, ours):
    usual = model.generate(**BATCH)[:, IDS.shape[1] :].tolist()
    menu = {
        "max_new_tokens": 9,
        "max_length": 12,
        "min_length": 11,
        "eos_token_id": [usual[0][3], usual[1][1], usual[2][7]],
        "pad_token_id": 0,
        "temperature": 0.5,
        "top_p": None,
        "num_beams": 1,
        "use_cache": True,
        "bad_words_ids": [usual[1][2:4]],
        "logits_processor": LogitsProcessorList(),
        "stopping_criteria": StoppingCriteriaList(),
        "prefix_allowed_tokens_fn": lambda row, ids: list(range(row + len(ids) % 2, END, 2)),
        "generation_config": GenerationConfig(max_length=30, suppress_tokens=usual[2][:1]),
    }
    for seed in range(25):
        rng = np.random.default_rng(seed)
        call = {key: value for key, value in menu.items() if rng.random() < 0.3}
        call |= {"inputs": ONE} if seed % 5 == 0 else {"inputs": IDS, "pad_token_id": 0} if seed % 5 == 1 else BATCH
        assert ours(**call).tolist() == model.generate(**call).tolist(), call


def test_it_follows_the_models_generation_config_as_that_changes(model, ours):
    model.generation_config.update(max_length=9, do_sample=True, top_k=1, repetition_penalty=9.0)
    for call in {}, {"repetition_penalty": None, "max_new_tokens": 30}, {"eos_token_id": None}:
        assert ours(ONE, **call).tolist() == model.generate(ONE, **call).tolist()
    assert ours().tolist() == model.generate().tolist()
    model.generation_config.num_beams = 4
    with pytest.raises(CascadeError, match="pass num_beams=1"):
        ours(ONE)


def test_callbacks_see_the_callers_own_row_once_a_token(model, ours):
    def run(generate):
        seen = []
        processors = LogitsProcessorList([lambda ids, scores: seen.append(ids.tolist()) or -scores])
        criteria = StoppingCriteriaList([lambda ids, scores: seen.append(ids.tolist()) or ids.shape[1] == 11])
        output = generate(IDS[1:2], pad_token_id=0, logits_processor=processors, stopping_criteria=criteria)
        return output.tolist(), seen

    assert run(ours) == run(model.generate)


def test_sampling_follows_torchs_seed_and_rows_differ(ours):
    def run(seed):
        torch.manual_seed(seed)
        return ours(IDS[:2], do_sample=True, num_return_sequences=3)

    rows = run(0)
    assert rows[:, :5].tolist() == 3 * IDS[:1].tolist() + 3 * IDS[1:2].tolist()
    assert len(rows.unique(dim=0)) == 6
    assert rows.tolist() == run(0).tolist() != run(1).tolist()
    state = torch.get_rng_state()
    assert (
        ours(ONE, do_sample=True, seed=1).tolist() == ours(ONE, do_sample=True, seed=1).tolist() != ours(ONE).tolist()
    )
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "call",
    [
        {"max_new_tokens": 8, "repetition_penalty": 1.5, "renormalize_logits": True},
        {"max_new_tokens": 1, "do_sample": True, "temperature": 0.7},
        {"max_new_tokens": 1, "do_sample": True, "top_k": 0, "top_p": 0.8},
    ],
)
def test_scores_and_logits_are_transformers_own(model, ours, call):
    found, expected = ours(ONE, **call, **SCORES), model.generate(ONE, **call, **SCORES)
    torch.testing.assert_close((found.scores, found.logits), (expected.scores, expected.logits), atol=1e-3, rtol=0)
    assert found.sequences.shape == expected.sequences.shape


def test_a_row_that_has_ended_has_scores_of_zero(model, ours):
    output = ours(**BATCH, eos_token_id=int(ours(**BATCH)[1, 5]), max_new_tokens=3, **SCORES)
    assert torch.stack(output.scores).any(-1).tolist() == [[True, True, True], *2 * [[True, False, True]]]


def test_a_streamer_gets_the_same_text_from_another_thread(model, ours):
    def run(generate):
        streamer = TextIteratorStreamer(byte_tokenizer(), skip_prompt=True, timeout=60)
        Thread(target=generate, kwargs={"input_ids": ONE, "streamer": streamer}).start()
        return list(streamer)

    assert run(ours) == run(model.generate)


def test_a_pipeline_runs_on_it(model, ours):
    tokenizer = byte_tokenizer()
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    write = pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")

    def run():
        options = {"do_sample": False, "max_new_tokens": 12}
        return write(["Hi", "A longer one"], batch_size=2, **options), write(
            [{"role": "user", "content": "Hi"}], **options
        )

    expected = run()
    model.generate, model.forward = ours, None
    assert run() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"inputs": "Hello"}, "input_ids must be a tensor"),
        ({"inputs": ONE[0]}, "input_ids must be a tensor"),
        ({"inputs": ONE + 999}, "ids run from 0 to 256"),
        ({"attention_mask": IDS}, "attention_mask must be"),
        ({"attention_mask": 0 * ONE}, "the prompt is empty"),
        ({"num_return_sequences": 2}, "do_sample=True"),
        ({"guidance_scale": 3}, "guidance_scale is not supported"),
        ({"output_attentions": True}, "output_attentions is not supported"),
        ({"inputs_embeds": ONE}, "unknown key 'inputs_embeds'"),
        ({"max_new_token": 3}, "max_new_tokens"),
        ({"inputs": IDS, "stopping_criteria": [lambda ids, scores: False]}, "pass one row"),
        ({"logits_processor": [divmod]}, "logits processor divmod raised TypeError"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(ours, call, message):
    with pytest.raises(CascadeError, match=message):
        ours(**{"inputs": ONE} | call)
