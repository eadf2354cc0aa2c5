"""Puts a config's stages together, with the target's int8 copy on top of its drafters where that pays."""

from cascade.config import Config, DrafterConfig
from cascade.core.draft import Drafter
from cascade.core.model import ModelInfo
from cascade.core.stage import Stage
from cascade.errors import MustBeFirstError
from cascade.isolation import usual_settings
from cascade.loading import Role
from cascade.machine import free_bytes
from cascade.plugins import drafter_types
from cascade.workshop import Workshop

COPY = DrafterConfig(type="int8_copy")
COPY_FROM_BYTES = 1 << 30  # of weights; with fewer, a drafter and the host take too much of a round


@usual_settings()
def assemble(config: Config, workshop: Workshop, role: Role) -> tuple[Config, Stage]:
    """The config as it runs, and its target."""
    workshop = workshop.serving(config.target)
    below = _stack(config, None, workshop)
    model = workshop.load(config.target, role, below.taps if below else ())
    if below and not _needs_target(below) and _copy_pays(config, model.info):
        below = _stack(config.model_copy(update={"drafters": (COPY,)}), below, workshop)
        config = config.model_copy(update={"drafters": (COPY, *config.drafters)})
    return config, Stage(model, below)


def _stack(config: Config, below: Drafter | None, workshop: Workshop) -> Drafter | None:
    for kind, options in reversed(drafter_types(config)):
        if below and (needed := _needs_target(below)):
            raise MustBeFirstError(f"drafter {below.name} reads the target's {needed}, so it must be first")
        below = kind.build(options, below, workshop)
    return below


def _needs_target(drafter: Drafter) -> str:
    return "hidden states" if drafter.taps else "cache" if drafter.borrows_cache else ""


def _copy_pays(config: Config, target: ModelInfo) -> bool:
    """The copy of a float32 target reads a quarter of the bytes. It is left out if memory is short.

    Fixed shapes are left as they are, because under `rejection` a seed repeats its text only with those.
    """
    trees = (getattr(options, "tree", None) for _, options in drafter_types(config))
    return (
        config.auto_copy
        and (target.backend, target.dtype) == ("numba", "float32")
        and target.weight_bytes >= COPY_FROM_BYTES
        and all(getattr(tree, "policy", "auto") == "auto" for tree in trees)
        and free_bytes() > target.weight_bytes // 2
    )
