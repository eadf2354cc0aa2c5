"""Staged speculative decoding: the target's own text, sooner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cascade.errors import CascadeError

if TYPE_CHECKING:
    from cascade.engine import Cascade
    from cascade.plugins import DrafterType, register_drafter
    from cascade.results import Chunk, Output, StageStats, Stats

__all__ = ["Cascade", "CascadeError", "Chunk", "DrafterType", "Output", "StageStats", "Stats", "register_drafter"]


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, which `cascade --help` should not wait for."""
    if name in __all__:
        for module in ("results", "plugins", "engine"):
            if found := getattr(import_module(f"cascade.{module}"), name, None):
                return found
    raise AttributeError(f"module 'cascade' has no attribute {name!r}")
