"""An arm's figures, from its trials."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from cascade.core.tree import Node
from cascade.lab.trials import Trial, speed
from cascade.results import Chunk

RESAMPLES, DEPTHS = 1000, 12
Interval = tuple[float, float]


@dataclass(frozen=True)
class StageFigures:
    name: str
    passes: int
    seconds: float  # reading the prompts included
    note: str


@dataclass(frozen=True)
class Figures:
    prompts: int
    tokens: int
    tokens_per_second: float
    tokens_per_second_interval: Interval
    speedup: float
    speedup_interval: Interval
    first_token_seconds: float
    tokens_per_pass: float
    acceptance_by_depth: list[float]  # of the rounds that reached a depth and had a node there, those that took one
    stages: list[StageFigures]
    weight_bytes_per_token: float
    peak_memory_bytes: int  # this arm's weights and caches
    same_text: int | None  # prompts whose tokens equal plain decoding's; None where only the distribution should


def figures(trials: Sequence[Trial], baseline: Sequence[Trial], plain: Sequence[Trial] | None) -> Figures:
    """The three sequences hold the same prompts. Intervals are 95%, from resampling prompts, then their rounds."""
    stats = [trial.output.stats for trial in trials]
    tokens, rate, base = sum(entry.new_tokens for entry in stats), speed(trials), speed(baseline)
    rng = np.random.default_rng(0)
    picks = rng.integers(len(trials), size=(RESAMPLES, len(trials)))
    ours = _resampled_speeds(trials, picks, rng)
    theirs = ours if baseline == trials else _resampled_speeds(baseline, picks, rng)
    stages = [
        StageFigures(runs[0].name, sum(s.passes for s in runs), sum(s.seconds for s in runs), max(s.note for s in runs))
        for runs in zip(*(entry.stages for entry in stats), strict=True)
    ]
    same = plain and sum(a.output.token_ids == b.output.token_ids for a, b in zip(trials, plain, strict=True))
    return Figures(
        prompts=len(trials),
        tokens=tokens,
        tokens_per_second=rate,
        tokens_per_second_interval=_interval(ours),
        speedup=rate / base if base else 0.0,
        speedup_interval=_interval(ours / theirs),
        first_token_seconds=fmean(trial.seconds[0] for trial in trials),
        tokens_per_pass=tokens / sum(entry.target_passes for entry in stats),
        acceptance_by_depth=_acceptance([chunk for trial in trials for chunk in trial.chunks[1:]]),
        stages=stages,
        weight_bytes_per_token=sum(stage.weight_bytes for entry in stats for stage in entry.stages) / tokens,
        peak_memory_bytes=max(sum(stage.memory_bytes for stage in entry.stages) for entry in stats),
        same_text=same if isinstance(same, int) else None,
    )


def accepted_path(chunk: Chunk) -> list[Node]:
    """The round's stem, and the nodes that the target accepted."""
    path = [chunk.tree]
    for token in chunk.token_ids:
        if not (node := next((child for child in path[-1].children if child.token == token), None)):
            break
        path.append(node)
    return path


def _acceptance(chunks: Sequence[Chunk]) -> list[float]:
    tried, taken = Counter[int](), Counter[int]()
    for chunk in chunks:
        path = accepted_path(chunk)
        tried.update(depth for depth, node in enumerate(path[: len(chunk.token_ids)]) if node.children)
        taken.update(range(len(path) - 1))
    return [taken[depth] / tried[depth] for depth in range(min(len(tried), DEPTHS))]


def _resampled_speeds(
    trials: Sequence[Trial], picks: NDArray[np.int64], rng: np.random.Generator
) -> NDArray[np.float64]:
    totals = np.zeros((RESAMPLES, len(trials), 2))
    for index, trial in enumerate(trials):
        if len(rounds := np.array(trial.rounds)):
            totals[:, index] = rounds[rng.integers(len(rounds), size=(RESAMPLES, len(rounds)))].sum(1)
    tokens, seconds = np.take_along_axis(totals, picks[:, :, None], 1).sum(1).T
    return np.asarray(tokens / np.where(seconds > 0, seconds, np.nan))


def _interval(samples: NDArray[np.float64]) -> Interval:
    known = samples[np.isfinite(samples)]
    low, high = np.percentile(known, [2.5, 97.5]).tolist() if len(known) else (0.0, 0.0)
    return low, high
