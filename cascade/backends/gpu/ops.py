"""The operations, as Triton launches whose sizes depend only on the bucket."""

from dataclasses import dataclass

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from cascade.backends.gpu import attention, linear, rowwise
from cascade.backends.gpu.table import OUTPUTS, ROWS, Bucket
from cascade.backends.reference import Linear
from cascade.models.ops import Activation, Attention, Norm, Shape

NO_WINDOW = 2**30
ACTIVATION_BLOCK = 1024


def block_queries(shape: Shape) -> int:
    """Queries in an attention block: whole rows' worth, and at least the 16 that a tensor core takes."""
    return max(16, int(next_power_of_2(shape.heads // shape.kv_heads)))


@dataclass
class Rows:
    live: Tensor  # on the device: how many of the rows are real
    data: Tensor  # [rows, width], or a product's [parts, rows, width]
    pending: Tensor | None = None  # the parts of a product that the next norm must add to `data`


class TritonOps:
    def __init__(self, shape: Shape, table: Tensor, bucket: Bucket, dtype: torch.dtype) -> None:
        self.shape, self.table, self.bucket, self.dtype = shape, table, bucket, dtype

    def embed(self, tokens: Tensor, positions: Tensor | None) -> Rows:
        y = self._empty(self.bucket.rows, tokens.shape[1])
        rowwise.embed[(len(y),)](self.table, tokens, positions, y, *_widths(y))
        return Rows(self.table[ROWS:], y)

    def norm(self, x: Rows, norm: Norm) -> Rows:
        y, parts, x.pending = self._empty(*x.data.shape, dtype=self.dtype), x.pending, None
        stride, count = (0, 0) if parts is None else (parts.stride(0), len(parts))
        arguments = x.live, x.data, parts, stride, norm.weight, norm.bias, y, norm.epsilon, count, *_widths(y)
        rowwise.norm[(len(y),)](*arguments, num_warps=8)
        return Rows(x.live, y)

    def linear(self, x: Rows, matrix: Linear, onto: Rows | None = None) -> Rows:
        rows, (outputs, inputs) = len(x.data), matrix.weight.shape
        step, block_rows = linear.STEP_BYTES // self.dtype.itemsize, min(rows, linear.MOST_ROWS)
        count = linear.parts_for(outputs, inputs, step)
        parts = self._empty(count, rows, outputs)
        operands = x.live, x.data, matrix.weight, matrix.scales, matrix.bias, parts, parts.stride(0)
        sizes = outputs, inputs, cdiv(cdiv(inputs, step), count), step, block_rows, linear.COLUMNS
        linear.linear[rows // block_rows, cdiv(outputs, linear.COLUMNS), count](*operands, *sizes, num_stages=3)
        return Rows(x.live, onto.data, parts) if onto else Rows(x.live, parts)

    def activate(self, x: Rows, activation: Activation, gated: bool) -> Rows:
        count, rows, width = x.data.shape
        y = self._empty(rows, width // 2 if gated else width, dtype=self.dtype)
        sizes = activation, int(gated), count, y.shape[1], ACTIVATION_BLOCK
        rowwise.activate[rows, cdiv(y.shape[1], ACTIVATION_BLOCK)](x.live, x.data, x.data.stride(0), y, *sizes)
        return Rows(x.live, y)

    def attend(self, qkv: Rows, layer: Attention) -> Rows:
        shape, table, rows, splits = self.shape, self.table, self.bucket.rows, attention.SPLITS.value
        queries, y = (self._empty(rows, shape.heads * shape.head_size, dtype=self.dtype) for _ in range(2))
        norms = [norm and norm.weight for norm in (layer.query_norm, layer.key_norm)]
        epsilon = layer.query_norm.epsilon if layer.query_norm else 0.0
        frequencies, turn_scale = (shape.rotary.frequencies, shape.rotary.scale) if shape.rotary else (None, 1.0)
        heads, head = (shape.heads, shape.kv_heads), (shape.head_size, max(16, next_power_of_2(shape.head_size)))
        given = table, qkv.data, qkv.data.stride(0), queries, *norms, frequencies, layer.layer, epsilon, turn_scale
        attention.store[rows, shape.heads + 2 * shape.kv_heads](*given, len(qkv.data), *heads, *head, num_warps=1)

        cells = rows, shape.heads, splits
        sums = self._empty(*cells, shape.head_size), self._empty(*cells), self._empty(*cells)
        given = table, queries, *sums, layer.layer, layer.window or NO_WINDOW, layer.scale
        attention.attend[self.bucket.blocks, shape.kv_heads, splits](*given, *heads, *head, block_queries(shape))
        attention.combine[rows, shape.heads](table, *sums, y, shape.heads, *head, num_warps=2)
        return Rows(qkv.live, y)

    def outputs(self, x: Rows) -> Rows:
        y = self._empty(self.bucket.outputs, x.data.shape[1], dtype=x.data.dtype)
        rowwise.gather[(len(y),)](self.table, x.data, y, *_widths(y))
        return Rows(self.table[OUTPUTS:], y)

    def _empty(self, *size: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(size, dtype=dtype, device=self.table.device)


def _widths(rows: Tensor) -> tuple[int, int]:
    return rows.shape[1], next_power_of_2(rows.shape[1])
