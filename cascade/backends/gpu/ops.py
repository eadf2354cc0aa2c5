"""The operations, as Triton launches whose sizes depend only on the bucket."""

from dataclasses import dataclass
from math import gcd

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from cascade.backends.gpu import attention, linear, rowwise, states
from cascade.backends.gpu.overlap import Card
from cascade.backends.gpu.table import OUTPUTS, ROWS, SPLITS, Bucket
from cascade.backends.reference import Linear
from cascade.models.ops import Activation, Attention, Norm, Shape

NO_WINDOW = 2**30
ATTENTION_PROGRAMS = 512  # about as many as a large card holds at once; each takes tasks in turn


def block_queries(shape: Shape, dtype: torch.dtype) -> int:
    """Queries in an attention task: those of 16 rows, as far as the registers hold them, and at least one row's."""
    group = int(next_power_of_2(shape.heads // shape.kv_heads))
    return max(16 if dtype.itemsize == 4 else min(16 * group, 64), group)


@dataclass
class Rows:
    live: Tensor  # on the device: how many of the rows are real
    data: Tensor  # [rows, width]
    pending: Tensor | None = None  # [parts, rows, width]: a product that the next norm must add to `data`
    matrix: Linear | None = None  # still to multiply `data` by; the operation that takes the product decides how


class TritonOps:
    def __init__(self, shape: Shape, table: Tensor, bucket: Bucket, dtype: torch.dtype, card: Card) -> None:
        self.shape, self.table, self.bucket, self.dtype, self.card = shape, table, bucket, dtype, card
        self._kept = self._taken = 0  # columns

    def embed(self, tokens: Tensor, positions: Tensor | None) -> Rows:
        """This kernel starts only once the table is complete, so that all later ones may read that at once."""
        y = self._empty(self.bucket.rows, tokens.shape[1])
        self.card.launch(rowwise.embed, (len(y),), self.table, tokens, positions, y, *_widths(y), launch_pdl=False)
        return Rows(self.table[ROWS:], y)

    def norm(self, x: Rows, norm: Norm) -> Rows:
        x = Rows(x.live, self.multiply(x, whole=True)[0]) if x.matrix else x
        y, parts, x.pending = self._empty(*x.data.shape, dtype=self.dtype), x.pending, None
        stride, count = (0, 0) if parts is None else (parts.stride(0), len(parts))
        arguments = x.live, x.data, parts, stride, norm.weight, norm.bias, y, norm.epsilon, count, *_widths(y)
        self.card.launch(rowwise.norm, (len(y),), *arguments, num_warps=8)
        return Rows(x.live, y)

    def linear(self, x: Rows, matrix: Linear, onto: Rows | None = None) -> Rows:
        product = Rows(x.live, x.data.to(self.dtype), matrix=matrix)
        return Rows(x.live, onto.data, self.multiply(product)) if onto else product

    def activate(self, x: Rows, activation: Activation, gated: bool) -> Rows:
        return Rows(x.live, self.multiply(x, whole=True, activation=activation, gated=gated)[0])

    def attend(self, qkv: Rows, layer: Attention) -> Rows:
        shape, table, rows, parts = self.shape, self.table, self.bucket.rows, self.multiply(qkv)
        queries, y = (self._empty(rows, shape.heads * shape.head_size, dtype=self.dtype) for _ in range(2))
        norms = [norm and norm.weight for norm in (layer.query_norm, layer.key_norm)]
        epsilon = layer.query_norm.epsilon if layer.query_norm else 0.0
        frequencies, turn_scale = (shape.rotary.frequencies, shape.rotary.scale) if shape.rotary else (None, 1.0)
        heads, head = (shape.heads, shape.kv_heads), (shape.head_size, max(16, next_power_of_2(shape.head_size)))
        group = gcd(shape.kv_heads, 4)
        given = table, parts, parts.stride(0), queries, *norms, frequencies, layer.layer, epsilon, turn_scale
        grid = (shape.heads + 2 * shape.kv_heads) // group, rows
        self.card.launch(attention.store, grid, *given, len(parts), *heads, *head, group, num_warps=group)

        cells = rows, shape.heads, SPLITS
        sums = self._empty(*cells, shape.head_size), self._empty(*cells), self._empty(*cells)
        given = table, queries, *sums, layer.layer, layer.window or NO_WINDOW, layer.scale
        sizes = *heads, *head, block_queries(shape, self.dtype)
        grid = shape.kv_heads, 2 if table.is_cpu else cdiv(ATTENTION_PROGRAMS, shape.kv_heads)
        self.card.launch(attention.attend, grid, *given, *sizes, num_stages=2)
        grid = shape.heads // group, rows
        self.card.launch(attention.combine, grid, table, *sums, y, shape.heads, *head, group, num_warps=group)
        return Rows(qkv.live, y)

    def outputs(self, x: Rows) -> Rows:
        y = self._empty(self.bucket.outputs, x.data.shape[1], dtype=x.data.dtype)
        self.card.launch(rowwise.gather, (len(y),), self.table, x.data, y, *_widths(y))
        return Rows(self.table[OUTPUTS:], y)

    def keep(self, x: Rows) -> None:
        assert x.pending is None
        self.card.launch(states.keep, _pieces(x.data), self.table, x.data, self._kept, x.data.shape[1])
        self._kept += x.data.shape[1]

    def inputs(self, width: int) -> Rows:
        """Like `embed`, this may be a pass's first kernel."""
        y = self._empty(self.bucket.rows, width)
        self.card.launch(states.fetch, _pieces(y), self.table, y, self._taken, width, launch_pdl=False)
        self._taken += width
        return Rows(self.table[ROWS:], y)

    def merge(self, x: Rows, y: Rows) -> Rows:
        merged = self._empty(*x.data.shape, dtype=self.dtype)
        self.card.launch(states.merge, _pieces(merged), self.table, x.data, y.data, merged, merged.shape[1])
        return Rows(x.live, merged)

    def multiply(
        self, x: Rows, whole: bool = False, activation: Activation | None = None, gated: bool = False
    ) -> Tensor:
        """Carry out a `linear`: [parts, rows, outputs], in one part if `whole`. Only an activation narrows it."""
        assert x.matrix
        rows, (outputs, inputs) = len(x.data), x.matrix.weight.shape
        part = cdiv(inputs, linear.GRAIN * (1 if whole else linear.parts_for(outputs, inputs))) * linear.GRAIN
        count = cdiv(inputs, part)
        tile = linear.tile_for(rows, x.matrix.weight, self.dtype.itemsize, self.card)
        y = self._empty(count, rows, outputs // (1 + gated), dtype=self.dtype if activation else torch.float32)
        operands = x.live, x.data, x.matrix.weight, x.matrix.scales, x.matrix.bias, y, y.stride(0)
        sizes = (
            outputs,
            inputs,
            part,
            activation,
            int(gated),
            tile.rows,
            tile.columns,
            tile.step,
            tile.ahead,
            tile.brief,
        )
        grid = rows // tile.rows, cdiv(outputs, tile.columns), count
        self.card.launch(linear.linear, grid, *operands, *sizes, num_stages=tile.stages, num_warps=tile.warps)
        return y

    def _empty(self, *size: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(size, dtype=dtype, device=self.table.device)


def _widths(rows: Tensor) -> tuple[int, int]:
    return rows.shape[1], next_power_of_2(rows.shape[1])


def _pieces(rows: Tensor) -> tuple[int, int]:
    return len(rows), cdiv(rows.shape[1], states.PIECE.value)
