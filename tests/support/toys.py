"""Models small enough to enumerate, run through the real stages."""

import zlib
from functools import cache

import numpy as np

from cascade.core.decoding import Decoding
from cascade.core.distribution import Sampling
from cascade.core.draft import Draft, Drafter, Request
from cascade.core.logits import Logits
from cascade.core.model import ModelInfo
from cascade.core.noise import Noise
from cascade.core.schedule import drive
from cascade.core.stage import CopyStage, Stage
from cascade.policies.options import TreeOptions
from drafters.int8_copy import CopyDrafter
from drafters.ngram import NgramDrafter, NgramOptions
from drafters.transformer import TransformerDrafter

GREEDY = Sampling()


class Clock:
    """Simulated time, which only toy models' passes advance."""

    now = 0.0

    def __call__(self):
        self.now += 1e-7
        return self.now


class ToyStorage(list):
    nbytes = 0
    capacity = property(len)

    def reserve(self, slots):
        self.extend([None] * (slots - len(self)))

    def move(self, sources, first):
        self[first : first + len(sources)] = [self[source] for source in sources]


@cache
def random_row(seed, text, size):
    return np.random.default_rng([seed, zlib.crc32(repr(text).encode())]).normal(size=size).astype(np.float32)


class ToyModel:
    """Logits are a hash of the text that the masks and the storage let a row see, so any slip there changes them.

    Models agree but for `error`, the size of each one's own noise.
    """

    def __init__(self, vocabulary, error=0.0, seed=1, *, memory=99, sharpness=1.0, context=4096, rows=64, cost=None):
        self.info = ModelInfo(f"toy{seed}", "toy", "float32", vocabulary, context, 1, rows)
        self.error, self.seed, self.memory, self.sharpness, self.cost = error, seed, memory, sharpness, cost
        self.batches = []

    def logits(self, text):
        text, size = tuple(text[-self.memory :]), self.info.vocabulary
        return self.sharpness * (random_row(0, text, size) + self.error * random_row(self.seed, text, size))

    def allocate(self):
        return ToyStorage()

    def score(self, segments):
        self.batches.append([len(segment.tokens) for segment in segments])
        assert sum(self.batches[-1]) <= self.info.max_rows
        if self.cost:
            self.cost(sum(self.batches[-1]))
        return [row for segment in segments for row in self._score(segment)]

    def _score(self, segment):
        count, storage = len(segment.tokens), segment.storage
        assert segment.slots <= len(storage)
        storage[segment.slots - count : segment.slots] = zip(segment.tokens, segment.positions[-count:], strict=True)
        for visible in segment.visible[count - segment.outputs :]:
            seen = storage[: segment.shared] + [storage[segment.shared + i] for i in np.flatnonzero(visible)]
            assert [position for _, position in seen] == list(range(len(seen)))
            assert len(seen) <= self.info.context
            yield Logits(self.logits([token for token, _ in seen]))


def ngram(**tree):
    return NgramDrafter(NgramOptions(tree=TreeOptions(**tree)))


def transformer(model, below=None, **tree):
    return TransformerDrafter(model.info.name, Stage(model, below), TreeOptions(**tree))


def copy_of_target(model, below=None, **tree):
    return CopyDrafter(CopyStage(model, below), TreeOptions(**tree))


class Scripted(Drafter, Draft):
    """Calls `script(text so far, stem)` to grow each stem."""

    name = "scripted"

    def __init__(self, script):
        self.script = script

    def start(self, request):
        self.text = list(request.prompt)
        return self

    def propose(self, stems, budget):
        for stem in stems:
            self.script([*self.text, *stem.path], stem)

    def commit(self, tokens, scored):
        self.text += tokens


def start(stage, prompt, limit, sampling=GREEDY, noise=None):
    tokens = []
    request = Request(prompt, sampling, noise or Noise(1), stage.model.info.vocabulary)
    return Decoding(stage, request, limit, sampling.distribution, lambda token, _: tokens.append(token)), tokens


def decode(stage, prompt, limit, sampling=GREEDY, noise=None):
    """The new tokens, and each level's meter."""
    decoding, tokens = start(stage, prompt, limit, sampling, noise)
    while decoding.remaining:
        drive([decoding.round()])
    return tokens, decoding.request.meters


def decode_plainly(model, prompt, limit, sampling=GREEDY, noise=None):
    """A reference that shares no stage, cache or tree with the code under test."""
    text, request = list(prompt), Request(prompt, sampling, noise or Noise(1), 0)
    while len(text) < min(len(prompt) + limit, model.info.context):
        text.append(request.noise(len(text)).pick(sampling.distribution(Logits(model.logits(text)))))
    return text[len(prompt) :]
