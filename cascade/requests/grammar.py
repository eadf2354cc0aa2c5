"""JSON-schema output, through llguidance."""

import json
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from numpy.typing import NDArray

from cascade.core.tree import Path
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
            return Grammar(LLMatcher(self._trie(min(ends)), grammar, log_level=0), ends)
        except (TypeError, ValueError) as error:
            raise CascadeError(f"json_schema: {error}") from error


class Grammar:
    def __init__(self, matcher: LLMatcher, ends: Collection[int]) -> None:
        self._matcher, self._ends, self._read = matcher, list(ends), 0
        self._require_no_error()

    def twin(self) -> "Grammar":
        """Another with a state of its own. Call it before the answer begins."""
        return Grammar(self._matcher.deep_copy(), self._ends)

    def allowed(self, answer: Sequence[int], path: Path = ()) -> NDArray[np.bool_]:
        """By id, whether a token may follow the answer so far and then `path`. None may if `path` breaks the schema."""
        matcher = self._matcher
        matcher.consume_tokens(list(answer[self._read :]))
        self._read, taken = len(answer), matcher.try_consume_tokens(list(path))
        allowed = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little").view(np.bool_)
        self._require_no_error()
        allowed[self._ends] = matcher.is_accepting()
        matcher.rollback(taken)
        return allowed if taken == len(path) else np.zeros_like(allowed)

    def _require_no_error(self) -> None:
        if self._matcher.is_error():
            raise CascadeError(f"json_schema: {self._matcher.get_error().splitlines()[0]}")
