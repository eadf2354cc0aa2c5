"""Decides whether a batch drafts at all, by racing drafted rounds against plain ones.

The tree policy prices passes. In a batch, each request's work on the host adds up as well, and it can cost more than
the few free rows earn.
"""

import numpy as np

OPENING = [False] * 10 + [True] * 3  # popped from the end; drafting needs some rounds to learn its costs
MEMORY, STALE = 0.97, 0.5
TRIAL = 6  # rounds
PROBING = 0.015  # the part of the time that trials of the slower way may lose
LEAST_LOSS = 0.1


class Referee:
    """For batches of one size."""

    def __init__(self) -> None:
        self._totals = np.zeros((2, 3))  # for drafted and plain rounds: tokens, seconds and rounds
        self._trial, self._leader, self._credit = list(OPENING), False, 0.0

    @property
    def plain(self) -> bool:
        """Whether the next round should go without drafts."""
        return self._trial[-1] if self._trial else self._leader

    def record(self, tokens: int, seconds: float) -> None:
        way, totals = int(self.plain), self._totals
        totals[way] = MEMORY * totals[way] + (tokens, seconds, 1)
        if self._trial:
            self._trial.pop()
        else:
            self._credit += PROBING * seconds
        if not self._trial:
            rates = totals[:, 0] / totals[:, 1]
            self._leader, loser = bool(rates.argmax()), int(rates.argmin())
            loss = max(1 - rates.min() / rates.max(), LEAST_LOSS) * TRIAL * totals[loser, 1] / totals[loser, 2]
            if self._credit > loss:
                self._trial, self._credit = [bool(loser)] * TRIAL, 0.0
                totals[loser] *= STALE
