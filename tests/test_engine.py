import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from cascade import Cascade, CascadeError, DrafterType, register_drafter
from tests.support.tiny import END
from tests.support.toys import Scripted

SAMPLED = {"temperature": 1.0, "seed": 3}


@pytest.fixture(scope="module")
def plain(tiny):
    return Cascade.from_config({"target": tiny()})


@pytest.fixture(scope="module")
def staged(tiny):
    middle = {"type": "transformer", "model": tiny(error=0.05), "tree": {"policy": "tree", "branching": [2, 2, 1, 1]}}
    return Cascade.from_config({"target": tiny(), "drafters": [middle, "ngram"]})


def right_for(tiny, prompt, answer, count):
    """A cascade whose drafter knows the next `count` tokens of the answer, and then goes wrong."""

    def script(text, stem):
        for token in answer[len(text) - len(prompt) :][:count]:
            stem = stem.add(token)
        stem.add(0)

    register_drafter("scripted", DrafterType(lambda options, below, workshop: Scripted(script)))
    return Cascade.from_config({"target": tiny(), "drafters": ["scripted"]})


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_greedy_text_is_transformers_own(tiny, backend):
    drafters = [{"type": "transformer", "model": tiny(error=0.05), "backend": backend}, "ngram"]
    llm = Cascade.from_config({"target": {"model": tiny(), "backend": backend}, "drafters": drafters})
    ids = llm.tokenizer.encode("Hello")
    expected = AutoModelForCausalLM.from_pretrained(tiny()).generate(torch.tensor([ids]), max_new_tokens=40)[0, 5:]
    output = llm.generate("Hello", max_new_tokens=40)
    assert output.token_ids == expected.tolist()
    assert output.text == llm.tokenizer.decode(expected, skip_special_tokens=True)
    assert [stage.backend for stage in output.stats.stages] == [backend, backend, None]


def test_statistics_count_the_prompt_as_one_pass(plain, staged):
    stats = plain.generate("x" * 300, max_new_tokens=9).stats
    assert (stats.prompt_tokens, stats.target_passes, stats.tokens_per_pass) == (300, 9, 1)
    output = staged.generate("Hello", max_new_tokens=40)
    assert output.stats.tokens_per_pass == 40 / output.stats.target_passes > 1.5
    assert sum(origin > 0 for origin in output.origins) == output.stats.stages[1].accepted
    assert sum(stage.seconds for stage in output.stats.stages) == pytest.approx(output.stats.seconds)


def test_the_first_chunk_is_the_prompts_own_token(staged):
    chunks = list(staged.stream("Hello", max_new_tokens=30, **SAMPLED))
    assert len(chunks[0].token_ids) == 1
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert "".join(chunk.text for chunk in chunks) == staged.generate("Hello", max_new_tokens=30, **SAMPLED).text


@pytest.mark.parametrize("count", [0, 1, 3, 20])
def test_every_way_of_ending_holds_at_every_offset(tiny, plain, count):
    prompt, options = [1, 2, 3], {"max_new_tokens": 14, **SAMPLED}
    answer = plain.generate(prompt, **options).token_ids
    llm = right_for(tiny, prompt, answer, count)
    for length in range(len(answer) + 1):
        output = llm.generate(prompt, **options | {"max_new_tokens": length})
        assert (output.token_ids, output.finish_reason) == (answer[:length], "length")
    for end in answer:
        llm.prompter.end_ids = {END, end}
        output, kept = llm.generate(prompt, **options), answer[: answer.index(end) + 1]
        assert (output.token_ids, output.finish_reason) == (kept, "stop")
        assert output.text == llm.tokenizer.decode(kept[:-1])


def test_stop_strings_end_text_and_ids_together(plain, staged):
    options = {"max_new_tokens": 60, **SAMPLED}
    text = plain.generate("Hello", **options).text
    stops = [stop for i in range(len(text) - 2) for stop in (text[i], text[i : i + 2]) if "\ufffd" not in stop]
    assert len(stops) > 20
    for stop in stops:
        ours, theirs = (llm.generate("Hello", stop=stop, **options) for llm in (staged, plain))
        assert (ours.text, ours.finish_reason, ours.token_ids) == (text[: text.index(stop)], "stop", theirs.token_ids)
        assert stop not in staged.tokenizer.decode(ours.token_ids[:-1])


