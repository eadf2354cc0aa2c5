"""The `ngram` drafter: guesses from the text so far, from the verifier's recent candidates, and from a Katz table."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from cascade.core.draft import Budget, Draft, Drafter, Request
from cascade.core.logits import Logits
from cascade.core.tree import Node, Path
from cascade.options import Options
from cascade.plugins import DrafterType
from cascade.policies.calibration import Calibration, log_odds
from cascade.policies.guessing import Candidates, grow_guesses, softmax
from cascade.policies.options import TreeOptions
from cascade.workshop import Workshop
from drafters.tables import TableOptions, open_table
from ngram import Cursor, KatzTable, Recall, SuffixIndex
from ngram.katz import MAX_ORDER

MATCHES, RECALLED, FROM_TABLE = 3, 3, 3  # candidates from each source, unless a fixed tree needs more
# A candidate's features are a constant, then each source's evidence: zeros where that source did not name it.
MATCH, RECALL, TABLE = slice(1, 7), slice(7, 10), slice(10, 12)
WEIGHTS = [-2.3, -0.9, 3.3, 2.4, -0.3, -0.6, -2.8, 0.3, 1.1, 0.8, 1.2, 2.5]


class NgramOptions(Options):
    table: TableOptions | None = None
    matching: bool = True
    recall: bool = True
    tree: TreeOptions = TreeOptions()


class NgramDrafter(Drafter):
    name = "ngram"

    def __init__(self, options: NgramOptions, table: KatzTable | None = None) -> None:
        self.options, self.table = options, table
        self.policies, self.calibration = options.tree.policies(), Calibration(WEIGHTS)

    def start(self, request: Request) -> Draft:
        return NgramDraft(self, request)


class NgramDraft(Draft):
    def __init__(self, drafter: NgramDrafter, request: Request) -> None:
        self._drafter, self._request, self._policy = drafter, request, drafter.policies()
        self._index, self._recall = SuffixIndex(), Recall()
        self._tail = tuple(request.prompt[-MAX_ORDER:])
        self._width = 0 if self._policy.adaptive else self._policy.width
        self._extend(request.prompt)

    def propose(self, stems: list[Node], budget: Budget) -> None:
        self.resting = self._policy.declines(budget)
        if not self.resting:
            grow_guesses(stems, budget, self._policy, self._candidates, hints=self._request.level > 1)

    def commit(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        if not self.resting:
            self._learn(tokens, scored)
        self._policy.commit(tokens)
        self._tail = (self._tail + tokens)[-MAX_ORDER:]
        self._extend(tokens)

    def _learn(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        self._drafter.calibration.learn_along(tokens, self._evidence)
        for path, logits in scored.items() if self._drafter.options.recall else ():
            ids, values = logits.top(2 * RECALLED)
            expected = softmax(ids[: 2 * RECALLED], values[: 2 * RECALLED])
            self._recall.remember(self._tail + path, list(expected.items())[:RECALLED])

    def _extend(self, tokens: Sequence[int]) -> None:
        self._index.extend(tokens if self._drafter.options.matching else ())
        self._cursors: dict[Path, Cursor] = {(): self._index.end}
        self._offers: dict[Path, dict[int, list[float]]] = {}

    def _candidates(self, path: Path) -> Candidates:
        return self._drafter.calibration.rank(self._evidence(path))

    def _cursor(self, path: Path) -> Cursor:
        if path not in self._cursors:
            self._cursors[path] = self._index.advance(self._cursor(path[:-1]), path[-1])
        return self._cursors[path]

    def _evidence(self, path: Path) -> dict[int, list[float]]:
        """Each candidate for the token after `path`, with its features."""
        if path in self._offers:
            return self._offers[path]
        offer: dict[int, list[float]] = defaultdict(lambda: [1.0] + [0.0] * (len(WEIGHTS) - 1))
        matches = self._index.matches(self._cursor(path), max(MATCHES, self._width))
        for token, length, times, total, latest in matches:
            strength, shortfall = math.log2(length) / 4, math.log2(matches[0].length / length) / 4
            offer[token][MATCH] = 1, strength, times / total, math.log2(times) / 4, latest, shortfall
        context = (self._tail + path)[-MAX_ORDER:]
        matched, expected = self._recall.lookup(context)
        for token, probability in expected:
            offer[token][RECALL] = 1, log_odds(probability), probability * (matched - 1)
        table = self._drafter.table
        for token, probability in table.top(context, max(FROM_TABLE, self._width)) if table else ():
            offer[token][TABLE] = 1, log_odds(probability)
        self._offers[path] = {token: features for token, features in offer.items() if token < self._request.vocabulary}
        return self._offers[path]


def build(options: NgramOptions, below: Drafter | None, workshop: Workshop) -> Drafter:
    return NgramDrafter(options, open_table(options.table, workshop) if options.table else None)


TYPE = DrafterType(build, NgramOptions)
