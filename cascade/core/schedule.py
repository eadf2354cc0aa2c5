"""Batches the passes of many requests.

Code that needs a model is a generator: it yields a `Pass`, and resumes once that has been run. So a stage is written
for one request, while each pass of a model serves all the requests that are waiting for it.
"""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from cascade.core.costs import PassCosts
from cascade.core.logits import Logits
from cascade.core.model import Model, Segment


@dataclass(eq=False)
class Pass:
    model: Model
    costs: PassCosts
    level: int
    segment: Segment
    opening: bool = False  # whether it reads the request's prompt
    logits: list[Logits] = field(default_factory=list)
    company: int = 1  # the requests that shared it


Result = TypeVar("Result")
Work = Generator[Pass, None, Result]


def drive(works: Sequence[Work[None]]) -> None:
    """Run all to their end. The lowest level goes first, so that each stage above waits for every request's tree."""
    waiting = {work: asked for work in works if (asked := next(work, None))}
    while waiting:
        lowest = max(waiting.values(), key=lambda asked: asked.level)
        batch, room = [], lowest.model.info.max_rows
        for work, asked in waiting.items():
            if asked.model is lowest.model and len(asked.segment.tokens) <= room:
                batch.append(work)
                room -= len(asked.segment.tokens)
        passes, start = [waiting.pop(work) for work in batch], time.perf_counter()
        logits = iter(lowest.model.score([asked.segment for asked in passes]))
        scored = time.perf_counter()
        for work, asked in zip(batch, passes, strict=True):
            asked.logits = [next(logits) for _ in range(asked.segment.outputs)]
            asked.company = len(batch)
            if following := next(work, None):
                waiting[work] = following
        # A pass costs the host's work on its rows as well, which on a GPU is most of a small model's time.
        # But what follows a prompt's pass is the setting up of the drafters.
        end = scored if any(asked.opening for asked in passes) else time.perf_counter()
        lowest.costs.record(lowest.model.info.max_rows - room, end - start)
