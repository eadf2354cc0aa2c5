from collections import defaultdict

import numpy as np
import pytest

from cascade import Cascade
from cascade.core.crowd import Referee
from drafters.ngram import NgramDraft
from tests.support.fitted import SAVERS


def rate(referee, gain, rounds, rng):
    """Over plain batching's. A drafted round of four requests takes half as long again as a plain one."""
    totals = np.zeros(2)
    for _ in range(rounds):
        tokens, seconds = (4, 1.0) if referee.plain else (4 + rng.poisson(6 * gain - 4), 1.5)
        referee.record(tokens, seconds := seconds * rng.normal(1, 0.05))
        totals += tokens, seconds
    return totals[0] / totals[1] / 4


@pytest.mark.parametrize("gain", [0.7, 0.85, 1.0, 1.4, 2.5])
def test_a_batch_keeps_near_the_faster_way(gain):
    assert rate(Referee(), gain, 1000, np.random.default_rng(0)) > 0.96 * max(gain, 1)


def test_drafting_comes_back_when_it_would_win():
    referee, rng = Referee(), np.random.default_rng(0)
    rate(referee, 0.7, 500, rng)
    assert rate(referee, 2, 1000, rng) > 1.7


def test_a_plain_round_rests_adaptive_drafters_and_leaves_fixed_ones(tiny, monkeypatch):
    monkeypatch.setattr(Referee, "plain", True)
    monkeypatch.setattr(Referee, "record", lambda *_: None)
    for tree, drafts in ({}, False), ({"policy": "chain"}, True):
        drafters = [{"type": "transformer", "model": tiny(), "tree": tree}, {"type": "ngram", "tree": tree}]
        llm = Cascade.from_config({"target": tiny(), "drafters": drafters})
        outputs = llm.generate_batch(["abab", "abab"], max_new_tokens=20, min_new_tokens=20)
        assert any(stage.proposed for stage in outputs[0].stats.stages) == drafts


@pytest.mark.parametrize("kind", ["transformer", *SAVERS])
def test_drafters_catch_up_after_resting(tiny, tmp_path, monkeypatch, kind):
    rounds = []
    monkeypatch.setattr(Referee, "plain", property(lambda _: len(rounds) % 12 > 3))
    monkeypatch.setattr(Referee, "record", lambda *_: rounds.append(1))
    model = SAVERS[kind](tmp_path, tiny()) if kind in SAVERS else tiny()
    llm = Cascade.from_config({"target": tiny(), "drafters": [{"type": kind, "model": model}, "ngram"]})
    heard, commit = defaultdict(list), NgramDraft.commit
    monkeypatch.setattr(NgramDraft, "commit", lambda self, *told: heard[self].append(told[0]) or commit(self, *told))
    options = {"max_new_tokens": 120, "min_new_tokens": 120}
    ours = [output.token_ids for output in llm.generate_batch(["ab", "cd"], **options)]
    assert ours == [Cascade.from_config({"target": tiny()}).generate(p, **options).token_ids for p in ("ab", "cd")]
    for answer, commits in zip(ours, heard.values(), strict=True):
        told = [token for tokens in commits for token in tokens]
        assert told == answer[: len(told)]
        assert len(told) > 110
        assert 7 in map(len, commits)