def test_the_context_is_filled_and_never_passed(tiny):
    short = {"type": "transformer", "model": tiny("gpt2", n_positions=20), "tree": {"policy": "chain"}}
    target = tiny("gpt2", n_positions=32)
    llm, alone = (Cascade.from_config({"target": target, "drafters": d}) for d in ([short, "ngram"], []))
    for length in 3, 20, 25, 31, 32:
        output = llm.generate([7] * length)
        assert (len(output.token_ids), output.finish_reason) == (32 - length, "length")
        assert output.token_ids == alone.generate([7] * length).token_ids
    with pytest.raises(CascadeError, match=r"33 tokens.* 32"):
        llm.generate([7] * 33)


@pytest.mark.parametrize(("target", "drafter"), [(257, 320), (320, 257)])
def test_padded_heads_work_in_both_orders(tiny, target, drafter):
    drafters = [{"type": "transformer", "model": tiny(vocab_size=drafter), "tree": {"policy": "tree"}}, "ngram"]
    llm, alone = (Cascade.from_config({"target": tiny(vocab_size=target), "drafters": d}) for d in (drafters, []))
    tokens = llm.generate("Hi", max_new_tokens=60, **SAMPLED).token_ids
    assert tokens == alone.generate("Hi", max_new_tokens=60, **SAMPLED).token_ids
    assert (max(tokens) > END) == (target > drafter)


def test_seeds(staged):
    def tokens(**options):
        return staged.generate("Hello", temperature=1, max_new_tokens=20, **options).token_ids

    state = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert tokens(seed=1) == tokens(seed=1) != tokens(seed=2)
    assert tokens() != tokens()
    assert torch.equal(state[0], torch.get_rng_state())
    assert np.array_equal(state[1], np.random.get_state()[1])


def test_no_state_crosses_requests(plain, staged):
    prompts, options = ["a" * 200, "b", "Hello", "c" * 40], {"max_new_tokens": 25, **SAMPLED}
    expected = [plain.generate(prompt, **options).token_ids for prompt in prompts]
    next(staged.stream("abandoned"))
    streams, interleaved = [staged.stream(prompt, **options) for prompt in prompts], [[] for _ in prompts]
    for _ in range(25):
        for tokens, stream in zip(interleaved, streams, strict=True):
            tokens += chunk.token_ids if (chunk := next(stream, None)) else []
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda prompt: staged.generate(prompt, **options).token_ids, prompts))
    assert interleaved == threaded == expected
    assert [output.token_ids for output in staged.generate_batch(prompts * 5, **options)] == expected * 5


def test_chat_applies_the_template(plain):
    reply = plain.chat([{"role": "user", "content": "Hi"}], max_new_tokens=8)
    assert reply.token_ids == plain.generate("user: Hi\nassistant: ", max_new_tokens=8).token_ids


def test_a_call_overrides_the_config(tiny, plain):
    llm = Cascade.from_config({"target": tiny(), "sampling": {"max_new_tokens": 7, **SAMPLED}})
    assert llm.generate("Hi").token_ids == plain.generate("Hi", max_new_tokens=7, **SAMPLED).token_ids
    assert llm.generate("Hi", temperature=0).token_ids == plain.generate("Hi", max_new_tokens=7).token_ids


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "empty"),
        ([1, 999], {}, "token 999"),
        ([1.5], {}, "list of token ids"),
        (None, {}, "list of token ids"),
        (io.StringIO("x"), {}, "list of token ids"),
        ("\ud800", {}, "not valid Unicode"),
        pytest.param("x" * 10**7, {}, "too many", id="huge"),
        ("x", {"temprature": 1}, "did you mean 'temperature'"),
        ("x", {"temperature": -1}, "temperature: should be greater than or equal to 0"),
        ("x", {"temperature": float("nan")}, "temperature"),
        ("x", {"top_p": 1.5}, "top_p"),
        ("x", {"stop": [""]}, r"stop\[0\]"),
    ],
)
def test_a_bad_call_fails_at_once_with_its_cause(plain, prompt, options, message):
    with pytest.raises(CascadeError, match=message):
        plain.stream(prompt, **options)


@pytest.mark.parametrize("messages", [[], "Hi", [{"role": "user"}], ["Hi"]])
def test_bad_messages_are_refused(plain, messages):
    with pytest.raises(CascadeError, match="messages"):
        plain.chat(messages)
