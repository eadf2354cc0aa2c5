"""A drafter's `tree` key."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from operator import mul
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cascade.options import Options
from cascade.policies.auto import Auto, Experience
from cascade.policies.policy import FixedShape, Policy, Threshold

MOST_NODES = 200
KEYS = {"auto": set(), "chain": {"depth"}, "tree": {"branching"}, "threshold": {"threshold", "depth"}}


class TreeOptions(Options):
    policy: Literal["auto", "chain", "tree", "threshold"] = "auto"
    depth: int | None = Field(None, ge=1, le=64)
    branching: tuple[Annotated[int, Field(ge=1, le=16)], ...] = Field((2, 2, 1, 1), min_length=1, max_length=64)
    threshold: float = Field(0.4, gt=0, lt=1)

    @model_validator(mode="after")
    def _fits_its_policy(self) -> Self:
        if stray := self.model_fields_set - KEYS[self.policy] - {"policy"}:
            key = min(stray)
            owners = " or ".join(policy for policy, keys in KEYS.items() if key in keys)
            raise ValueError(f"{key} goes with policy {owners}, not {self.policy}")
        if (nodes := sum(accumulate(self.branching, mul))) > MOST_NODES:
            raise ValueError(f"branching makes {nodes} nodes, and the limit is {MOST_NODES}")
        return self

    def policies(self) -> Callable[[], Policy]:
        """A maker of each request's policy, for one drafter."""
        if self.policy == "auto":
            return partial(Auto, Experience())
        if self.policy == "threshold":
            return partial(Threshold, self.threshold, self.depth or 16)
        return partial(FixedShape, self.branching if self.policy == "tree" else [1] * (self.depth or 4))


class DrafterOptions(Options):
    """For a drafter that has no key but its tree."""

    tree: TreeOptions = TreeOptions()
