import json

import numpy as np
import pydantic
import pytest
import torch
from transformers import AutoModelForCausalLM

from cascade import Cascade, CascadeError
from cascade.core.logits import Logits
from cascade.requests.options import SamplingConfig
from cascade.requests.steering import Steering
from tests.support.tiny import END

PROMPT, LENGTH = [5, 6, 7, 5, 6], 40


@pytest.fixture(scope="module")
def module(tiny):
    return AutoModelForCausalLM.from_pretrained(tiny())


def tokens(llm, **options):
    return llm.generate(PROMPT, **{"max_new_tokens": LENGTH} | options).token_ids


def test_options_change_the_text_as_they_do_in_transformers(engines, module):
    usual = tokens(engines[0])
    for options in (
        {"repetition_penalty": 5.0},
        {"repetition_penalty": 0.2},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2, "repetition_penalty": 0.2},
        {"suppress_tokens": usual[:3]},
        {"bad_words_ids": [usual[2:4], usual[9:10]]},
        {"eos_token_id": usual[5]},
        {"eos_token_id": [usual[2], usual[4]], "min_new_tokens": 9},
    ):
        expected = module.generate(torch.tensor([PROMPT]), max_new_tokens=LENGTH, **options)[0, len(PROMPT) :].tolist()
        assert expected != usual
        assert [tokens(llm, **options) for llm in engines] == [expected] * len(engines), options


def test_openais_penalties_and_bias(engines):
    for llm in engines:
        assert len(set(tokens(llm, presence_penalty=100, min_new_tokens=LENGTH))) == LENGTH
        assert tokens(llm, logit_bias={"9": 100}) == [9] * LENGTH
        assert tokens(llm, logit_bias={9: 350}, frequency_penalty=100).count(9) == 4
        assert tokens(llm, logit_bias={END: 100, 3: float("-inf")}, min_new_tokens=3)[3:] == [END]


def test_a_stop_string_may_be_a_special_token(engines):
    steered = {"eos_token_id": 0, "sequence_bias": {(5, 6, 9): 99, (9, END): 99}}
    for llm in engines:
        output = llm.generate(PROMPT, stop=["*!", "<|endoftext|>"], **steered)
        assert (output.text, output.token_ids, output.finish_reason) == ("*", [9, END], "stop")
        assert len(tokens(llm, stop="end", **steered)) > 2


def test_other_names_mean_the_same(engines):
    llm = engines[0]
    assert llm.generate(PROMPT, max_tokens=3).token_ids == tokens(llm)[:3]
    assert tokens(llm, do_sample=False, temperature=2) == tokens(llm)
    assert tokens(llm, do_sample=True, seed=1) == tokens(llm, temperature=1, seed=1) != tokens(llm)
    assert llm.generate(torch.tensor([PROMPT]), max_new_tokens=LENGTH).token_ids == tokens(llm)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_stopping_criterion_sees_each_token_once_and_ends_the_answer_there(engines, count):
    expected = tokens(engines[0])[:count]
    for llm in engines:
        seen = []

        def enough(ids, scores, seen=seen):
            seen.append(ids[0, -1].item())
            return len(seen) == count

        output = llm.generate(PROMPT, stopping_criteria=enough)
        assert (output.token_ids, seen, output.finish_reason) == (expected, expected, "stop")


def test_max_time_ends_the_answer_at_the_first_token_past_it(tiny, clock):
    def take_a_second(ids, scores):
        clock.now += 1
        return scores

    llm = Cascade.from_config({"target": tiny(), "drafters": ["ngram"]})
    output = llm.generate(PROMPT, max_time=3.5, logits_processor=take_a_second)
    assert (output.token_ids, output.finish_reason) == (tokens(llm)[:4], "length")


