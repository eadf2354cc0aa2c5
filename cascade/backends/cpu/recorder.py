"""The operations, as steps for the kernels to run later."""

import math
import weakref
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cascade.backends.cpu.compiler import Kernel
from cascade.backends.cpu.formats import RUN, Element
from cascade.backends.cpu.kernels import Kernels
from cascade.backends.cpu.memory import address, aligned, round_up
from cascade.backends.cpu.packing import Packed
from cascade.backends.cpu.records import PAD, STEP, Count, Function
from cascade.backends.cpu.rowwise import LOG2_E
from cascade.backends.cpu.strays import SCRATCH
from cascade.backends.cpu.tile import WIDEST, piece_steps
from cascade.models.ops import Activation, Attention, Norm, Shape

Step = dict[str, float]
Vector = NDArray[np.float32]
TASK_BYTES = 512 << 10  # of weights; a thread that helps with a smaller task would spend too long starting to prefetch
MOST_TASKS = 16  # for each thread


@dataclass(frozen=True)
class Table:
    data: NDArray[np.uint8]
    width: int
    element: Element


@dataclass(eq=False)
class Rows:
    """A buffer that some step will fill. It is reused once the forward pass lets go of this object."""

    address: int
    pitch: int
    width: int
    count: Count
    open_step: Step | None = None  # the step that fills it, if a linear layer may still choose the element type
    writers: list[int] = field(default_factory=list)  # the numbers of the steps that have it as their sink


