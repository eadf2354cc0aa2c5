"""Drafter types. A config names a type; only installed entry points and `register_drafter` can supply one."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from cascade.config import Config, ConfigSource, read_config
from cascade.core.draft import Drafter
from cascade.errors import CascadeError, choices
from cascade.options import Options
from cascade.policies.functions import FunctionDrafter, Guesser
from cascade.policies.options import DrafterOptions
from cascade.workshop import Workshop

GROUP = "cascade.drafters"


@dataclass(frozen=True)
class DrafterType:
    """`build(options, below, workshop)` makes the drafter. Only a type that `verifies` may have another below it."""

    build: Callable[[Any, Drafter | None, Workshop], Drafter]
    options: type[Options] = Options
    verifies: bool = False


_registered: dict[str, DrafterType] = {}


def register_drafter(name: str, kind: DrafterType | Guesser) -> None:
    """Let configs in this process say `type: name`. `kind` may be a plain function from tokens to guesses."""
    _registered[name.lower()] = _as_type(name, kind)


def drafter_types(config: Config) -> list[tuple[DrafterType, Options]]:
    """Each drafter's type, with its checked options."""
    kinds = []
    for index, drafter in enumerate(config.drafters):
        kind, place = _find(drafter.type.lower()), f"drafters[{index}]"
        if not kind.verifies and index + 1 < len(config.drafters):
            raise CascadeError(f"{place}: type {drafter.type} cannot verify another drafter, so it must be last")
        kinds.append((kind, kind.options.parse(drafter.model_extra, place)))
    return kinds


def open_config(source: ConfigSource | Config, progress: bool) -> tuple[Config, Workshop]:
    config, folder = read_config(source)
    drafter_types(config)  # a misspelt key should not have to wait for a download
    return config, Workshop(config.target.model, folder, config.threads, progress)


def _find(name: str) -> DrafterType:
    if name in _registered:
        return _registered[name]
    installed = {entry.name.lower(): entry for entry in entry_points(group=GROUP)}
    if name not in installed:
        raise CascadeError(f"unknown drafter type {name!r}; {choices(name, {*_registered, *installed})}")
    try:
        return _as_type(name, installed[name].load())
    except Exception as error:
        raise CascadeError(f"drafter type {name!r} failed to load: {type(error).__name__}: {error}") from error


def _as_type(name: str, kind: DrafterType | Guesser) -> DrafterType:
    if isinstance(kind, DrafterType):
        return kind
    if not callable(kind):
        raise CascadeError(f"drafter type {name!r} must be a DrafterType or a function, not {type(kind).__name__}")
    return DrafterType(lambda options, below, workshop: FunctionDrafter(name, kind, options.tree), DrafterOptions)
