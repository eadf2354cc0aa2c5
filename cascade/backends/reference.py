"""The plain torch back end: the reference for the others, and the one that runs on any device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from cascade.backends.quantise import quantise
from cascade.core.logits import Logits
from cascade.core.model import ModelInfo, Segment
from cascade.errors import CascadeError
from cascade.models.decoder import Decoder
from cascade.models.ops import Activation, Attention, Network, Norm, Shape
from cascade.models.states import spans

MAX_ROWS = 512
QUANTISED_ROWS = 4096
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
    "relu": functional.relu,
}


class Linear(NamedTuple):
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None
    scales: Tensor | None = None  # for int8: the value of one unit of each output's weights


@contextmanager
def within_memory(what: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        detail = ". ".join(str(error).split(". ")[:4])
        advice = "use a shorter text, a smaller model, dtype int8 or another device"
        raise CascadeError(f"out of memory for {what}; {advice} ({detail})") from error


class TorchBackend:
    """With int8 weights, everything else is in `working`."""

    def __init__(self, dtype: str, device: torch.device, working: str = "float32") -> None:
        self.dtype, self.device = dtype, device
        self._working = getattr(torch, working if dtype == "int8" else dtype)
        self._weight_bytes = self._table_bytes = 0
        self._last_table: tuple[Tensor, Tensor] | None = None

    def vector(self, values: Tensor) -> Tensor:
        return values.to(self.device, torch.float32, copy=True)

    def table(self, values: Tensor) -> Tensor:
        self._last_table = values, self._keep(values)
        self._table_bytes += self._last_table[1].nbytes
        return self._last_table[1]

    def matrix(self, parts: Sequence[Tensor], bias: Tensor | None = None) -> Linear:
        tied, self._last_table, scales = self._last_table, None, None
        if self.dtype == "int8":
            blocks = [quantise(block.to(self.device)) for part in parts for block in part.split(QUANTISED_ROWS)]
            weight, scales = (torch.cat(column).contiguous() for column in zip(*blocks, strict=True))
        elif tied and tied[0] is parts[0]:
            weight, self._table_bytes = tied[1], self._table_bytes - tied[1].nbytes
        else:
            weight = self._keep(torch.cat(list(parts)))
        self._weight_bytes += weight.nbytes
        return Linear(weight, None if bias is None else self._keep(bias), scales)

    def bind(self, name: str, network: Network) -> "TorchModel":
        shape, held = network.shape, self._weight_bytes + self._table_bytes
        info = ModelInfo(name, "torch", self.dtype, shape.vocabulary, shape.context, self._weight_bytes, MAX_ROWS)
        return TorchModel(replace(info, held_bytes=held, device=str(self.device)), network, self._keep(torch.empty(0)))

    def _keep(self, values: Tensor) -> Tensor:
        return values.to(self.device, self._working, copy=True, memory_format=torch.contiguous_format)


class TorchStorage:
    def __init__(self, shape: Shape, like: Tensor) -> None:
        self.data = like.new_empty(shape.layers, 2, shape.kv_heads, 0, shape.head_size)

    @property
    def capacity(self) -> int:
        return self.data.shape[3]

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @torch.inference_mode()
    def reserve(self, slots: int) -> None:
        old, held = self.data, self.capacity
        if slots > held:
            with within_memory(f"the keys and values of {slots} tokens"):
                self.data = old.new_empty(*old.shape[:3], max(slots, held + held // 4), old.shape[4])
            self.data[:, :, :, :held] = old

    @torch.inference_mode()
    def move(self, sources: Sequence[int], first: int) -> None:
        self.data[:, :, :, first : first + len(sources)] = self.data[:, :, :, list(sources)]


@dataclass
class TorchModel:
    info: ModelInfo
    network: Network
    like: Tensor  # empty, with the device and the working type

    def allocate(self) -> TorchStorage:
        return TorchStorage(self.network.shape, self.like)

    def tapped(self, taps: tuple[int, ...]) -> "TorchModel":
        return replace(self, network=replace(cast(Decoder, self.network), taps=taps))

    @torch.inference_mode()
    def score(self, segments: Sequence[Segment]) -> list[Logits]:
        ops = TorchOps(self.network.shape, segments, self.like)
        with within_memory(self.info.name):
            return [Logits(row) for row in self.network.forward(ops).float().cpu().numpy()]


class TorchArithmetic:
    """The operations that need to know only each row's token and position. Training differentiates through them."""

    def __init__(self, shape: Shape, tokens: Tensor, positions: Tensor) -> None:
        self.shape, self.tokens, self.positions = shape, tokens, positions
        if shape.rotary:
            angles = positions[:, None, None].float() * shape.rotary.frequencies
            self.cos, self.sin = angles.cos() * shape.rotary.scale, angles.sin() * shape.rotary.scale

    def embed(self, tokens: Tensor, positions: Tensor | None) -> Tensor:
        return tokens[self.tokens] if positions is None else tokens[self.tokens] + positions[self.positions]

    def norm(self, x: Tensor, norm: Norm) -> Tensor:
        if norm.bias is None:
            return functional.rms_norm(x.float(), x.shape[-1:], norm.weight, norm.epsilon).to(x.dtype)
        return functional.layer_norm(x.float(), x.shape[-1:], norm.weight, norm.bias, norm.epsilon).to(x.dtype)

    def linear(self, x: Tensor, matrix: Linear, onto: Tensor | None = None) -> Tensor:
        weight = matrix.weight if matrix.scales is None else (matrix.weight * matrix.scales[:, None]).to(x.dtype)
        y = functional.linear(x, weight, matrix.bias)
        return y if onto is None else onto + y

    def activate(self, x: Tensor, activation: Activation, gated: bool) -> Tensor:
        if not gated:
            return ACTIVATIONS[activation](x)
        gate, up = x.chunk(2, -1)
        return ACTIVATIONS[activation](gate) * up

    def heads(self, qkv: Tensor, attention: Attention) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, [rows, heads, size], normed and rotated."""
        shape = self.shape
        q, k, v = qkv.unflatten(1, (-1, shape.head_size)).split([shape.heads, shape.kv_heads, shape.kv_heads], 1)
        return self._place(q, attention.query_norm), self._place(k, attention.key_norm), v

    def _place(self, heads: Tensor, norm: Norm | None) -> Tensor:
        heads = self.norm(heads, norm) if norm else heads
        if not self.shape.rotary:
            return heads
        low, high = heads.chunk(2, -1)
        return torch.cat([low * self.cos - high * self.sin, high * self.cos + low * self.sin], -1).to(heads.dtype)


def mix(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """One sequence's attention, from [heads, rows or slots, size] to [rows, heads * size]."""
    heads = functional.scaled_dot_product_attention(
        queries[None], keys[None], values[None], mask, scale=scale, enable_gqa=len(keys) < len(queries)
    )
    return heads[0].transpose(0, 1).flatten(1)


