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
class Decoder:
    shape: Shape
    token_table: Array
    position_table: Array | None
    layers: list[Layer]
    activation: Activation
    gated: bool
    final_norm: Norm
    head: Matrix

    def forward(self, ops: Ops[Rows]) -> Rows:
        """Logits for the rows that need them."""
        x = ops.embed(self.token_table, self.position_table)
        for layer in self.layers:
            mixed = ops.attend(ops.linear(ops.norm(x, layer.attention_norm), layer.qkv), layer.attention)
            if layer is self.layers[-1]:  # the other rows were wanted only for their keys and values
                x, mixed = ops.outputs(x), ops.outputs(mixed)
            x = ops.linear(mixed, layer.attention_out, onto=x)
            inner = ops.activate(ops.linear(ops.norm(x, layer.mlp_norm), layer.up), self.activation, self.gated)
            x = ops.linear(inner, layer.down, onto=x)
        return ops.linear(ops.norm(x, self.final_norm), self.head)
