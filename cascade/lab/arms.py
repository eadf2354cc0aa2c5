"""The setups that are compared. They share weights, and nothing else."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cascade.config import Config, ConfigSource, DrafterConfig, read_config
from cascade.engine import Cascade
from cascade.errors import CascadeError
from cascade.plugins import drafter_types, open_config
from cascade.prompt_files import PromptRow, read_prompts
from cascade.results import short_name

PLAIN = "plain"
PromptSource = str | os.PathLike[str] | Sequence[Any] | None


@dataclass(frozen=True)
class Arm:
    name: str
    llm: Cascade
    plain: str  # the arm whose text this one's should equal


def with_drafters(
    config: Config, drafters: Iterable[DrafterConfig | Mapping[str, Any]], auto_copy: bool = False
) -> Config:
    return config.model_copy(update={"drafters": tuple(map(DrafterConfig.parse, drafters)), "auto_copy": auto_copy})


def label(drafter: DrafterConfig) -> str:
    return short_name(str((drafter.model_extra or {}).get("model", drafter.type)))


def variants(config: Config) -> dict[str, Config]:
    """Plain decoding, each drafter alone, the first as a fixed chain and as a fixed tree, and the whole cascade."""
    found = {PLAIN: with_drafters(config, [])}
    if not config.drafters:
        raise CascadeError("the config has no drafters, so there is nothing to compare with plain decoding")
    for drafter in config.drafters if len(config.drafters) > 1 else ():
        found[unique(f"{label(drafter)} alone", found)] = with_drafters(config, [drafter])
    if "tree" in type(drafter_types(config)[0][1]).model_fields:
        for policy in "chain", "tree":
            found[policy] = with_drafters(config, [config.drafters[0].model_dump() | {"tree": {"policy": policy}}])
    return found | {"cascade": config}


def unique(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    return next(
        option for option in (name, *(f"{name} ({n})" for n in range(2, len(names) + 3))) if option not in names
    )


def build_arms(sources: Sequence[ConfigSource | Config], only: Sequence[str], progress: bool) -> list[Arm]:
    """From one config, its variants, or `only` some of them. From several, each one, beside its own plain decoding."""
    if len(sources) == 1:
        config, workshop = open_config(sources[0], progress)
        found = variants(config)
        if stray := set(only) - set(found):
            raise CascadeError(f"there is no arm {min(stray)!r}; choose from {', '.join(found)}")
        return [Arm(name, Cascade(found[name], workshop), PLAIN) for name in found if name in (PLAIN, *(only or found))]
    if only:
        raise CascadeError("arms can be chosen only with a single config")
    arms: list[Arm] = []
    plains: dict[str, str] = {}
    read, workshop = [read_config(source) for source in sources], open_config(sources[0], progress)[1]
    for source, (config, folder) in zip(sources, read, strict=True):
        shop = workshop.beside(config.target.model, folder, config.threads)
        key = repr((shop.target.name, config.target.model_dump(exclude={"model"}), config.sampling))
        name = unique(
            Path(source).stem if isinstance(source, str | os.PathLike) else "config", [PLAIN, *(a.name for a in arms)]
        )
        if key not in plains:
            plains[key] = f"{PLAIN} for {name}" if plains else PLAIN
            arms.append(Arm(plains[key], Cascade(with_drafters(config, []), shop), plains[key]))
        arms.append(Arm(name, Cascade(config, shop), plains[key]))
    return arms


def prompt_rows(source: PromptSource, per_category: int | None = None) -> list[PromptRow]:
    """From a file, from a list of strings or conversations, or with None, the built-in set."""
    if source is None or isinstance(source, str | os.PathLike):
        return read_prompts(None if source is None else Path(source), per_category)
    if not source:
        raise CascadeError("there are no prompts")
    return [PromptRow(index + 1, index, "all", prompt) for index, prompt in enumerate(source)]
