import runpy

import numpy as np
import pytest

from cascade import Distribution, DrafterType, check, check_drafter, register_drafter
from cascade.backends.cpu.model import CpuModel
from cascade.core.logits import Logits
from tests.support.toys import Scripted


class Drawing(Scripted):
    """Says that it draws from q. A liar takes q's likeliest token every time."""

    def __init__(self, lies):
        self.lies, self.rng = lies, np.random.default_rng(0)

    def start(self, request):
        self.draws = request.sampling.draws
        return super().start(request)

    def script(self, text, stem):
        q = Distribution.of(np.arange(200), np.arange(200.0, 0, -1))
        stem.add(0 if self.lies else int(self.rng.choice(q.ids, p=q.probabilities)), q=q if self.draws else None)


@pytest.mark.parametrize("lies", [False, True])
@pytest.mark.parametrize("under_a_stage", [False, True])
def test_a_plug_in_that_lies_about_its_q_is_caught(tiny, lies, under_a_stage):
    register_drafter("drawing", DrafterType(lambda *_: Drawing(lies)))
    middle = [{"type": "transformer", "model": tiny(error=0.1), "tree": {"policy": "tree"}}] * under_a_stage
    checkup = check({"target": tiny(), "drafters": [*middle, "drawing"]})
    assert [finding.passed for finding in checkup.findings[:4]] == [True] * 4
    assert checkup.passed == checkup.findings[-1].passed == (not lies)
    assert ("do NOT fit their stated q" in checkup.findings[-1].detail) == lies


def test_a_mismatch_is_reported_with_its_token_and_margin(tiny, monkeypatch):
    score = CpuModel.score

    def skewed(self, segments):
        rows = score(self, segments)
        return rows[:1] + [Logits(np.where(np.arange(len(row)) == 7, 99, row.all())) for row in rows[1:]]

    monkeypatch.setattr(CpuModel, "score", skewed)
    drafter = {"type": "transformer", "model": tiny(), "backend": "torch", "tree": {"policy": "chain"}}
    greedy, seeded = check(
        {"target": {"model": tiny(), "device": "cpu"}, "drafters": [drafter]}, ["Hi"], samples=0
    ).findings[2:]
    for finding in greedy, seeded:
        assert not finding.passed
        assert "first differs at token 3: '(' for" in finding.detail
        assert float(finding.detail.split("margin of ")[1].split()[0]) > 0


def test_the_example_plug_in_conforms_and_drafts(tiny, clock):
    runpy.run_path("examples/repeat_drafter.py")
    checkup = check_drafter("repeat", tiny(), samples=50, repetition_penalty=0.3)
    assert checkup.passed
    assert " 0 of them drafted" not in checkup.findings[0].detail


@pytest.mark.parametrize("guess", [lambda tokens: [-1], lambda tokens: [[1], [10**6]], lambda tokens: 1 / 0])
def test_a_faulty_function_fails_its_check_by_name(tiny, guess):
    register_drafter("faulty", guess)
    checkup = check_drafter("faulty", tiny(), samples=0)
    assert not checkup.passed
    assert "drafter faulty" in checkup.findings[0].detail
