"""The requests that share a round. Whether they draft at all is settled by racing drafted rounds against plain ones.

The tree policy prices passes. In a batch, each request's work on the host adds up as well, and it can cost more than
the few free rows earn.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from cascade.core.schedule import Work, drive

OPENING = [False] * 6 + [True] * 3  # popped from the end; drafting needs some rounds to learn its costs
MEMORY, STALE = 0.97, 0.5
TRIAL = 6  # rounds
PROBING = 0.015  # the part of the time that trials of the slower way may lose
LEAST_LOSS = 0.1
HANDICAP = 1.15  # drafted requests end at different times, and the last of them run in a small, slow batch


class Crowd:
    def __init__(self) -> None:
        self.size, self.plain = 1, False  # of the current round; and whether it is to go without drafts
        self._referees = defaultdict[int, Referee](Referee)

    def drive(self, rounds: Sequence[Work[None]], written: Callable[[], list[int]]) -> None:
        """Run a round of each request. `written` gives the lengths of their answers."""
        referee, before = self._referees[len(rounds)], written()
        judged = len(rounds) > 1 and all(before)  # a round that reads a prompt says nothing about drafting
        self.size, self.plain, start = max(len(rounds), 1), judged and referee.plain, time.perf_counter()
        drive(rounds)
        if judged:
            referee.record(max(sum(written()) - sum(before), 1), time.perf_counter() - start)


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
            rates = totals[:, 0] / totals[:, 1] / (HANDICAP, 1)
            self._leader, loser = bool(rates.argmax()), int(rates.argmin())
            loss = max(1 - rates.min() / rates.max(), LEAST_LOSS) * TRIAL * totals[loser, 1] / totals[loser, 2]
            if self._credit > loss:
                self._trial, self._credit = [bool(loser)] * TRIAL, 0.0
                totals[loser] *= STALE
