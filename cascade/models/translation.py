"""Lets a model draft for a target with another tokenizer, by making it take and give the target's ids.

Going in, a target token becomes the drafter's tokens for the same text. Coming out, only tokens that both vocabularies
have can be proposed. The stages above see an ordinary model, so exactness is untouched.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from cascade.core.cache import Cache
from cascade.core.logits import Logits
from cascade.core.model import Model, Segment
from cascade.core.tree import Path

ANCHOR = "a"  # decoded before each token, so that SentencePiece keeps a leading space
ABSENT = -1e4  # the logit of a token that the drafter lacks


def same_ids(ours: Any, theirs: Any) -> bool:
    """Whether every id that both tokenizers have means the same token."""
    names = {index: token for token, index in theirs.get_vocab().items()}
    return all(names.get(index, token) == token for token, index in ours.get_vocab().items())


def _texts(tokenizer: Any) -> list[str]:
    """Each id's text; or for part of a character, the token's name, marked so that it cannot be mistaken for text."""
    anchor, ids = tokenizer.encode(ANCHOR, add_special_tokens=False), range(max(tokenizer.get_vocab().values()) + 1)
    texts = tokenizer.batch_decode([[*anchor, index] for index in ids], clean_up_tokenization_spaces=False)
    names, start = tokenizer.convert_ids_to_tokens(list(ids)), len(tokenizer.decode(anchor))
    return [f"\ufffd{name}" if "\ufffd" in text else text[start:] for text, name in zip(texts, names, strict=True)]


class TranslatedStorage:
    def __init__(self, model: Model) -> None:
        self.tokens: list[int] = []  # the target's, by slot
        self.cache, self.committed = Cache(model, []), 0  # in the drafter's tokens; and how many slots that covers

    @property
    def capacity(self) -> int:
        return len(self.tokens)

    @property
    def nbytes(self) -> int:
        return self.cache.storage.nbytes

    def reserve(self, slots: int) -> None:
        self.tokens += [0] * (slots - len(self.tokens))

    def move(self, sources: Sequence[int], first: int) -> None:
        self.tokens[first : first + len(sources)] = [self.tokens[source] for source in sources]


class TranslatedModel:
    def __init__(self, model: Model, ours: Any, theirs: Any) -> None:
        self._model, self._tokenizer, self._texts = model, ours, _texts(theirs)
        known = {text: index for index, text in reversed(list(enumerate(_texts(ours)[: model.info.vocabulary])))}
        self._same = np.array([known.get(text, -1) for text in self._texts])
        if theirs.eos_token_id is not None and ours.eos_token_id is not None:
            self._same[theirs.eos_token_id] = ours.eos_token_id
        self._absent = np.flatnonzero(self._same < 0)
        self._spellings: dict[int, Path] = {}
        self.info = replace(model.info, vocabulary=len(self._texts), backend=f"{model.info.backend}, translated")

    def allocate(self) -> TranslatedStorage:
        return TranslatedStorage(self._model)

    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        return [row for segment in segments for row in self._score(segment, cast(TranslatedStorage, segment.storage))]

    def _score(self, segment: Segment, storage: TranslatedStorage) -> list[Logits]:
        rows, tokens = len(segment.tokens), storage.tokens
        tokens[segment.slots - rows : segment.slots] = segment.tokens
        settled = segment.shared + rows - segment.outputs  # rows that need no logits are committed text
        if storage.committed > segment.shared:  # a new request has taken over the storage, and shares less of its text
            storage.cache, storage.committed = Cache(self._model, []), 0
        cache = storage.cache
        cache.commit(self._spell(tokens[storage.committed : settled]))
        storage.committed = settled
        visible = (np.flatnonzero(row) + segment.shared for row in segment.visible[rows - segment.outputs :])
        paths = [self._spell([tokens[slot] for slot in slots if slot >= settled]) for slots in visible]
        room = self._model.info.context - len(cache.text)
        if room > 0:
            cache.score([path for path in paths if len(path) <= room])
        return [self._translate(cache.logits.get(path)) for path in paths]

    def _spell(self, tokens: Sequence[int]) -> Path:
        for token in set(tokens) - self._spellings.keys():
            text = self._texts[token] if not self._texts[token].startswith("\ufffd") else "\ufffd"
            same = int(self._same[token])
            own = [same] if same >= 0 else self._tokenizer.encode(text, add_special_tokens=False)
            self._spellings[token] = tuple(own or [0])
        return tuple(piece for token in tokens for piece in self._spellings[token])

    def _translate(self, logits: Logits | None) -> Logits:
        """Past the drafter's own context, there is no opinion."""
        if logits is None:
            return Logits(np.linspace(0, -1, len(self._same), dtype=np.float32))
        row = logits.all()[self._same]
        row[self._absent] = ABSENT
        return Logits(row)
