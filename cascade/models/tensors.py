"""A model's tensors, read one at a time."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from cascade.errors import CascadeError

DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


class Tensors(ABC):
    """Tensors by name, less the base model's prefix, which some checkpoints have and some lack."""

    def __init__(self, name: str, entries: Sequence[tuple[str, str, int]]) -> None:
        """Each entry has a tensor's key, its type and its number of elements."""
        self.name = name
        self.on_read: Callable[[int], None] = lambda elements: None
        self._keys = {key.removeprefix("model.").removeprefix("transformer."): key for key, _, _ in entries}
        self.unread = set(self._keys)
        elements: Counter[str] = Counter()
        for _, dtype, count in entries:
            elements[dtype] += count
        self.elements, self.dtype = elements.total(), max(elements, key=elements.__getitem__, default="none")
        if self.dtype not in DTYPES.values():
            raise CascadeError(f"{name} has weights of type {self.dtype}; supported are {', '.join(DTYPES.values())}")

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def find(self, name: str) -> torch.Tensor | None:
        return self._fetch(self._keys[name]) if name in self._keys else None

    def read(self, name: str, *shape: int) -> torch.Tensor:
        if (tensor := self.find(name)) is None:
            raise CascadeError(f"{self.name} has no tensor {name}, which its config.json calls for")
        if tensor.shape != shape:
            raise CascadeError(
                f"{name} of {self.name} has shape {tuple(tensor.shape)}, but config.json implies {shape}"
            )
        self.on_read(tensor.numel())
        self.unread.discard(name)
        return tensor

    def everything(self) -> dict[str, torch.Tensor]:
        """By their keys as stored."""
        return {key: self._fetch(key) for key in self._keys.values()}

    @abstractmethod
    def _fetch(self, key: str) -> torch.Tensor: ...


class FileTensors(Tensors):
    def __init__(self, name: str, files: Sequence[Path]) -> None:
        self._files: dict[str, Path] = {}
        entries = []
        for path in files:
            try:
                with safe_open(path, "pt") as file:
                    for key in file.keys():  # noqa: SIM118 - the file is not iterable
                        header, self._files[key] = file.get_slice(key), path
                        entries.append(
                            (key, DTYPES.get(header.get_dtype(), header.get_dtype()), math.prod(header.get_shape()))
                        )
            except (OSError, SafetensorError) as error:
                raise CascadeError(f"cannot read {path.name} of {name}: {error}") from error
        super().__init__(name, entries)

    def _fetch(self, key: str) -> torch.Tensor:
        """A view of the file. Each has its own mapping, so that its pages leave memory with it."""
        with safe_open(self._files[key], "pt") as file:
            tensor: torch.Tensor = file.get_tensor(key)
        return tensor


class HeldTensors(Tensors):
    """Tensors that are already in memory."""

    def __init__(self, name: str, weights: Mapping[str, torch.Tensor]) -> None:
        self._weights = weights
        super().__init__(name, [(k, str(w.dtype).removeprefix("torch."), w.numel()) for k, w in weights.items()])

    def _fetch(self, key: str) -> torch.Tensor:
        return self._weights[key]


class ModuleTensors(HeldTensors):
    def __init__(self, name: str, module: torch.nn.Module) -> None:
        super().__init__(name, {key: weight.detach() for key, weight in module.named_parameters()})  # a tied head once
