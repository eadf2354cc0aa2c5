"""Drafter types. A config names a type; only installed entry points and `register_drafter` can supply one."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from cascade.config import ModelConfig
from cascade.core.draft import Drafter
from cascade.core.model import Model
from cascade.errors import CascadeError, choices
from cascade.loading import Role, load_model
from cascade.models.checkpoint import Checkpoint
from cascade.options import Options

GROUP = "cascade.drafters"


class Workshop:
    """Finds and loads what one config names."""

    def __init__(self, target: str, folder: Path, threads: int | None, progress: bool) -> None:
        self.folder, self.threads, self.progress = folder, threads, progress
        self._checkpoints: dict[str, Checkpoint] = {}
        self.target = self.checkpoint(target)

    def locate(self, name: str) -> str:
        """A path is looked for beside the config first. Anything else is left as it is."""
        beside = self.folder / Path(name).expanduser()
        return str(beside) if beside.exists() else name

    def checkpoint(self, name: str) -> Checkpoint:
        if name not in self._checkpoints:
            self._checkpoints[name] = Checkpoint(self.locate(name), self.progress)
        return self._checkpoints[name]

    def load(self, config: ModelConfig, role: Role = "drafter") -> Model:
        return load_model(self.checkpoint(config.model), config, role, self.threads, self.progress)


@dataclass(frozen=True)
class DrafterType:
    """`build(options, below, workshop)` makes the drafter. Only a type that `verifies` may have another below it."""

    build: Callable[[Any, Drafter | None, Workshop], Drafter]
    options: type[Options] = Options
    verifies: bool = False


_registered: dict[str, DrafterType] = {}


def register_drafter(name: str, kind: DrafterType) -> None:
    """Let configs in this process say `type: name`."""
    _registered[name.lower()] = kind


def drafter_type(name: str) -> DrafterType:
    name, installed = name.lower(), {entry.name.lower(): entry for entry in entry_points(group=GROUP)}
    if name in _registered:
        return _registered[name]
    if name not in installed:
        raise CascadeError(f"unknown drafter type {name!r}; {choices(name, {*_registered, *installed})}")
    try:
        kind: DrafterType = installed[name].load()
    except Exception as error:
        raise CascadeError(f"drafter type {name!r} failed to load: {type(error).__name__}: {error}") from error
    return kind
