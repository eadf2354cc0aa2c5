"""Staged speculative decoding: the target's own text, sooner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cascade.errors import CascadeError

if TYPE_CHECKING:
    from cascade.core.distribution import Distribution
    from cascade.core.draft import Budget, Draft, Drafter, Request
    from cascade.core.tree import Node
    from cascade.drop_in.call import DropIn
    from cascade.engine import Cascade
    from cascade.jobs.run import answer_file
    from cascade.lab.check import check, check_drafter
    from cascade.lab.compare import compare
    from cascade.lab.tune import tune
    from cascade.options import Options
    from cascade.plugins import DrafterType, register_drafter
    from cascade.results import Chunk, Logprob, Output, StageStats, Stats

__all__ = [
    "Budget", "Cascade", "CascadeError", "Chunk", "Distribution", "Draft", "Drafter", "DrafterType", "DropIn",
    "Logprob", "Node", "Options", "Output", "Request", "StageStats", "Stats", "answer_file", "check", "check_drafter",
    "compare", "register_drafter", "tune",
]  # fmt: skip

# The lightest first.
_HOMES = "results core.draft core.tree options plugins engine drop_in.call jobs.run lab.check lab.compare lab.tune"


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, which `cascade --help` should not wait for."""
    for home in _HOMES.split() if name in __all__ else ():
        if found := getattr(import_module(f"cascade.{home}"), name, None):
            return found
    raise AttributeError(f"module 'cascade' has no attribute {name!r}")
