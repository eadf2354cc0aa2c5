import numpy as np
import pytest

from cascade import CascadeError
from cascade.core.decoding import Decoding
from cascade.core.distribution import Distribution, Sampling
from cascade.core.draft import Request
from cascade.core.noise import Noise
from cascade.core.schedule import drive
from cascade.core.stage import Stage
from cascade.policies.policy import FixedShape
from tests.support.toys import Scripted, ToyModel, decode, decode_plainly, ngram, start, transformer

TREES = [
    {},
    {},
    {"policy": "chain", "depth": 3},
    {"policy": "tree", "branching": [3, 2, 1]},
    {"policy": "threshold"},
]


def random_cascade(rng, memory):
    """Zero to three drafters, with vocabularies, contexts and pass sizes of their own."""
    below = ngram(**rng.choice(TREES)) if rng.random() < 0.7 else None
    for seed in range(1, 1 + rng.integers(3)):
        sizes = {"context": int(rng.choice([6, 20, 4096, 4096])), "rows": int(rng.choice([4, 64]))}
        model = ToyModel(
            int(rng.choice([7, 8, 8, 9])), rng.choice([0, 0.3, 3]), seed, memory=memory, sharpness=3, **sizes
        )
        below = transformer(model, below, **rng.choice(TREES))
    return below


@pytest.mark.parametrize("seed", range(150))
def test_any_cascade_gives_plain_decodings_tokens(seed):
    rng = np.random.default_rng(seed)
    memory = int(rng.choice([2, 99]))
    target = ToyModel(8, memory=memory, sharpness=3, context=int(rng.choice([30, 4096])), rows=int(rng.choice([5, 64])))
    stage = Stage(target, random_cascade(rng, memory))
    for _ in range(2):
        sampling = Sampling(rng.choice([0, 1e-6, 0.7, 2]), int(rng.choice([0, 1, 3])), rng.choice([1, 0.8, 1e-9]))
        job = rng.integers(8, size=rng.integers(1, 12)).tolist(), int(rng.integers(40)), sampling, Noise(seed)
        assert decode(stage, *job)[0] == decode_plainly(target, *job)


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(1), Sampling(1, coupling="rejection")])
def test_a_perfect_drafter_stays_perfect(sampling):
    drafter = transformer(ToyModel(8), transformer(ToyModel(8, 1, 2), ngram()), policy="chain", depth=4)
    _, meters = decode(Stage(ToyModel(8), drafter), [1, 2], 1 + 100 * 5, sampling)
    assert (meters[0].passes, meters[1].proposed, meters[1].accepted) == (101, 400, 400)


def test_a_perfect_drafter_that_is_switched_off_and_on_stays_perfect(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(FixedShape, "declines", lambda self, budget: rng.random() < 0.6)
    _, meters = decode(Stage(ToyModel(8), transformer(ToyModel(8, rows=4), policy="chain")), [1, 2], 300)
    assert "backed off" in meters[1].note
    assert meters[1].accepted == meters[1].proposed > 100


def test_nothing_is_drafted_after_an_end_token():
    target = ToyModel(2)
    request = Request([1], Sampling(), Noise(), 2, ends=[0, 1])
    stage = Stage(target, transformer(ToyModel(2), policy="chain"))
    decoding = Decoding(stage, request, 20, Sampling().distribution, lambda *_: False)
    drive([decoding.round()])
    drive([decoding.round()])
    assert target.batches == [[1], [2]]


def test_the_level_below_saves_the_middle_stage_passes():
    def passes(below):
        drafter = transformer(ToyModel(8), below, policy="chain", depth=4)
        return decode(Stage(ToyModel(8), drafter), [1], 51)[1][1].passes

    assert passes(None) == 10 * 4  # reading the prompt also expands the first round's stem
    assert passes(transformer(ToyModel(8), policy="chain", depth=3)) == 1 + 10


@pytest.mark.parametrize("tree", TREES[2:])
def test_under_rejection_a_fixed_shape_repeats_a_seeds_text(tree):
    drafter = transformer(ToyModel(8, 0.5, memory=2), ngram(), **tree)
    stage, sampling = Stage(ToyModel(8, memory=2), drafter), Sampling(1, coupling="rejection")
    texts = [decode(stage, [1, 2], 80, sampling, Noise(seed))[0] for seed in (1, 2, 3, 1)]
    assert texts[0] == texts[3] != texts[1]


def test_requests_share_passes_and_keep_their_own_text():
    target = ToyModel(8, rows=24)
    stage = Stage(target, transformer(ToyModel(8, 0.3), ngram(), policy="chain"))
    prompts = [[i] * (1 + 9 * i) for i in range(5)]
    jobs = [start(stage, prompt, 20) for prompt in prompts]
    while live := [decoding.round() for decoding, _ in jobs if decoding.remaining]:
        drive(live)
    assert [tokens for _, tokens in jobs] == [decode_plainly(target, prompt, 20) for prompt in prompts]
    assert max(map(len, target.batches)) >= 4


def wide_tree(text, stem):
    level = [stem]
    for _ in range(4):
        level = [node.add(token) for node in level for token in range(8)]


FAULTS = {
    "token -1": lambda text, stem: stem.add(-1),
    "token 8": lambda text, stem: stem.add(8),
    "token 1.5": lambda text, stem: stem.add(1.5),
    "cycle": lambda text, stem: stem.add(1).children.append(stem),
    "more than 1024 nodes": wide_tree,
    "chance of nan": lambda text, stem: stem.add(1, float("nan")),
    "same token twice": lambda text, stem: (stem.add(1), stem.add(1)),
    "not a distribution": lambda text, stem: stem.add(1, q=Distribution(np.arange(2), np.array([0.5, np.nan]))),
    "ZeroDivisionError": lambda text, stem: 1 / 0,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_drafter_is_named_and_the_stage_stays_usable(fault):
    target, drafter = ToyModel(8), Scripted(FAULTS[fault])
    stage = Stage(target, drafter)
    with pytest.raises(CascadeError, match=f"drafter scripted .*{fault}"):
        decode(stage, [1], 10, Sampling(1, coupling="rejection"))
    drafter.script = lambda text, stem: stem.add(1)
    assert decode(stage, [1], 10)[0] == decode_plainly(target, [1], 10)


def test_a_drawn_node_is_refused_under_shared_noise():
    drafter = Scripted(lambda text, stem: stem.add(1, q=Distribution(np.arange(2), np.full(2, 0.5))))
    with pytest.raises(CascadeError, match="a drawn node"):
        decode(Stage(ToyModel(8), drafter), [1], 10, Sampling(1))


def test_a_long_second_turn_grows_its_cache_once():
    stage = Stage(ToyModel(8), None)
    first, _ = start(stage, [1, 2], 3)
    while first.remaining:
        drive([first.round()])
    first.close(reusable=True)
    second, _ = start(stage, [1, 2] + [3] * 400, 50)
    cache, capacities = second.verifier.cache, set()
    assert cache.stored
    while second.remaining:
        drive([second.round()])
        capacities.add(cache.storage.capacity)
    assert len(capacities) == 1