def test_a_stateful_processor_sees_what_it_sees_in_plain_decoding(engines):
    def calls(llm):
        seen = []

        def processor(ids, scores):
            seen.append((ids.tolist(), scores.sum().item()))
            scores[0, len(seen)] += 3
            return scores

        return tokens(llm, logits_processor=[processor]), seen

    expected = calls(engines[0])
    assert len(expected[1]) == len(expected[0])
    assert all(calls(llm) == expected for llm in engines[1:])


def test_logprobs_match_a_teacher_forced_pass(engines, module):
    for llm in engines:
        output = llm.generate(PROMPT, max_new_tokens=20, temperature=0.5, top_k=9, seed=1, logprobs=2)
        with torch.no_grad():
            rows = module(torch.tensor([PROMPT + output.token_ids])).logits[0, len(PROMPT) - 1 : -1].log_softmax(-1)
        for entry, token, row in zip(output.logprobs, output.token_ids, rows, strict=True):
            assert (entry.token_id, entry.logprob) == (token, pytest.approx(row[token].item(), abs=1e-4))
            assert [token for token, _ in entry.top] == row.topk(2).indices.tolist()


class Answer(pydantic.BaseModel, extra="forbid"):
    good: bool
    stars: int = pydantic.Field(ge=1, le=5)


@pytest.mark.parametrize("seed", range(3))
def test_a_schema_is_obeyed_whatever_drafts(engines, seed):
    openai = {"type": "json_schema", "json_schema": {"name": "a", "schema": Answer.model_json_schema()}}
    outputs = [llm.generate(PROMPT, json_schema=Answer, temperature=1, seed=seed) for llm in engines]
    outputs.append(engines[0].generate(PROMPT, response_format=openai, temperature=1, seed=seed))
    assert {(output.text, output.finish_reason) for output in outputs} == {(outputs[0].text, "stop")}
    assert Answer(**json.loads(outputs[0].text))


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 3},
        {"presence_penalty": -1, "frequency_penalty": 0.7, "temperature": 0.1, "seed": 1},
        {"no_repeat_ngram_size": 1},
        {"json_schema": Answer},
        {"json_schema": {"type": "array", "items": {"type": "boolean"}, "minItems": 9}, "logit_bias": {83: 9}},
    ],
)
def test_a_perfect_drafter_foresees_the_options(engines, options):
    output = engines[1].generate(PROMPT, max_new_tokens=LENGTH, **options)
    assert output.token_ids == tokens(engines[0], **options) != tokens(engines[0])
    assert output.stats.target_passes <= 2 + len(output.token_ids) // 5 + ("no_repeat_ngram_size" in options)


@pytest.mark.parametrize("seed", range(5))
def test_looking_ahead_in_a_grammar_leaves_no_trace(engines, seed):
    rng, grammars = np.random.default_rng(seed), engines[0].prompter.grammars
    answer = tokens(engines[0], json_schema=Answer, temperature=1, seed=seed)[:-1]
    scout = grammars.start(Answer.model_json_schema(), [END])
    for length in range(len(answer) + 1):
        path = tuple(answer[length : length + rng.integers(6)])
        expected = grammars.start(Answer.model_json_schema(), [END]).allowed([*answer[:length], *path])
        assert not scout.allowed(answer[:length], (*path, 0)).any()
        assert np.array_equal(scout.allowed(answer[:length], path), expected)


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json_schema": {"type": "nonsense"}}, "json_schema"),
        ({"json_schema": nested(5000)}, "may nest 64 deep"),
        ({"json_schema": {"enum": list(range(10**6))}}, "200,000 items"),
        ({"response_format": {"type": "xml"}}, "response_format"),
        ({"logit_bias": {999: 1}}, "logit_bias holds token 999"),
        ({"logit_bias": {1: float("nan")}}, "logit_bias"),
        ({"suppress_tokens": list(range(END + 1))}, "leave no token"),
        ({"logits_processor": lambda ids, scores: None}, "must return a tensor"),
        ({"logits_processor": lambda ids, scores: scores.log()}, "<lambda> returned a score that is not a number"),
        ({"logits_processor": lambda ids, scores: 1 / 0}, "ZeroDivisionError"),
        ({"stopping_criteria": lambda ids, scores: None}, "must return a bool"),
        ({"stopping_criteria": lambda ids, scores: ids}, "must return a bool"),
        ({"max_tokens": 1, "max_new_tokens": 2}, "twice"),
    ],
)
def test_a_bad_option_is_named_and_the_engine_goes_on(engines, options, message):
    with pytest.raises(CascadeError, match=message):
        engines[2].generate(PROMPT, **options)
    assert tokens(engines[2]) == tokens(engines[0])


