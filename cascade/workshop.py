"""Finds and loads what a config names."""

from pathlib import Path

from cascade.config import ModelConfig
from cascade.core.model import Model
from cascade.loading import Role, load_model
from cascade.models.checkpoint import Checkpoint
from cascade.models.sources import Source
from cascade.models.translation import TranslatedModel, same_ids


class Workshop:
    """Engines that are built from one workshop, or from its `beside`, share their weights."""

    def __init__(
        self, target: str, folder: Path, threads: int | None, progress: bool, sources: dict[str, Source] | None = None
    ) -> None:
        self.folder, self.threads, self.progress = folder, threads, progress
        self._sources = {} if sources is None else sources
        self._models: dict[tuple[object, ...], Model] = {}
        self.target = self.source(target)

    @property
    def loaded(self) -> list[Model]:
        return list(self._models.values())

    def beside(self, target: str, folder: Path, threads: int | None) -> "Workshop":
        """A workshop for another config."""
        other = Workshop(target, folder, threads, self.progress, self._sources)
        other._models = self._models
        return other

    def locate(self, name: str) -> str:
        """A path is looked for beside the config first. Anything else is left as it is."""
        beside = self.folder / Path(name).expanduser()
        return str(beside) if name not in self._sources and beside.exists() else name

    def source(self, name: str) -> Source:
        if (name := self.locate(name)) not in self._sources:
            self._sources[name] = Checkpoint(name, self.progress)
        return self._sources[name]

    def load(self, config: ModelConfig, role: Role = "drafter") -> Model:
        source = self.source(config.model)
        key = source, config.dtype, config.device, config.backend, role, self.threads
        if key not in self._models:
            self._models[key] = load_model(source, config, role, self.threads, self.progress)
        return self._models[key]

    def load_drafter(self, config: ModelConfig) -> Model:
        """The model, taking and giving the target's token ids. One with no tokenizer is taken to share the target's."""
        model, ours, theirs = self.load(config), self.source(config.model).tokenizer, self.target.tokenizer
        return model if ours is None or same_ids(ours, theirs) else TranslatedModel(model, ours, theirs)
