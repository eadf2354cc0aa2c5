"""A recipe: what `cascade train` is to make, from what, and how."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cascade.config import ConfigSource, ModelConfig, read_options
from cascade.options import Options
from cascade.requests.options import SamplingConfig
from drafters.fitted import MOST_SLOTS

OWN_KEYS = {
    "block_diffusion": {"slots", "vocabulary", "layers", "inner_size", "target_layers"},
    "medusa": {"slots", "vocabulary"},
    "transformer": {"slots", "model"},
}
Files = Annotated[tuple[Path, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | os.PathLike) else v)]


class Design(Options):
    type: Literal["block_diffusion", "medusa", "transformer"]
    slots: int = Field(4, ge=1, le=MOST_SLOTS)  # tokens that are guessed ahead
    vocabulary: int = Field(0, ge=0)  # how many of the answers' commonest tokens it may guess; 0 for all
    layers: int = Field(1, ge=1, le=16)
    inner_size: int | None = Field(None, ge=1, le=1 << 17)
    target_layers: tuple[Annotated[int, Field(ge=0)], ...] | None = Field(None, min_length=1, max_length=16)
    model: str | None = None  # to distil

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if stray := self.model_fields_set - OWN_KEYS[self.type] - {"type"}:
            raise ValueError(f"{min(stray)} does not go with type {self.type}")
        if self.type == "transformer" and not self.model:
            raise ValueError("type transformer needs a model to start from")
        return self


class AnswerOptions(Options):
    prompts: Files = ()
    text: Files = ()
    raw: bool = False
    count: int = Field(1000, ge=1, le=1_000_000)  # to train on, at most
    held_out: int = Field(32, ge=1, le=10_000)
    sampling: SamplingConfig = SamplingConfig()
    batch: int = Field(32, ge=1, le=256)
    folder: Path | None = None

    @model_validator(mode="after")
    def _can_be_recorded(self) -> Self:
        if self.sampling.max_new_tokens < 2:
            raise ValueError("sampling.max_new_tokens must be 2 or more")
        if self.sampling.prediction or self.sampling.logits_processor:
            raise ValueError("sampling takes neither prediction nor logits_processor here")
        return self


class LossOptions(Options):
    uniform: float = Field(0, ge=0)
    positional: float = Field(1, ge=0)
    gamma: float = Field(4, gt=0)
    first_error: float = Field(0.3, ge=0)
    chain: float = Field(10, ge=0)
    soft: float = Field(0.5, ge=0, le=1)  # the part of each label that is the target's distribution

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not (self.uniform or self.positional or self.first_error or self.chain):
            raise ValueError("one of uniform, positional, first_error and chain must be above 0")
        return self


class Recipe(Options):
    version: Literal[1] = 1
    target: ModelConfig
    drafter: Design
    answers: AnswerOptions = AnswerOptions()
    loss: LossOptions = LossOptions()
    steps: int = Field(1000, ge=0, le=100_000_000)
    batch: int = Field(4, ge=1, le=4096)  # answers in a step
    anchors: int = Field(32, ge=1, le=4096)  # blocks from each of them
    learning_rate: float | None = Field(None, gt=0, le=1)
    examinations: int = Field(4, ge=1, le=1000)  # besides one at the start
    seed: int = Field(0, ge=0, lt=2**63)
    device: str = "auto"


def read_recipe(source: ConfigSource | Recipe) -> tuple[Recipe, Path]:
    """The recipe, and the folder that its relative paths start from."""
    return read_options(Recipe, source, "recipe", "train")
