"""Finds and loads what a config names."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any

from cascade.config import ModelConfig
from cascade.core.model import Model
from cascade.loading import Role, choose_device, load_copy, load_model, load_network
from cascade.models.checkpoint import Checkpoint
from cascade.models.ops import Keeper, Network
from cascade.models.sources import Source
from cascade.models.states import TappedModel
from cascade.models.tensors import Tensors
from cascade.models.translation import TranslatedModel, same_ids


class Workshop:
    """Engines that are built from one workshop, or from its `beside`, share their weights."""

    def __init__(
        self, target: str, folder: Path, threads: int | None, progress: bool, sources: dict[str, Source] | None = None
    ) -> None:
        self.folder, self.threads, self.progress = folder, threads, progress
        self._sources = {} if sources is None else sources
        self._models: dict[tuple[object, ...], Model] = {}
        self.target, self._target_config = self.source(target), ModelConfig(model=target)

    @property
    def loaded(self) -> list[Model]:
        """One model for each set of weights."""
        return [model for model in self._models.values() if not isinstance(model, TappedModel)]

    @property
    def copies(self) -> list[Model]:
        """Those of them that work in a target's caches."""
        return [model for (use, *_), model in self._models.items() if use == "copy"]

    def beside(self, target: str, folder: Path, threads: int | None) -> "Workshop":
        """A workshop for another config."""
        other = Workshop(target, folder, threads, self.progress, self._sources)
        other._models = self._models
        return other

    def serving(self, target: ModelConfig) -> "Workshop":
        """The same workshop, for the drafters of this target."""
        other = copy(self)
        other._target_config = target
        return other

    def locate(self, name: str) -> str:
        """A path is looked for beside the config first. Anything else is left as it is."""
        beside = self.folder / Path(name).expanduser()
        return str(beside) if name not in self._sources and beside.exists() else name

    def source(self, name: str, reader: Any = None) -> Source:
        if (name := self.locate(name)) not in self._sources:
            self._sources[name] = Checkpoint(name, self.progress, reader)
        return self._sources[name]

    def load(self, config: ModelConfig, role: Role = "drafter", taps: tuple[int, ...] = ()) -> Model:
        """With `taps`, its caches also hold the outputs of those layers."""
        source = self.source(config.model)
        model = self._once(config, role, lambda: load_model(source, config, role, self.threads, self.progress))
        if not taps:
            return model
        width = source.config.get_text_config().hidden_size
        return self._once(config, (role, taps), lambda: TappedModel(model, taps, width))

    def load_network(self, config: ModelConfig, read: Callable[[Tensors, Keeper], Network]) -> Model:
        """A drafter's own kind of network, on the back end that the config asks for. It may borrow from the target."""
        source = self.source(config.model)

        def load() -> Model:
            device = choose_device(config, source)
            return load_network(source, read, config, device, "drafter", self.threads, self.progress)

        return self._once(config, self.target, load)

    def load_drafter(self, config: ModelConfig) -> Model:
        """The model, taking and giving the target's token ids. One with no tokenizer is taken to share the target's."""
        model, ours, theirs = self.load(config), self.source(config.model).tokenizer, self.target.tokenizer
        return model if ours is None or same_ids(ours, theirs) else TranslatedModel(model, ours, theirs)

    def load_copy(self) -> Model:
        """The target in int8, able to work in the target's caches."""
        config = self._target_config
        source, target = self.source(config.model), self.load(config, "target").info
        return self._once(config, "copy", lambda: load_copy(source, target, self.threads, self.progress))

    def _once(self, config: ModelConfig, use: object, load: Callable[[], Model]) -> Model:
        key = use, self.source(config.model), config.dtype, config.device, config.backend, self.threads
        if key not in self._models:
            self._models[key] = load()
        return self._models[key]
