"""A checkpoint's safetensors files, read one tensor at a time."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from cascade.errors import CascadeError

DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


class Tensors:
    """Tensors by name, less the base model's prefix, which some checkpoints have and some lack."""

    def __init__(self, name: str, files: Sequence[Path]) -> None:
        self.name = name
        self.on_read: Callable[[int], None] = lambda elements: None
        self._places: dict[str, tuple[Path, str]] = {}
        elements: dict[str, int] = {}
        for path in files:
            try:
                with safe_open(path, "pt") as file:
                    for key in file.keys():  # noqa: SIM118 - the file is not iterable
                        self._places[key.removeprefix("model.").removeprefix("transformer.")] = path, key
                        header = file.get_slice(key)
                        elements[header.get_dtype()] = elements.get(header.get_dtype(), 0) + math.prod(
                            header.get_shape()
                        )
            except (OSError, SafetensorError) as error:
                raise CascadeError(f"cannot read {path.name} of {name}: {error}") from error
        self.elements = sum(elements.values())
        commonest = max(elements, key=elements.__getitem__, default="none")
        if commonest not in DTYPES:
            raise CascadeError(f"{name} has weights of type {commonest}; supported are {', '.join(DTYPES)}")
        self.dtype = DTYPES[commonest]

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def read(self, name: str, *shape: int) -> torch.Tensor:
        """A view of the file. Each has its own mapping, so that its pages leave memory with it."""
        if name not in self._places:
            raise CascadeError(f"{self.name} has no tensor {name}, which its config.json calls for")
        path, key = self._places[name]
        with safe_open(path, "pt") as file:
            tensor: torch.Tensor = file.get_tensor(key)
        if tensor.shape != shape:
            raise CascadeError(f"{key} of {self.name} has shape {tuple(tensor.shape)}, but config.json implies {shape}")
        self.on_read(tensor.numel())
        return tensor
