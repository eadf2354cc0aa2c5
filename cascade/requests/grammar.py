"""JSON-schema output, through llguidance."""

import json
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from cascade.core.logits import Scores
from cascade.errors import CascadeError

# Left free, small models pad JSON with white space until their tokens run out.
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    """One tokenizer's. Its token trie is built on first use."""

    def __init__(self, tokenizer: Any, vocabulary: int) -> None:
        self._trie = cache(lambda end: from_tokenizer(tokenizer, max(vocabulary, len(tokenizer)), end))

    def start(self, schema: Any, ends: Collection[int]) -> "Grammar":
        if not ends:
            raise CascadeError("json_schema needs an end-of-text token")
        try:
            grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema), defaults=SPACING)  # type: ignore[arg-type]
            return Grammar(self._trie(min(ends)), grammar, ends)
        except (TypeError, ValueError) as error:
            raise CascadeError(f"json_schema: {error}") from error


class Grammar:
    def __init__(self, trie: LLTokenizer, grammar: str, ends: Collection[int]) -> None:
        self._matcher, self._ends, self._read = LLMatcher(trie, grammar, log_level=0), list(ends), 0
        self._require_no_error()

    def __call__(self, row: Scores, answer: Sequence[int]) -> None:
        self._matcher.consume_tokens(list(answer[self._read :]))
        self._read = len(answer)
        allowed = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        self._require_no_error()
        allowed[self._ends] = self._matcher.is_accepting()
        row[allowed[: len(row)] == 0] = -np.inf

    def _require_no_error(self) -> None:
        if self._matcher.is_error():
            raise CascadeError(f"json_schema: {self._matcher.get_error().splitlines()[0]}")