def test_a_prediction_is_followed_again_after_an_edit(tiny, clock):
    engines = [Cascade.from_config({"target": tiny(), "drafters": drafters}) for drafters in ([], ["ngram"])]
    ascii_only = {"suppress_tokens": list(range(94, END + 1)), "temperature": 3, "seed": 1, "max_new_tokens": 200}
    text = engines[0].generate(PROMPT, **ascii_only).text
    for llm in engines:
        output = llm.generate(PROMPT, prediction=text[:60] + "an edit" + text[70:], **ascii_only)
        assert output.text == text
        assert output.stats.stages[1].name == "prediction"
        assert min(output.origins[:60].count(1), output.origins[-60:].count(1)) > 20


def test_a_predicted_answer_never_makes_the_cache_grow(engines):
    def cache_bytes(count):
        stats = (
            engines[0]
            .generate(PROMPT, min_new_tokens=count, max_new_tokens=400, prediction="x" * 400, logit_bias={END: 99})
            .stats
        )
        return stats.stages[0].memory_bytes

    assert cache_bytes(1) == cache_bytes(399)


def test_the_repetition_penalty_is_foreseen_at_the_targets_scale():
    """distilgpt2's logits lie near -60 where GPT-2 Large's lie near 10, so the same factor would ban a token."""
    steering = Steering(SamplingConfig(repetition_penalty=1.1), [0], [], 3, None)
    row = np.array([10, 8, 5], np.float32)
    assert steering.apply(Logits(row)).top(1)[0] == steering.foresee(Logits(row - 70), 1, ())[0] == [0]


@pytest.mark.parametrize("seed", range(40))
def test_random_options_and_stopping_points_never_differ_from_plain_decoding(engines, seed):
    rng = np.random.default_rng(seed)
    prompt = rng.integers(94, size=rng.integers(1, 20)).tolist()
    menu = {
        "temperature": [0, 0.5, 1.5],
        "top_k": [1, 20],
        "top_p": [0.3, 0.95],
        "min_p": [0.1],
        "repetition_penalty": [0.7, 1.5],
        "presence_penalty": [-1, 2],
        "frequency_penalty": [1],
        "logit_bias": [{END: 4}, {5: 3}],
        "min_new_tokens": [5],
        "logprobs": [0, 3],
        "typical_p": [0.7],
        "sequence_bias": [{(5, 6): 9, (7,): 2}],
        "exponential_decay_length_penalty": [(9, 1.1)],
    }
    options = {key: values[rng.integers(len(values))] for key, values in menu.items() if rng.random() < 0.4}
    options |= {"seed": seed, "max_new_tokens": int(rng.integers(40))}
    free = engines[0].generate(prompt, **options)
    start = int(rng.integers(len(free.text) + 1))
    endings = {"stop": free.text[start : start + 2] or "x"}, {"stop_token_ids": free.token_ids[start : start + 1]}, {}
    options |= endings[rng.integers(3)]
    expected = engines[0].generate(prompt, **options)
    for llm in engines[1:]:
        output = llm.generate(prompt, prediction=free.text if rng.random() < 0.3 else None, **options)
        for part in "text", "token_ids", "finish_reason", "logprobs":
            assert getattr(output, part) == getattr(expected, part)
