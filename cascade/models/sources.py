"""Where a model comes from: files, or an object that the application has already loaded."""

from collections.abc import Container
from typing import Any, Protocol

import torch

from cascade.errors import CascadeError
from cascade.models.tensors import ModuleTensors, Tensors


class Source(Protocol):
    name: str
    config: Any
    device: torch.device | None  # where it already is

    @property
    def tokenizer(self) -> Any:
        """None if it has none."""

    @property
    def generation(self) -> Any:
        """Its transformers generation config."""

    def unreadable(self) -> str | None:
        """Why its tensors alone do not say what it computes, if they do not."""

    def tensors(self) -> Tensors: ...

    def module(self, dtype: str, device: torch.device) -> Any:
        """The transformers model."""


class LoadedModel:
    """The application's model is only read, and never changed."""

    def __init__(self, model: Any, tokenizer: Any, taken: Container[str] = ()) -> None:
        if not (hasattr(model, "named_parameters") and hasattr(model, "generation_config")):
            raise CascadeError(f"expected a transformers causal language model, not {type(model).__name__}")
        self._model: Any = model
        self.name = self._model.config.name_or_path or type(model).__name__
        while self.name in taken:
            self.name += "'"
        self.config, self.generation, self.tokenizer = self._model.config, self._model.generation_config, tokenizer
        self.device: torch.device | None = self._model.device

    def unreadable(self) -> str | None:
        for module in self._model.modules():
            if not type(module).__module__.startswith(("transformers.", "torch.nn.modules.")):
                return f"a {type(module).__name__} module"
            hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
            # transformers installs hooks of its own, which only record outputs.
            if "forward" in vars(module) or any(not hook.__module__.startswith("transformers.") for hook in hooks):
                return "forward hooks"
        return None

    def tensors(self) -> Tensors:
        return ModuleTensors(self.name, self._model)

    def module(self, dtype: str, device: torch.device) -> Any:
        own = str(self._model.dtype).removeprefix("torch.")
        if dtype not in ("auto", own) or device != self.device:
            raise CascadeError(f"{self.name} is loaded in {own} on {self.device}; convert or move it yourself")
        if self._model.training:
            raise CascadeError(f"{self.name} is in training mode, where dropout changes its text; call eval() first")
        return self._model