class Recorder:
    def __init__(self, shape: Shape, kernels: Kernels, threads: int, max_rows: int) -> None:
        self.shape, self.kernels, self.threads, self.max_rows = shape, kernels, threads, max_rows
        self.steps: list[Step] = []
        self.buffers: list[NDArray[np.uint8]] = []
        self.query_pitch = round_up(4 * shape.head_size, PAD)
        self.widest = SCRATCH  # the most floats that a step needs in scratch
        self.kept: list[Vector] = []  # [max_rows, width] each, like `given`
        self.given: list[Vector] = []
        self._free: dict[int, list[int]] = defaultdict(list)

    def program(self, logits: Rows) -> NDArray[np.void]:
        """All the steps, and one more that ranks the logits. Each pass puts its own array in place of `logits`."""
        self._add(self.kernels.rank, logits, logits)
        return np.array([tuple(step.get(name, 0) for name in STEP.names or ()) for step in self.steps], STEP)

    def embed(self, tokens: Table, positions: Table | None) -> Rows:
        y = self._rows(tokens.width, Count.ROWS)
        tables = {"weights": address(tokens.data), "bias": address(positions.data if positions else None)}
        self._add(self.kernels.embed, None, y, element=tokens.element, **tables)
        return y

    def norm(self, x: Rows, norm: Norm) -> Rows:
        fields = {"weights": address(norm.weight), "bias": address(norm.bias), "epsilon": norm.epsilon}
        return self._transform(x, Function.NORM, x.width, **fields)

    def activate(self, x: Rows, activation: Activation, gated: bool) -> Rows:
        return self._transform(x, Function[activation.upper()], x.width // 2 if gated else x.width, gated=gated)

    def outputs(self, x: Rows) -> Rows:
        y = self._rows(x.width, Count.OUTPUTS)
        self._add(self.kernels.transform, x, y, function=Function.GATHER)
        return y

    def keep(self, x: Rows) -> None:
        self._add(self.kernels.transform, x, self._lasting(x.width, self.kept), function=Function.COPY)

    def inputs(self, width: int) -> Rows:
        return self._lasting(width, self.given)

    def merge(self, x: Rows, y: Rows) -> Rows:
        return self._transform(x, Function.MERGE, x.width, onto=y.address, onto_pitch=y.pitch)

    def linear(self, x: Rows, matrix: Packed, onto: Rows | None = None) -> Rows:
        form = self.kernels.weights
        if form.operand != Element.FLOAT32:
            step = x.open_step or (x := self._transform(x, Function.COPY, x.width)).open_step
            assert step is not None
            step.update(element=form.operand, longest=min(matrix.longest, step.get("longest", math.inf)))
        y = self._rows(matrix.outputs, x.count)
        shares = min(max(matrix.data.nbytes // (TASK_BYTES * self.threads), 1), MOST_TASKS)
        self._add(
            self.kernels.linear,
            x,
            y,
            tasks=min(self.threads * shares, -(-matrix.outputs // (WIDEST * form.isa.panel))),
            product=self.kernels.weight_product.address,
            weights=address(matrix.data),
            panel=form.isa.panel,
            panel_pitch=matrix.steps * form.step_bytes,
            steps=matrix.steps,
            piece=piece_steps(form, matrix.steps),
            units=address(matrix.units),
            bias=address(matrix.bias),
            onto=onto.address if onto else 0,
            onto_pitch=onto.pitch if onto else 0,
        )
        if matrix.strays is not None:
            self._add_strays(x, matrix, onto or y)
        return onto or y

    def attend(self, qkv: Rows, attention: Attention) -> Rows:
        shape, kernels = self.shape, self.kernels
        queries = self._rows(shape.heads * self.query_pitch // 4, Count.ROWS)
        y = self._rows(shape.heads * shape.head_size, Count.ROWS)
        layer: Step = {"layer": attention.layer, "panel": kernels.cache.isa.panel, "window": attention.window or 0}
        if attention.query_norm and attention.key_norm:
            layer["weights"] = address(attention.query_norm.weight)
            layer["key_weights"] = address(attention.key_norm.weight)
            layer["epsilon"] = attention.query_norm.epsilon
        self._add(kernels.store, qkv, queries, tasks=shape.kv_heads, scale=attention.scale * LOG2_E, **layer)
        self._add(kernels.attend, queries, y, count=Count.BLOCKS, product=kernels.cache_product.address, **layer)
        return y

    def _add_strays(self, x: Rows, matrix: Packed, y: Rows) -> None:
        by_input, strays, starts = self._rows(x.width, x.count), address(matrix.strays), address(matrix.stray_starts)
        self._add(self.kernels.lay_out, x, by_input, tasks=-(-x.width // RUN), steps=matrix.steps)
        self._add(self.kernels.add_strays, by_input, y, tasks=self.threads, weights=strays, starts=starts)

    def _transform(self, x: Rows, function: Function, width: int, **fields: float) -> Rows:
        y = self._rows(width, x.count)
        y.open_step = self._add(self.kernels.transform, x, y, function=function, **fields)
        self.widest = max(self.widest, width)
        return y

    def _add(self, kernel: Kernel, x: Rows | None, y: Rows, **fields: float) -> Step:
        source = {"source": x.address, "source_pitch": x.pitch} if x else {}
        sink = {"sink": y.address, "sink_pitch": y.pitch, "width": y.width, "count": y.count}
        y.writers.append(len(self.steps))
        self.steps.append({"kernel": kernel.address, **source, **sink, **fields})
        return self.steps[-1]

    def _pitch(self, width: int) -> int:
        return 4 * round_up(width, self.kernels.weights.isa.panel) + PAD

    def _lasting(self, width: int, views: list[Vector]) -> Rows:
        """A buffer that Python reads or writes between passes."""
        data = aligned(self.max_rows * self._pitch(width))
        views.append(data.view(np.float32).reshape(self.max_rows, -1)[:, :width])
        return Rows(address(data), self._pitch(width), width, Count.ROWS)

    def _rows(self, width: int, count: Count) -> Rows:
        pitch = self._pitch(width)
        if not (free := self._free[pitch]):
            self.buffers.append(aligned(self.max_rows * pitch))
            free.append(address(self.buffers[-1]))
        rows = Rows(free.pop(), pitch, width, count)
        weakref.finalize(rows, free.append, rows.address)
        return rows
