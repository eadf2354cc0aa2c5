"""What a generation returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from cascade.core.draft import Meter
from cascade.core.tree import Node

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class StageStats:
    name: str
    backend: str | None  # None for a drafter without a model
    dtype: str | None
    passes: int  # reading the prompt counts as one; without a model, the calls for proposals
    rows: int  # tokens scored, the prompt's included unless it was cached
    seconds: float  # this stage's own, without those below it
    proposed: int  # nodes that the stage above scored
    accepted: int  # nodes that the stage above accepted
    weight_bytes: int  # read by all its passes
    memory_bytes: int  # its weights, and its cache for this request
    note: str  # why it drafted less than it might have, if it did


@dataclass(frozen=True)
class Stats:
    prompt_tokens: int
    new_tokens: int
    target_passes: int
    tokens_per_pass: float
    tokens_per_second: float  # after the first token, so without reading the prompt
    first_token_seconds: float
    seconds: float
    stages: list[StageStats]  # the target first

    @classmethod
    def of(cls, meters: Sequence[Meter], prompt_tokens: int, new_tokens: int, first_token_seconds: float) -> "Stats":
        passes, seconds = meters[0].passes, meters[0].seconds
        below = [meter.seconds for meter in meters[1:]] + [0.0]
        stages = [_stage(meter, inner) for meter, inner in zip(meters, below, strict=True)]
        if new_tokens > 1:
            speed = (new_tokens - 1) / (seconds - first_token_seconds)
        else:
            speed = new_tokens / seconds if new_tokens else 0.0
        per_pass = new_tokens / max(passes, 1)
        return cls(prompt_tokens, new_tokens, passes, per_pass, speed, first_token_seconds, seconds, stages)


def _stage(meter: Meter, seconds_below: float) -> StageStats:
    model = meter.model
    return StageStats(
        name=meter.name,
        backend=model.backend if model else None,
        dtype=model.dtype if model else None,
        passes=meter.passes if model else meter.calls,
        rows=meter.rows,
        seconds=max(meter.seconds - seconds_below, 0.0),
        proposed=meter.proposed,
        accepted=meter.accepted,
        weight_bytes=meter.passes * model.weight_bytes if model else 0,
        memory_bytes=model.held_bytes + meter.cache_bytes if model else 0,
        note=meter.note,
    )


def short_name(name: str) -> str:
    """A model's id or path, without its owner or folder."""
    return name.replace("\\", "/").rstrip("/").rpartition("/")[2] or name


@dataclass(frozen=True)
class Logprob:
    """From the target's own logits, before temperature, filters and penalties."""

    token_id: int
    logprob: float
    top: list[tuple[int, float]]  # the likeliest ids, best first


@dataclass(frozen=True)
class Chunk:
    """One round's tokens. Its text may lag behind them, while a character or a stop string is incomplete."""

    text: str
    token_ids: list[int]
    origins: list[int]  # for each token, the index in `Stats.stages` of the stage that first proposed it
    logprobs: list[Logprob] | None
    tree: Node = field(repr=False, compare=False)  # what the target scored in this round
    finish_reason: FinishReason | None = None  # on the last chunk
    stats: Stats | None = None  # on the last chunk


@dataclass(frozen=True)
class Output:
    text: str
    token_ids: list[int]
    origins: list[int]
    logprobs: list[Logprob] | None
    finish_reason: FinishReason
    stats: Stats

    @classmethod
    def join(cls, chunks: Sequence[Chunk]) -> "Output":
        """The whole answer, from all of a stream's chunks."""
        last = chunks[-1]
        assert last.finish_reason
        assert last.stats
        token_ids = [token for chunk in chunks for token in chunk.token_ids]
        origins = [origin for chunk in chunks for origin in chunk.origins]
        logprobs = None if last.logprobs is None else [entry for chunk in chunks for entry in chunk.logprobs or ()]
        return cls(
            "".join(chunk.text for chunk in chunks), token_ids, origins, logprobs, last.finish_reason, last.stats
        )
