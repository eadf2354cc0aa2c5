import re
import sys

import numpy as np
import pytest

from cascade import Cascade, CascadeError, assembly, check
from tests.support.tiny import END

COPY = {"type": "int8_copy"}


def names(llm):
    return [stage.name for stage in llm.generate("Hi", max_new_tokens=2).stats.stages[1:]]


@pytest.fixture
def large(monkeypatch):
    """Tiny models count as large."""
    monkeypatch.setattr(assembly, "COPY_FROM_BYTES", 0)


@pytest.mark.parametrize(
    ("variant", "dtype", "tree"),
    [("gpt2", "float32", "threshold"), ("mistral", "bfloat16", "tree"), ("qwen3", "float16", "chain")],
)
def test_working_in_the_targets_cache_leaves_its_logits_alone(tiny, variant, dtype, tree):
    target, below = {"model": tiny(variant), "dtype": dtype}, {"type": "transformer", "model": tiny(variant, error=0.1)}
    drafters = [COPY | {"tree": {"policy": tree}}, below, "ngram"]
    ours, plain = (Cascade.from_config({"target": target, "drafters": given}) for given in (drafters, []))
    rng, accepted = np.random.default_rng(0), 0
    prompts = [rng.integers(94, size=length).tolist() for length in (1, 7, 30, 250)]
    for turn in range(3):  # each carries on the last, so it starts from the cache that the copy has worked in
        options = {"max_new_tokens": 25, "logprobs": 1, "temperature": turn / 2, "seed": turn, "suppress_tokens": [END]}
        outputs = (
            ours.generate_batch(prompts, **options) if turn % 2 else [ours.generate(p, **options) for p in prompts]
        )
        assert [output.logprobs for output in outputs] == [o.logprobs for o in plain.generate_batch(prompts, **options)]
        prompts = [[*prompt, *output.token_ids, 5] for prompt, output in zip(prompts, outputs, strict=True)][::-1]
        accepted += sum(output.stats.stages[1].accepted for output in outputs)
    assert accepted > 50


def test_it_takes_over_where_a_prediction_fails(tiny):
    drafters, options = [COPY | {"tree": {"policy": "chain"}}], {"suppress_tokens": list(range(94, END + 1))}
    ours, plain = (Cascade.from_config({"target": tiny(), "drafters": given}) for given in (drafters, []))
    text = plain.generate("Hello", max_new_tokens=90, **options).text
    output = ours.generate("Hello", max_new_tokens=90, prediction=text[:30], **options)
    assert output.text == text
    assert output.origins[30:].count(2) > 30


def test_it_reads_no_prompt_and_holds_no_cache(tiny):
    llm = Cascade.from_config({"target": tiny(), "drafters": [COPY | {"tree": {"policy": "chain"}}]})
    stats = llm.generate("x" * 200, max_new_tokens=40, suppress_tokens=[END]).stats
    assert stats.tokens_per_pass > 3
    assert (stats.stages[1].dtype, stats.stages[1].memory_bytes) == (
        "int8",
        llm.target.below.stage.model.info.held_bytes,
    )
    assert stats.stages[1].rows < 60


def test_it_is_added_for_a_large_float32_target(tiny, large):
    llm = Cascade.from_config({"target": tiny(), "drafters": ["ngram"]})
    assert names(llm) == names(Cascade.from_config(llm.config)) == ["int8_copy", "ngram"]
    findings = check({"target": tiny(), "drafters": ["ngram"]}, ["Hello"], samples=20).findings
    assert all(finding.passed for finding in findings)
    assert "int8_copy" in findings[-2].name


@pytest.mark.parametrize(
    ("target", "config"),
    [
        ({}, {"auto_copy": False}),
        ({}, {"drafters": []}),
        ({}, {"drafters": [{"type": "ngram", "tree": {"policy": "chain"}}]}),
        ({"dtype": "bfloat16"}, {}),
        ({"backend": "torch"}, {}),
    ],
)
def test_it_is_not_added_elsewhere(tiny, large, target, config):
    llm = Cascade.from_config({"target": {"model": tiny(), **target}, "drafters": ["ngram"], **config})
    assert "int8_copy" not in names(llm)


def test_it_is_not_added_for_a_small_target(tiny):
    assert names(Cascade.from_config({"target": tiny(), "drafters": ["ngram"]})) == ["ngram"]


def test_check_counts_no_cache_for_it(tiny, monkeypatch):
    monkeypatch.setattr(sys.modules[check.__module__], "USUAL_CONTEXT", 1 << 30)

    def sizes(drafters):
        found = check({"target": tiny(), "drafters": drafters}, ["Hello"], samples=0, max_new_tokens=1).findings
        return re.findall(r"[\d.]+ GB", next(finding.detail for finding in found if finding.name == "memory"))

    assert sizes([COPY])[1] == sizes([])[1]


@pytest.mark.parametrize(
    ("target", "drafters", "message"),
    [
        ({}, [COPY, COPY], "int8_copy reads the target's cache, so it must be first"),
        ({"dtype": "int8"}, [COPY], "needs a float target on backend numba.* is int8 on numba"),
        ({"backend": "torch"}, [COPY], "is float32 on torch"),
    ],
)
def test_where_it_cannot_work_it_says_why(tiny, target, drafters, message):
    with pytest.raises(CascadeError, match=message):
        Cascade.from_config({"target": {"model": tiny(), **target}, "drafters": drafters})
