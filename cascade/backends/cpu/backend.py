"""Packs a checkpoint's tensors for the kernels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cascade.backends.cpu.formats import Element, cache_format, weight_format
from cascade.backends.cpu.isa import Isa
from cascade.backends.cpu.kernels import load_kernels
from cascade.backends.cpu.memory import Arena
from cascade.backends.cpu.model import MAX_ROWS, CpuModel
from cascade.backends.cpu.packing import Packed, Packer
from cascade.backends.cpu.recorder import Table
from cascade.core.model import ModelInfo
from cascade.models.ops import Network

ELEMENTS = {torch.float32: Element.FLOAT32, torch.bfloat16: Element.BFLOAT16, torch.float16: Element.FLOAT16}


class CpuBackend:
    def __init__(self, dtype: str, isa: Isa, threads: int, progress: bool = False, cache_like: str = "") -> None:
        """Keys and values are kept as they would be beside weights of type `cache_like`, if that is given."""
        self.dtype, self.threads = dtype, threads
        self.kernels = load_kernels(weight_format(isa, dtype), cache_format(isa, cache_like or dtype), progress)
        self._arena = Arena()
        self._packer = Packer(dtype, self.kernels, self._arena, threads)
        self._weight_bytes = 0

    def vector(self, values: torch.Tensor) -> NDArray[np.float32]:
        return values.to(torch.float32, copy=True).numpy()

    def table(self, values: torch.Tensor) -> Table:
        dtype = torch.float16 if self.dtype == "int8" else getattr(torch, self.dtype)
        data = self._arena.take(values.numel() * dtype.itemsize)
        torch.from_numpy(data).view(dtype).view(values.shape).copy_(values)
        return Table(data, values.shape[1], ELEMENTS[dtype])

    def matrix(self, parts: Sequence[torch.Tensor], bias: torch.Tensor | None = None) -> Packed:
        packed = self._packer.pack(parts, None if bias is None else self.vector(bias))
        self._weight_bytes += packed.nbytes
        return packed

    def bind(self, name: str, network: Network) -> CpuModel:
        shape = network.shape
        info = ModelInfo(name, "numba", self.dtype, shape.vocabulary, shape.context, self._weight_bytes, MAX_ROWS)
        return CpuModel(replace(info, held_bytes=self._arena.used), network, self.kernels, self.threads)
