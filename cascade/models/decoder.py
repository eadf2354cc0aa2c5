"""The forward pass. GPT-2 and the Llama family are the same pre-norm decoder, with different parts."""

from dataclasses import dataclass

from cascade.models.ops import Activation, Array, Attention, Matrix, Norm, Ops, Rows, Shape


@dataclass(frozen=True)
class Layer:
    attention_norm: Norm
    qkv: Matrix
    attention: Attention
    attention_out: Matrix
    mlp_norm: Norm
    up: Matrix
    down: Matrix


@dataclass(frozen=True)
class Context:
    """Turns another model's hidden states into what every layer takes keys and values from, as in DFlash."""

    width: int
    balance: Norm  # evens out the columns of `project`, for the sake of int8; `norm` cancels the scale that it adds
    project: Matrix
    norm: Norm

    def forward(self, ops: Ops[Rows]) -> Rows:
        return ops.norm(ops.linear(ops.norm(ops.inputs(self.width), self.balance), self.project), self.norm)


@dataclass(frozen=True)
class Decoder:
    shape: Shape
    token_table: Array
    position_table: Array | None
    layers: list[Layer]
    activation: Activation
    gated: bool
    final_norm: Norm
    head: Matrix
    context: Context | None = None
    taps: tuple[int, ...] = ()  # layers whose outputs are kept; as in transformers, the last one's is normed

    @property
    def inputs(self) -> int:
        return self.context.width if self.context else 0

    def forward(self, ops: Ops[Rows]) -> Rows:
        """Logits for the rows that need them."""
        x, last = ops.embed(self.token_table, self.position_table), len(self.layers) - 1
        context = self.context.forward(ops) if self.context else None
        for index, layer in enumerate(self.layers):
            normed = ops.norm(x, layer.attention_norm)
            if index - 1 in self.taps:
                ops.keep(x)
            normed = normed if context is None else ops.merge(normed, context)
            mixed = ops.attend(ops.linear(normed, layer.qkv), layer.attention)
            if index == last and last not in self.taps:  # the other rows were wanted only for their keys and values
                x, mixed = ops.outputs(x), ops.outputs(mixed)
            x = ops.linear(mixed, layer.attention_out, onto=x)
            inner = ops.activate(ops.linear(ops.norm(x, layer.mlp_norm), layer.up), self.activation, self.gated)
            x = ops.linear(inner, layer.down, onto=x)
        if last in self.taps:
            ops.keep(ops.norm(x, self.final_norm))
            x = ops.outputs(x)
        return ops.linear(ops.norm(x, self.final_norm), self.head)
