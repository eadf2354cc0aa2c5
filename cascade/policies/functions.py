"""Makes a drafter of a plain function. Its chances are learned, and its guesses are cut to what pays."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from cascade.core.draft import MAX_NODES, Budget, Draft, Drafter, Request
from cascade.core.guard import token_fault
from cascade.core.logits import Logits
from cascade.core.tree import Node, Path
from cascade.errors import CascadeError
from cascade.policies.calibration import Calibration, Features
from cascade.policies.guessing import Candidates, grow_guesses
from cascade.policies.options import TreeOptions

# From the text's tokens to one continuation, or to several, best first.
Guesser = Callable[[list[int]], Iterable[int] | Iterable[Sequence[int]] | None]


class FunctionDrafter(Drafter):
    def __init__(self, name: str, guess: Guesser, tree: TreeOptions) -> None:
        self.name, self.guess, self.policies = name, guess, tree.policies()
        self.calibration = Calibration([0.5, -1.5, 0.8])  # a constant, not being the first choice, following a guess

    def start(self, request: Request) -> Draft:
        return _FunctionDraft(self, request)


class _FunctionDraft(Draft):
    def __init__(self, drafter: FunctionDrafter, request: Request) -> None:
        self._drafter, self._request, self._policy = drafter, request, drafter.policies()
        self._text = list(request.prompt)
        self._offers: dict[Path, dict[int, Features]] = defaultdict(dict)

    def propose(self, stems: list[Node], budget: Budget) -> None:
        for stem in stems:
            for chain in self._chains(stem.path):
                path = stem.path
                for token in chain[: budget.depth - len(path)]:
                    offer = self._offers[path]
                    offer.setdefault(token, (1, bool(offer), path != stem.path))
                    path += (token,)
        grow_guesses(stems, budget, self._policy, self._candidates)

    def commit(self, tokens: Path, scored: Mapping[Path, Logits]) -> None:
        self._drafter.calibration.learn_along(tokens, self._offers.__getitem__)
        self._policy.commit(tokens)
        self._offers.clear()
        self._text += tokens

    def _chains(self, path: Path) -> list[list[int]]:
        result = self._drafter.guess([*self._text, *path])
        guesses: list[Any] = list(islice(() if result is None else result, MAX_NODES))
        chains = (
            [list(islice(g, MAX_NODES)) for g in guesses] if guesses and hasattr(guesses[0], "__len__") else [guesses]
        )
        for token in (token for chain in chains for token in chain):
            if fault := token_fault(token, self._request.target_vocabulary):
                raise CascadeError(f"drafter {self._drafter.name} proposed {fault}")
        return [[int(token) for token in chain] for chain in chains]

    def _candidates(self, path: Path) -> Candidates:
        known = self._request.vocabulary  # a verifier's head may be narrower than the target's
        return [pair for pair in self._drafter.calibration.rank(self._offers[path]) if pair[0] < known]
