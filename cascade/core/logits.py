"""One node's scores for the next token."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.errors import CascadeError

Ids = NDArray[np.int64]
Scores = NDArray[np.float32]
GROUPS = 512


class Drawn(NamedTuple):
    """Work that a back end has already done over a whole row, at the request's temperature."""

    token: int  # what the row's noise picks when no filter applies
    total: float  # the sum of exp((logit - best logit) / temperature)


class Logits:
    """A row of logits that remembers its best entries."""

    def __init__(self, values: Scores, best: tuple[Ids, Scores] | None = None) -> None:
        """`best` is what `top` would give for some count, if that is known already."""
        self._values = values
        self._best = best or (np.empty(0, np.int64), values[:0])

    def __len__(self) -> int:
        return len(self._values)

    @property
    def drawn(self) -> Drawn | None:
        return None

    def all(self) -> Scores:
        """The whole row, which the caller must not change."""
        return self._values

    def top(self, count: int) -> tuple[Ids, Scores]:
        """The `count` best ids and their logits, and any that tie with them: best first, and then by id."""
        if len(self._best[0]) < min(count, len(self)):
            self._best = self._find_best(count)
        ids, values = self._best
        if count < len(ids) and values[count] == values[count - 1]:
            count = int(np.count_nonzero(values >= values[count - 1]))
        return ids[:count], values[:count]

    def _find_best(self, count: int) -> tuple[Ids, Scores]:
        return best_of(self.all(), count)


def best_of(values: Scores, count: int) -> tuple[Ids, Scores]:
    """At least the `count` best entries, with all that tie with them, best first."""
    if count <= GROUPS // 2 and len(values) >= 2 * GROUPS:
        # The count-th best of the groups' maxima bounds the answer, at a tenth of the cost of partitioning the row.
        bounds = values[: len(values) // GROUPS * GROUPS].reshape(-1, GROUPS).max(0)
    else:
        bounds = values
    rank = max(len(bounds) - count, 0)
    ids = np.flatnonzero(~(values < np.partition(bounds, rank)[rank]))  # written so that it keeps NaN
    best = values[ids]
    require_finite(best.max())
    order = np.argsort(-best, kind="stable")
    return ids[order], best[order]


def require_finite(largest: float | np.floating) -> None:
    if not np.isfinite(largest):
        raise CascadeError("a model's logits are not finite: its weights are damaged, or overflow its dtype")
