"""What a generation returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cascade.core.draft import Meter

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True)
class StageStats:
    name: str
    backend: str | None  # None for a drafter without a model
    dtype: str | None
    passes: int  # reading the prompt counts as one; without a model, the calls for proposals
    rows: int  # tokens scored, the prompt's included
    seconds: float  # this stage's own, without those below it
    proposed: int  # nodes that the stage above scored
    accepted: int  # nodes that the stage above accepted
    weight_bytes: int  # read by all its passes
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
        note=meter.note,
    )


@dataclass(frozen=True)
class Chunk:
    """One round's tokens. Its text may lag behind them, while a character or a stop string is incomplete."""

    text: str
    token_ids: list[int]
    origins: list[int]  # for each token, the index in `Stats.stages` of the stage that first proposed it
    finish_reason: FinishReason | None = None  # on the last chunk
    stats: Stats | None = None  # on the last chunk


@dataclass(frozen=True)
class Output:
    text: str
    token_ids: list[int]
    origins: list[int]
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
        return cls("".join(chunk.text for chunk in chunks), token_ids, origins, last.finish_reason, last.stats)
