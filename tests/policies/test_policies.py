"""Time here is simulated: a toy pass takes what its cost curve says."""

import numpy as np
import pytest

from cascade.core.costs import PassCosts
from cascade.core.distribution import Sampling
from cascade.core.stage import Stage
from cascade.policies.calibration import Calibration
from tests.support.toys import Scripted, ToyModel, copy_of_target, decode, decode_plainly, ngram, transformer


def timed(clock, seconds, free_rows, error=0.0, seed=1, **options):
    def cost(rows):
        clock.now += seconds * max(1, rows / free_rows)

    return ToyModel(500, error, seed, sharpness=8, cost=cost, **options)


def speed(stage, sampling=Sampling(), requests=3, length=120):  # noqa: B008
    meters = [decode(stage, [first, 1], length, sampling)[1] for first in range(requests)]
    return requests * length / sum(levels[0].seconds for levels in meters), meters[-1]


@pytest.mark.parametrize("free_rows", [3, 20])
@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.7), Sampling(0.7, coupling="rejection")])
def test_the_default_keeps_up_with_the_best_fixed_shape(clock, free_rows, sampling):
    def run(**tree):
        drafter = transformer(timed(clock, 0.04, free_rows, 0.25), **tree)
        return speed(Stage(timed(clock, 1, free_rows), drafter), sampling)[0]

    shapes = [1, 1], [1] * 4, [1] * 7, [2, 2, 1, 1], [3, 2, 1, 1]
    assert run() > 0.95 * max(run(policy="tree", branching=shape) for shape in shapes)


@pytest.mark.parametrize(("seconds", "error"), [(0.05, 100), (0.3, 100), (1.0, 0.1)])
def test_a_useless_or_costly_drafter_backs_off_and_says_so(clock, seconds, error):
    drafter = transformer(timed(clock, seconds, 4, error), ngram())
    rate, meters = speed(Stage(timed(clock, 1, 4), drafter))
    assert rate > 0.95
    assert "off" in meters[1].note


@pytest.mark.parametrize(("copy_seconds", "error", "least"), [(0.25, 1.0, 1.25), (0.25, 0.02, 0.9), (0.6, 0.25, 0.9)])
@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.7, coupling="rejection")])
def test_the_copy_helps_a_weak_drafter_and_otherwise_stands_aside(clock, sampling, copy_seconds, error, least):
    def run(above):
        stage = Stage(timed(clock, 1, 12), above(transformer(timed(clock, 0.02, 4, error))))
        assert decode(stage, [7], 60)[0] == decode_plainly(stage.model, [7], 60)
        return speed(stage, sampling)[0]

    copy = timed(clock, copy_seconds, 5, 0.004, seed=2)
    assert run(lambda below: copy_of_target(copy, below)) > least * run(lambda below: below)


def test_a_copy_that_is_mostly_wrong_backs_off(clock):
    """As it is when the user's logits processor rewrites the target's scores."""
    rate, meters = speed(Stage(timed(clock, 1, 12), copy_of_target(timed(clock, 0.25, 5, 100), ngram())))
    assert rate > 0.93
    assert "backed off" in meters[1].note


def test_drafting_comes_back_within_a_request(clock):
    class Late(ToyModel):
        def logits(self, text):
            self.error = 100 if len(text) < 150 else 0.1
            return super().logits(text)

    model = Late(500, sharpness=8, cost=timed(clock, 0.04, 4).cost)
    _, meters = decode(Stage(timed(clock, 1, 8), transformer(model)), [1], 400)
    assert "backed off" in meters[1].note
    assert meters[0].passes < 150 + 250 / 2


def test_a_long_match_reaches_the_target_without_the_middle_model(clock):
    drafter = transformer(timed(clock, 0.05, 4, 0.1, memory=1), ngram())
    stage = Stage(timed(clock, 1, 20, memory=1), drafter)
    looping, _ = decode(stage, [1], 600)
    _, meters = decode(stage, looping, 600)
    assert meters[0].passes < 600 / 12
    assert meters[1].passes < meters[0].passes


@pytest.mark.parametrize(
    ("tree", "nodes"), [({"policy": "chain", "depth": 3}, 3), ({"policy": "tree", "branching": [3, 2]}, 9)]
)
@pytest.mark.parametrize("coupling", ["shared_noise", "rejection"])
def test_a_fixed_shape_is_the_same_every_round(tree, nodes, coupling):
    target = ToyModel(40)
    decode(Stage(target, transformer(ToyModel(40, 1), ngram(), **tree)), [1], 40, Sampling(1, coupling=coupling))
    assert {rows for (rows,) in target.batches[1:-4]} == {1 + nodes}


def test_the_threshold_follows_what_the_target_accepts():
    def last_chains(error):
        target = ToyModel(40, sharpness=6)
        decode(Stage(target, transformer(ToyModel(40, error, sharpness=6 / (1 + error)), policy="threshold")), [1], 200)
        return np.mean(target.batches[-12:-2]) - 1

    assert last_chains(0) > 6
    assert last_chains(100) < 1.5


def test_costs_are_learned_through_noise_and_outliers():
    rng, costs = np.random.default_rng(0), PassCosts(32)
    truth = np.maximum(1, np.arange(33) / 5)
    for rows in [30, *rng.integers(1, 11, size=400)]:
        costs.record(rows, truth[rows] * (rng.normal(1, 0.03) if rng.random() > 0.05 else 5))
    np.testing.assert_allclose(costs.curve()[1:11], truth[1:11], rtol=0.12)
    assert np.all(np.diff(costs.curve()) >= 0)


def test_setting_up_a_drafter_is_not_taken_for_the_cost_of_the_prompts_rows(clock):
    class SlowToStart(Scripted):
        def read_prompt(self, budget, pass_seconds):
            clock.now += 5

    stage = Stage(timed(clock, 1, 20), SlowToStart(lambda text, stem: None))
    decode(stage, [1, 2, 3, 4], 3)
    assert stage.costs.curve()[4] <= 1.01


def test_calibration_finds_the_true_chances():
    rng, calibration = np.random.default_rng(0), Calibration([3.0, 0.0])
    for _ in range(2000):
        examples = [((1, x), rng.random() < 1 / (1 + np.exp(1 - 2 * x))) for x in rng.normal(size=6)]
        calibration.learn(examples, 1)
    assert calibration.weights == pytest.approx([-1, 2], abs=0.3)
