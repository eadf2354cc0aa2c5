"""Turns tokens into text as they come, holding back only what may yet change."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

CONTEXT = 4  # tokens decoded before the new ones: enough for one character's bytes, and for SentencePiece's spaces
INCOMPLETE = "\ufffd"


class TextStream:
    """The text of an answer, up to its first stop string."""

    def __init__(self, tokenizer: Any, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self._window = list(prompt[-CONTEXT:])
        self._read = len(self._decode())  # characters of the window's text that are already accounted for
        self._held = ""
        self.stopped = False

    def push(self, token: int) -> None:
        self._window.append(token)
        text = self._decode()
        self._append(text.rstrip(INCOMPLETE))
        if self._stops and not self._decode(-1) and self._tokenizer.decode([token]) in self._stops:
            self.stopped = True  # a special token, which the text leaves out
        if len(self._window) > 4 * CONTEXT and not text.endswith(INCOMPLETE):
            # A window that began inside a character, or held only special tokens, would misread what follows.
            tail = self._decode(-CONTEXT)
            if tail and not tail.startswith(INCOMPLETE):
                self._window, self._read = self._window[-CONTEXT:], len(tail)

    def take(self, final: bool) -> str:
        """The text since the last call, less any ending that could begin a stop string."""
        if final and not self.stopped:
            self._append(self._decode())
        ready = len(self._held)
        if not final:
            starts = range(max(ready - max(map(len, self._stops), default=0), 0), ready)
            ready = next((i for i in starts if any(stop.startswith(self._held[i:]) for stop in self._stops)), ready)
        text, self._held = self._held[:ready], self._held[ready:]
        return text

    def _append(self, text: str) -> None:
        self._held += text[self._read :]
        self._read = max(self._read, len(text))
        if found := [index for stop in self._stops if (index := self._held.find(stop)) >= 0]:
            self._held, self.stopped = self._held[: min(found)], True

    def _decode(self, first: int = 0) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(self._window[first:], **options))


def spans(tokenizer: Any, text: str, tokens: Sequence[int], origins: Sequence[int]) -> list[tuple[str, int]]:
    """Cut a chunk's text by token, each piece with its origin. Text held back earlier goes to the first token."""
    stream, lengths = TextStream(tokenizer, tokens[:1], ()), [len(text)]
    for token in tokens[1:]:
        stream.push(token)
        lengths.append(len(stream.take(final=False)))
    lengths[0] = max(len(text) - sum(lengths[1:]), 0)
    ends = list(accumulate(lengths))
    pieces = (text[start:end] for start, end in pairwise([0, *ends]))
    return [(piece, origin) for piece, origin in zip(pieces, origins or [0], strict=True) if piece]