class TorchOps(TorchArithmetic):
    def __init__(self, shape: Shape, segments: Sequence[Segment], like: Tensor) -> None:
        self.segments, self.like, self.counts = segments, like, [len(segment.tokens) for segment in segments]
        tokens = torch.tensor([token for segment in segments for token in segment.tokens])
        positions = torch.cat([torch.tensor(segment.positions[-len(segment.tokens) :]) for segment in segments])
        super().__init__(shape, tokens.to(like.device), positions.to(like.device))
        self._masks: dict[tuple[int, int | None], Tensor] = {}
        self._kept = self._taken = 0  # columns

    def attend(self, qkv: Tensor, attention: Attention) -> Tensor:
        mixed = []
        for index, rows in enumerate(zip(*(x.split(self.counts) for x in self.heads(qkv, attention)), strict=True)):
            segment = self.segments[index]
            queries, keys, values = (part.transpose(0, 1) for part in rows)
            stored = cast(TorchStorage, segment.storage).data[attention.layer, :, :, : segment.slots]
            stored[:, :, -self.counts[index] :] = torch.stack([keys, values])
            mixed.append(mix(queries, stored[0], stored[1], self._mask(index, attention.window), attention.scale))
        return torch.cat(mixed)

    def outputs(self, x: Tensor) -> Tensor:
        parts = zip(x.split(self.counts), self.segments, strict=True)
        return torch.cat([rows[len(rows) - segment.outputs :] for rows, segment in parts])

    def keep(self, x: Tensor) -> None:
        for segment, rows in spans(self.segments):
            segment.states[:, self._kept : self._kept + x.shape[1]] = x[rows]
        self._kept += x.shape[1]

    def inputs(self, width: int) -> Tensor:
        x = self.like.new_zeros(len(self.tokens), width)
        for segment, rows in spans(self.segments):
            if segment.inputs is not None:
                x[rows][: len(segment.inputs)] = segment.inputs[:, self._taken : self._taken + width]
        self._taken += width
        return x

    def merge(self, x: Tensor, y: Tensor) -> Tensor:
        context = torch.cat([torch.arange(len(segment.tokens)) < segment.context for segment in self.segments])
        return torch.where(context[:, None].to(x.device), y, x + y)

    def _mask(self, index: int, window: int | None) -> Tensor:
        if (index, window) not in self._masks:
            self._masks[index, window] = attention_mask(self.segments[index], window).to(self.like.device)
        return self._masks[index, window]


def attention_mask(segment: Segment, window: int | None) -> Tensor:
    """[rows, slots]: what each row may see."""
    mask = functional.pad(torch.tensor(segment.visible), (segment.shared, 0), value=True)
    if window:
        positions = torch.cat([torch.arange(segment.shared), torch.tensor(segment.positions)])
        mask &= positions > positions[-len(mask) :, None] - window
    return mask
