"""Hidden states, for drafters that read them. They lie by slot beside the keys and values, and share their fate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from cascade.core.cache import Cache
from cascade.core.logits import Logits
from cascade.core.model import Model, Segment, Storage


class Tappable(Model, Protocol):
    def tapped(self, taps: tuple[int, ...]) -> Model:
        """The same weights, in a model that fills each segment's `states` with these layers' outputs, end to end."""


class StateStorage:
    def __init__(self, inner: Storage, like: Tensor) -> None:
        self.inner, self.states = inner, like

    @property
    def capacity(self) -> int:
        return self.inner.capacity

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes + self.states.nbytes

    def reserve(self, slots: int) -> None:
        self.inner.reserve(slots)
        if slots > len(old := self.states):
            self.states = old.new_empty(max(slots, len(old) + len(old) // 4), old.shape[1])
            self.states[: len(old)] = old

    def move(self, sources: Sequence[int], first: int) -> None:
        self.inner.move(sources, first)
        for sink, source in enumerate(sources, first):
            self.states[sink] = self.states[source]


class TappedModel:
    def __init__(self, model: Model, taps: tuple[int, ...], width: int) -> None:
        self._model, self.info = cast(Tappable, model).tapped(taps), model.info
        self._like = torch.empty(0, len(taps) * width, dtype=torch.float32, device=model.info.device)

    def allocate(self) -> StateStorage:
        return StateStorage(self._model.allocate(), self._like)

    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        return self._model.score([_unwrapped(segment) for segment in segments])


def _unwrapped(segment: Segment) -> Segment:
    storage = cast(StateStorage, segment.storage)
    states = storage.states[segment.slots - len(segment.tokens) : segment.slots]
    return replace(segment, storage=storage.inner, states=states)


def states_of(cache: Cache | None) -> Tensor:
    """[tokens, taps * width], for the text that a tapped model has read. The view is good until its next pass."""
    assert cache is not None
    return cast(StateStorage, cache.storage).states[: cache.stored]


def spans(segments: Sequence[Segment]) -> Iterator[tuple[Segment, slice]]:
    """Each segment, with its rows in the pass."""
    first = 0
    for segment in segments:
        yield segment, slice(first, first := first + len(segment.tokens))


def columns(buffers: Sequence[Any]) -> Iterator[tuple[Any, slice]]:
    """Each buffer, with the columns that it has when all are laid end to end."""
    first = 0
    for buffer in buffers:
        yield buffer, slice(first, first := first + buffer.shape[1])
