"""Packs a checkpoint's tensors for the kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace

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
from cascade.models.ops import Network

BLOCK_WEIGHTS = 1 << 20  # packed at a time, so that no temporary is large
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

    def matrix(self, parts: Sequence[torch.Tensor], bias: torch.Tensor | None = None) -> Packed:
        form, outputs, inputs = self.kernels.weights, sum(map(len, parts)), parts[0].shape[1]
        panel, depth = form.isa.panel, form.depth
        if any(len(part) % panel for part in parts[:-1]):
            parts = [torch.cat(list(parts))]
        steps = round_up(inputs, depth) // depth
        data, panels = self._take((round_up(outputs, panel) // panel, steps, panel, depth), getattr(torch, self.dtype))
        scales, heaviest, first, run = [], 1, 0, math.gcd(steps, 32)
        for block in (block for part in parts for block in part.split(round_up(BLOCK_WEIGHTS // inputs + 1, panel))):
            if self.dtype == "int8":
                block, factors = quantise(block)
                scales.append(factors)
                heaviest = max(heaviest, int(block.abs().sum(1, dtype=torch.int32).max()))
            if len(block) % panel or inputs % depth:
                block = functional.pad(block, (0, -inputs % depth, 0, -len(block) % panel))
            # Two copies beat one: a panel's rows lie a power of two apart, and would evict each other from cache.
            runs = block.reshape(-1, panel, steps // run, run, depth).transpose(1, 2).contiguous()
            panels[first : (first := first + len(runs))].view(-1, steps // run, run, panel, depth).copy_(
                runs.transpose(2, 3)
            )
        self._weight_bytes += data.nbytes
        # Inputs are scaled so that no output's 32-bit sum can overflow.
        levels = min(127 if form.operand == Element.INT8 else 32767, (2**31 - 1) // heaviest)
        kept_bias = None if bias is None else self.vector(bias)
        return Packed(data, outputs, steps, kept_bias, torch.cat(scales).numpy() if scales else None, levels)

    def bind(self, name: str, network: Network) -> CpuModel:
        shape = network.shape
        info = ModelInfo(name, "numba", self.dtype, shape.vocabulary, shape.context, self._weight_bytes, MAX_ROWS)
        return CpuModel(replace(info, held_bytes=self._arena.used), network, self.kernels, self.threads)

    def _take(self, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[NDArray[np.uint8], torch.Tensor]:
        data = self._arena.take(int(np.prod(shape)) * dtype.itemsize)
        return data, torch.from_numpy(data).view(dtype).view(shape)
