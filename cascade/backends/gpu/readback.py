"""What the host needs of a pass's logits, small enough to come back in one copy."""

from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from triton import cdiv

from cascade.backends.gpu.draw import draw
from cascade.core.logits import Drawn, Ids, Logits, Scores, require_finite

TOP = 257  # one more than callers ask for, which shows whether their last has a tie
DRAW_BLOCK = 2048


def summarise(table: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and float64 [outputs, ...]: each row's top logits, their ids, its sum of weights, and its draw."""
    logits = reduce(torch.add, parts)
    rows, vocabulary = logits.shape
    values, ids = logits.topk(min(TOP, vocabulary))
    found = logits.new_zeros(rows, 3, cdiv(vocabulary, DRAW_BLOCK), dtype=torch.float64)
    draw[rows, found.shape[2]](table, logits, values, values.stride(0), found, vocabulary, DRAW_BLOCK)
    winners = found[:, 2].gather(1, found[:, 1].argmax(1, keepdim=True))
    totals = found[:, 0].sum(1, keepdim=True)
    return logits, torch.cat([values.double(), ids.double(), totals, winners], 1)


class DeviceLogits(Logits):
    """Answers from the summary where it can, and fetches its whole row only where it cannot."""

    def __init__(self, logits: Tensor, index: int, summary: NDArray[np.float64]) -> None:
        super().__init__(np.empty(0, np.float32))
        self._logits, self._index, self._summary = logits, index, summary
        self.drawn = Drawn(int(summary[-1]), float(summary[-2])) if summary[-2] else None

    def __len__(self) -> int:
        return self._logits.shape[1]

    def all(self) -> Scores:
        if not len(self._values):
            self._values = self._logits[self._index].cpu().numpy()
        return self._values

    def _find_best(self, count: int) -> tuple[Ids, Scores]:
        values, ids = self._summary[:-2].reshape(2, -1)
        require_finite(values.max())
        sure = len(ids) if len(ids) == len(self) else int(np.count_nonzero(values > values[-1]))
        if sure < min(count, len(self)):
            return super()._find_best(count)
        order = np.lexsort((ids[:sure], -values[:sure]))
        return ids[order].astype(np.int64), values[order].astype(np.float32)
