"""Lays a matrix out in panels, on all threads."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from cascade.backends.cpu.formats import RUN, Element
from cascade.backends.cpu.kernels import Kernels
from cascade.backends.cpu.memory import Arena, address, round_up
from cascade.backends.cpu.whole import Scaling, as_int16
from cascade.backends.quantise import quantise

BLOCK_WEIGHTS = 1 << 20  # packed at a time, so that no temporary is large


@dataclass(frozen=True)
class Packed:
    data: NDArray[np.uint8]
    outputs: int
    steps: int
    bias: NDArray[np.float32] | None
    # For whole numbers:
    units: NDArray[np.float32] | None = None  # of each output's weights
    longest: float = 0  # the Euclidean length up to which a run of inputs cannot overflow a sum
    strays: NDArray[np.int32] | None = None
    stray_starts: NDArray[np.int32] | None = None  # one for each output, and the end

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + (0 if self.strays is None else self.strays.nbytes)


class Packer:
    def __init__(self, dtype: str, kernels: Kernels, arena: Arena, threads: int) -> None:
        self._dtype, self._kernels, self._arena, self._threads = getattr(torch, dtype), kernels, arena, threads

    def pack(self, parts: Sequence[torch.Tensor], bias: NDArray[np.float32] | None) -> Packed:
        """The parts are [outputs, inputs] each, and their outputs follow one another."""
        form, outputs, inputs = self._kernels.weights, sum(map(len, parts)), parts[0].shape[1]
        panel, steps = form.isa.panel, -(-inputs // form.depth)
        if any(len(part) % panel for part in parts[:-1]):
            parts = [torch.cat(list(parts))]
        data = self._arena.take(-(-outputs // panel) * steps * form.step_bytes)
        blocks = (block for part in parts for block in part.split(round_up(BLOCK_WEIGHTS // inputs + 1, panel)))
        jobs, sink = [], address(data)
        with ThreadPoolExecutor(self._threads) as pool:
            for block in blocks:
                jobs.append(pool.submit(self._place, *self._convert(block.cpu()), sink))
                sink += len(block) // panel * steps * form.step_bytes
        scalings = [scaling for job in jobs if (scaling := job.result())]
        if not scalings:
            return Packed(data, outputs, steps, bias)
        # By Cauchy and Schwarz, a run's sum is at most the product of the two lengths. Rounding lengthens the inputs.
        longest = 0.999 * 2**31 / max(1, *(scaling.heaviest for scaling in scalings)) - RUN**0.5 / 2
        units = np.concatenate([scaling.units for scaling in scalings])
        starts = np.concatenate([[0], *(scaling.counts for scaling in scalings)]).cumsum(dtype=np.int32)
        if not starts[-1]:
            return Packed(data, outputs, steps, bias, units, longest)
        strays = self._arena.take(4 * int(starts[-1])).view(np.int32)
        np.concatenate([scaling.strays for scaling in scalings], out=strays)
        return Packed(data, outputs, steps, bias, units, longest, strays, starts)

    def _convert(self, block: torch.Tensor) -> tuple[torch.Tensor, Scaling | None]:
        """This is torch's part, which has threads of its own."""
        if self._dtype != torch.int8:
            return block.to(self._dtype).contiguous(), None
        numbers, units = quantise(block)
        return numbers.contiguous(), Scaling(units.numpy(), 127 * RUN**0.5)

    def _place(self, block: torch.Tensor, scaling: Scaling | None, sink: int) -> Scaling | None:
        form = self._kernels.weights
        if form.weight == Element.INT16:
            block, scaling = as_int16(block, self._kernels.split)
        if any(padding := (0, -block.shape[1] % form.depth, 0, -len(block) % form.isa.panel)):
            block = functional.pad(block, padding)
        sizes = len(block), block.shape[1] // form.depth, form.isa.panel, form.depth * form.weight_bytes
        self._kernels.interleave.ctypes(block.data_ptr(), sink, *sizes)
        return scaling
