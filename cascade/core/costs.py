"""Measured speed: what a pass costs by rows, and how fast a stage has been advancing."""

import numpy as np
from numpy.typing import NDArray

TRUSTED = 3  # passes of one size; until then, the fastest is taken and the others are put down to cold caches
FEW = 9
DRIFT = 0.15  # how far one pass moves the estimates
FORGETTING = 0.9997  # of every estimate at each pass, so that a size which once measured slow is tried again
RESHAPING = 0.005  # seconds of passes between shapings of the curve, which would add much to each of a GPU's short ones
PACE_MEMORY = 0.98


class PassCosts:
    """Learns from the passes that run anyway. It is optimistic about sizes it has not seen, so that they get tried."""

    def __init__(self, max_rows: int) -> None:
        self._rows = np.arange(max_rows + 1).clip(1)
        self._seconds = np.full(max_rows + 1, np.nan)
        self._counts = [0] * (max_rows + 1)
        self._curve: NDArray[np.float64] | None = None
        self._since_shaping = 0.0
        self._multiples: dict[int, NDArray[np.float64]] = {}

    def record(self, rows: int, seconds: float) -> None:
        self._counts[rows] += 1
        self._since_shaping += seconds
        if self._counts[rows] <= TRUSTED or self._since_shaping > RESHAPING:
            self._curve, self._since_shaping = None, 0.0
        if self._counts[rows] <= TRUSTED:
            self._seconds[rows] = np.fmin(self._seconds[rows], seconds * (0.9 if self._counts[rows] == 1 else 1))
            self.discount(FORGETTING)
        else:  # a change may be this size's own, or the machine's or the context's, which slow every size
            change = min(max(seconds / self._seconds.item(rows), 0.8), 1.25) ** DRIFT
            self._seconds[rows] *= change
            self.discount(change * FORGETTING)

    def discount(self, factor: float) -> None:
        self._seconds *= factor
        self._curve = None if self._curve is None else self._curve * factor
        self._multiples = {}

    def single(self) -> float:
        """Seconds for one row, or 0 until a pass of a few rows has been measured."""
        return float(self.curve()[1]) if any(self._counts[:FEW]) else 0.0

    def curve(self, times: int = 1) -> NDArray[np.float64]:
        """Seconds for `times` times each number of rows, in as many passes as that takes. Zeros before any pass."""
        curve = self._one_pass()
        if times == 1:
            return curve
        if times not in self._multiples:
            passes, rest = np.divmod(times * self._rows, len(curve) - 1)
            self._multiples[times] = passes * curve[-1] + np.where(rest, curve[rest], 0)
        return self._multiples[times]

    def _one_pass(self) -> NDArray[np.float64]:
        """Given that more rows never take less time, nor more time each."""
        curve = self._curve
        if curve is None:
            known, rows = self._seconds, self._rows
            ceiling = np.fmin(np.fmin.accumulate(known[::-1])[::-1], np.fmin.accumulate(known / rows) * rows)
            known = np.minimum(known, ceiling)
            floor = np.fmax(np.fmax.accumulate(known), np.fmax.accumulate((known / rows)[::-1])[::-1] * rows)
            curve = self._curve = np.fmax(np.where(np.isnan(known), np.fmin(floor, ceiling), known), 0)
        return curve


class Pace:
    """How fast a stage has advanced, over the last few dozen steps."""

    def __init__(self) -> None:
        self._tokens = self._seconds = self._steps = 0.0

    def record(self, tokens: int, seconds: float, requests: int) -> None:
        """One request's step, while that many were running."""
        self._tokens = PACE_MEMORY * self._tokens + tokens * requests
        self._seconds = PACE_MEMORY * self._seconds + seconds
        self._steps = PACE_MEMORY * self._steps + requests

    def rate(self) -> float:
        """Tokens a second, over all requests."""
        return self._tokens / self._seconds if self._seconds else 0.0

    def stride(self) -> float:
        """Tokens a step."""
        return self._tokens / self._steps if self._steps else 0.0
