"""A Katz back-off model, as a trie in flat arrays."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_ORDER = 6


class Level(NamedTuple):
    """The n-grams of one order, sorted by context and then token. A context is an n-gram of the level before."""

    starts: Any  # uint32 [contexts + 1]: where each context's n-grams begin
    backoffs: Any  # float32 [contexts]: scales the next shorter context's probability for a token unseen after this one
    tokens: Any  # uint32 [n-grams]
    probabilities: Any  # float32 [n-grams], discounted
    ranking: Any  # uint32 [n-grams]: each context's n-grams again, likeliest first


@dataclass(frozen=True, eq=False)
class KatzTable:
    levels: Sequence[Level]  # the first has one empty context, and every token
    tokens: int  # that it was built from
    tokenizer: str  # a name, for messages
    fingerprint: str  # of that tokenizer's vocabulary
    _views: list[Level] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        # Indexing a memoryview is several times as fast as indexing an array.
        self._views.extend(Level(*(array.data for array in level)) for level in self.levels)

    @property
    def order(self) -> int:
        return len(self.levels)

    def probability(self, context: Sequence[int], token: int) -> float:
        weight = 1.0
        for level, node in self._contexts(context):
            if (index := _find(level, node, token)) >= 0:
                return float(weight * level.probabilities[index])
            weight *= level.backoffs[node]
        return 0.0

    def top(self, context: Sequence[int], count: int) -> list[tuple[int, float]]:
        """Likely next tokens with their probabilities, best first: the best of each order's `2 * count` likeliest."""
        best: list[tuple[int, float]] = []
        longer: list[tuple[Level, int]] = []
        weight = 1.0
        for level, node in self._contexts(context):
            start = level.starts[node]
            for index in level.ranking[start : min(start + 2 * count, level.starts[node + 1])]:
                token, probability = level.tokens[index], weight * level.probabilities[index]
                if probability <= (best[-1][1] if len(best) == count else 0):
                    break
                if all(_find(*seen, token) < 0 for seen in longer):
                    best = sorted([*best, (token, probability)], key=lambda pair: -pair[1])[:count]
            longer.append((level, node))
            weight *= level.backoffs[node]
        return best

    def _contexts(self, context: Sequence[int]) -> list[tuple[Level, int]]:
        """Each known suffix of `context`, longest first, with the level that holds its continuations."""
        found = []
        for length in range(min(len(context), self.order - 1), -1, -1):
            node = 0
            for level, token in zip(self._views, context[len(context) - length :], strict=False):
                if (node := _find(level, node, token)) < 0:
                    break
            else:
                found.append((self._views[length], node))
        return found


def _find(level: Level, node: int, token: int) -> int:
    end = level.starts[node + 1]
    index = bisect_left(level.tokens, token, level.starts[node], end)
    return index if index < end and level.tokens[index] == token else -1
