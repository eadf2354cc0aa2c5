"""Packs a checkpoint's tensors for the kernels."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from cascade.backends.cpu.formats import Element, cache_format, weight_format
from cascade.backends.cpu.isa import Isa
from cascade.backends.cpu.kernels import load_kernels
from cascade.backends.cpu.memory import Arena, round_up
from cascade.backends.cpu.model import MAX_ROWS, CpuModel
from cascade.backends.cpu.recorder import Packed, Table
from cascade.backends.quantise import quantise
from cascade.core.model import ModelInfo
from cascade.models.decoder import Decoder

ELEMENTS = {torch.float32: Element.FLOAT32, torch.bfloat16: Element.BFLOAT16, torch.float16: Element.FLOAT16}


class CpuBackend:
    def __init__(self, dtype: str, isa: Isa, threads: int, progress: bool = False) -> None:
        self.dtype, self.threads = dtype, threads
        self.kernels = load_kernels(weight_format(isa, dtype), cache_format(isa, dtype), progress)
        self._arena = Arena()
        self._weight_bytes = 0

    def vector(self, values: torch.Tensor) -> NDArray[np.float32]:
        return values.to(torch.float32, copy=True).numpy()

    def table(self, values: torch.Tensor) -> Table:
        dtype = torch.float16 if self.dtype == "int8" else getattr(torch, self.dtype)
        data, view = self._take(values.shape, dtype)
        view.copy_(values)
        return Table(data, values.shape[1], ELEMENTS[dtype])

    def matrix(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Packed:
        form, (outputs, inputs) = self.kernels.weights, weight.shape
        scales, levels = None, 0
        if self.dtype == "int8":
            weight, factors = quantise(weight)
            scales, levels = factors.numpy(), _input_levels(weight, form.operand)
        panel, depth = form.isa.panel, form.depth
        if outputs % panel or inputs % depth:
            weight = functional.pad(weight, (0, -inputs % depth, 0, -outputs % panel))
        panels, steps = round_up(outputs, panel) // panel, round_up(inputs, depth) // depth
        data, view = self._take((panels, steps, panel, depth), getattr(torch, self.dtype))
        view.copy_(weight.unflatten(0, (panels, panel)).unflatten(2, (steps, depth)).transpose(1, 2))
        self._weight_bytes += data.nbytes
        return Packed(data, outputs, steps, None if bias is None else self.vector(bias), scales, levels)

    def bind(self, name: str, decoder: Decoder) -> CpuModel:
        shape = decoder.shape
        info = ModelInfo(name, "numba", self.dtype, shape.vocabulary, shape.context, self._weight_bytes, MAX_ROWS)
        return CpuModel(info, decoder, self.kernels, self.threads)

    def _take(self, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[NDArray[np.uint8], torch.Tensor]:
        data = self._arena.take(int(np.prod(shape)) * dtype.itemsize)
        return data, torch.from_numpy(data).view(dtype).view(shape)


def _input_levels(weight: torch.Tensor, operand: Element) -> int:
    """The largest input for which no output's 32-bit sum can overflow."""
    heaviest = int(np.abs(weight.numpy()).sum(1, dtype=np.int32).max())
    return min(127 if operand == Element.INT8 else 32767, (2**31 - 1) // max(heaviest, 1))
