"""Enumerates every outcome of every random decision, through the real stages, and compares with the target."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pytest

from cascade.core.distribution import Sampling
from cascade.core.logits import Logits
from cascade.core.noise import Noise
from cascade.core.stage import Stage, Verifier
from drafters.branching import Drawing
from drafters.transformer import TransformerDraft
from tests.support.toys import ToyModel, copy_of_target, decode, ngram, transformer

PROMPT = [0, 1, 1, 0, 1]
REJECTION = Sampling(temperature=0.8, coupling="rejection")


class World:
    """One way for all the noise to fall. A key stands for one uniform variate, so reusing a key shows up as bias."""

    def __init__(self, script):
        self.script, self.taken, self.others = script, [], []
        self.ranges = defaultdict(lambda: (0.0, 1.0))

    def choose(self, key, edges):
        low, high = self.ranges[key]
        parts = {i: (max(low, a), min(high, b)) for i, (a, b) in enumerate(itertools.pairwise(edges))}
        possible = [i for i, (a, b) in parts.items() if b - a > 1e-13]
        if len(self.taken) < len(self.script):
            choice = self.script[len(self.taken)]
        else:
            choice = possible[0]
            self.others += [[*self.taken, other] for other in possible[1:]]
        self.taken.append(choice)
        self.ranges[key] = parts[choice]
        return choice


@dataclass(frozen=True)
class EnumeratedNoise(Noise):
    world: World = None

    def below(self, probability):
        return self.world.choose(self.key, [0, min(probability, 1), 1]) == 0

    def pick(self, p):
        return int(p.ids[self.world.choose(self.key, [0, *p.probabilities.cumsum()])])


class Target(ToyModel):
    def logits(self, text):
        """The first token has no drafts, so make it certain, and spare the enumeration a factor."""
        row = super().logits(text)
        return row if len(text) > len(PROMPT) else np.where(row == row.max(), row, -np.inf)


def total_variation(make_drafter, vocabulary, length, sampling=REJECTION, mistaken=False):
    target, found, scripts, accepted = Target(vocabulary), defaultdict(float), [[]], defaultdict(int)
    while scripts:
        world = World(scripts.pop())
        stage = Stage(target, make_drafter(lambda seed: ToyModel(vocabulary, 1.0, seed)))
        tokens, meters = decode(stage, PROMPT, length, sampling, EnumeratedNoise(0, world))
        found[tuple(tokens)] += np.prod([high - low for low, high in world.ranges.values()])
        scripts += world.others
        for level, meter in enumerate(meters[1:]):
            accepted[level] += meter.accepted
    assert sum(found.values()) == pytest.approx(1)
    assert mistaken or all(accepted.values()), "some level never had a node accepted, so the test says nothing about it"

    def chance(tokens):
        rows = (target.logits([*PROMPT, *tokens[:i]]) for i in range(length))
        return np.prod([sampling.distribution(Logits(row))[token] for row, token in zip(rows, tokens, strict=True)])

    return sum(abs(found[t] - chance(t)) for t in itertools.product(range(vocabulary), repeat=length)) / 2


def tree_over_ngram(model):
    return transformer(model(1), ngram(policy="tree", branching=[2]), policy="tree", branching=[2, 1])


def siblings(model):
    return transformer(model(1), policy="tree", branching=[2])


def three_drafters(model):
    lower = transformer(model(2), ngram(policy="chain"), policy="chain", depth=2)
    return transformer(model(1), lower, policy="chain", depth=3)


CASCADES = {
    "guesses": (lambda model: ngram(policy="tree", branching=[2, 1]), 3, 4),
    "chain": (lambda model: transformer(model(1), policy="chain", depth=2), 3, 4),
    "siblings": (siblings, 3, 3),
    "threshold": (lambda model: transformer(model(1), ngram(), policy="threshold", threshold=0.5), 3, 4),
    "tree over ngram": (tree_over_ngram, 3, 4),
    "auto over ngram": (lambda model: transformer(model(1), ngram()), 3, 4),
    "tree over tree": (
        lambda model: transformer(
            model(1), transformer(model(2), policy="tree", branching=[2]), policy="tree", branching=[2, 1]
        ),
        3,
        4,
    ),
    "four levels": (three_drafters, 2, 5),
    "four levels, auto": (lambda model: transformer(model(1), transformer(model(2), ngram())), 2, 5),
    "copy, auto": (lambda model: copy_of_target(model(1), transformer(model(2), ngram())), 2, 5),
}


@pytest.fixture(autouse=True)
def _cheap_drafters(clock, monkeypatch):
    """With simulated time, a replay makes the same adaptive decisions."""
    score = ToyModel.score

    def timed(self, segments):
        clock.now += 1 if isinstance(self, Target) else 0.05**self.seed
        return score(self, segments)

    monkeypatch.setattr(ToyModel, "score", timed)
    # Reading the prompt early would expand the first stem, and these texts are too short to spare a level.
    monkeypatch.setattr(TransformerDraft, "read_prompt", lambda *_: None)


@pytest.mark.parametrize("name", CASCADES)
def test_rejection_gives_the_targets_joint_distribution(name):
    assert total_variation(*CASCADES[name]) < 1e-9


@pytest.mark.parametrize("filters", [{"top_k": 2}, {"top_p": 0.8}, {"min_p": 0.2}])
def test_filters_keep_it_exact(filters):
    assert total_variation(tree_over_ngram, 3, 4, replace(REJECTION, **filters)) < 1e-9


def redraw(node, tokens, q):
    shares = [child.share for child in node.children]
    node.children.clear()
    for token, share in zip(tokens, shares, strict=False):
        node.add(int(token), share, q)
        q = q.without(token) if len(q.ids) > 1 else q


def wrong_q(draft, node):
    raw = Sampling(temperature=3).distribution(draft.verifier.cache.logits[node.path])
    redraw(node, [child.token for child in node.children], raw)


def prune_unlikely(draft, node):
    node.children[:] = [child for child in node.children if child.q[child.token] > 0.3]


def top_picks_as_drawn(draft, node):
    q = draft.q(node.path)
    redraw(node, q.ids[np.argsort(-q.probabilities)], q)


def sort_siblings(draft, node):
    q = draft.q(node.path)
    redraw(node, sorted((child.token for child in node.children), key=lambda token: -q[token]), q)


@pytest.mark.parametrize("mistake", [wrong_q, prune_unlikely, top_picks_as_drawn, sort_siblings])
def test_the_enumeration_catches_a_mistake_in_branching(mistake, monkeypatch):
    branch = Drawing.branch

    def mistaken(self, node, token, below):
        branch(self, node, token, below)
        mistake(self, node)
        return node.children

    monkeypatch.setattr(Drawing, "branch", mistaken)
    assert total_variation(siblings, 3, 3, mistaken=True) > 0.005


def test_the_enumeration_catches_dropping_the_middle_stages_last_token(monkeypatch):
    verify = Verifier.verify

    def dropping(self, *arguments):
        return (step for step in verify(self, *arguments) if step[1] or not self.request.level)

    monkeypatch.setattr(Verifier, "verify", dropping)
    assert total_variation(tree_over_ngram, 3, 4, mistaken=True) > 0.005


def test_the_enumeration_catches_a_draft_that_shares_the_residuals_noise(monkeypatch):
    monkeypatch.delattr(Drawing, "noise")
    assert total_variation(lambda model: transformer(model(1), policy="chain"), 4, 3, mistaken=True) > 0.005
