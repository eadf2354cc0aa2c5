"""Compiles every launch of a pass for real cards, which needs no card."""

import os
from dataclasses import replace

import pytest
import torch

from cascade.backends.gpu.table import Bucket
from cascade.backends.reference import Linear
from cascade.models.decoder import Context, Decoder, Layer
from cascade.models.ops import Attention, Norm, Rotary, Shape

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="needs Triton's compiler")

SHARED_BYTES = {80: 99 << 10, 90: 227 << 10}  # sm_86 and sm_89 run sm_80's layouts with this much


def decoder(gpt2, weights, working):
    """One layer of GPT-2 Large, or of an 8B Qwen3, with no memory behind it."""
    width, inner, heads, kv_heads, size = (1280, 5120, 20, 20, 64) if gpt2 else (4096, 12288, 32, 8, 128)
    vocabulary, vector = 50257 if gpt2 else 151936, torch.empty(1, device="meta")
    table = torch.empty(vocabulary, width, dtype=working, device="meta")

    def matrix(outputs, inputs):
        weight = torch.empty(outputs, inputs, dtype=weights, device="meta")
        return Linear(weight, table if gpt2 else None, vector if weights == torch.int8 else None)

    norm = Norm(vector, 1e-5, vector if gpt2 else None)
    attention = Attention(0, 0.1, None, *[norm] * (0 if gpt2 else 2))
    mlp = matrix(inner * (1 if gpt2 else 2), width), matrix(width, inner)
    layer = Layer(norm, matrix((heads + 2 * kv_heads) * size, width), attention, matrix(width, width), norm, *mlp)
    shape = Shape(1, heads, kv_heads, size, vocabulary, 1024, None if gpt2 else Rotary(vector, 1.0))
    activation = "gelu_tanh" if gpt2 else "silu"
    return Decoder(
        shape, table, table if gpt2 else None, [layer], activation, not gpt2, norm, matrix(vocabulary, width)
    )


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("gpt2", "weights", "working", "rows"),
    [
        (False, torch.bfloat16, torch.bfloat16, 16),
        (False, torch.int8, torch.bfloat16, 128),
        (True, torch.float16, torch.float16, 64),
        (True, torch.float32, torch.float32, 16),
    ],
)
def test_every_kernel_compiles(monkeypatch, capability, gpt2, weights, working, rows):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import JITFunction, mangle_type

    from cascade.backends.gpu.fields import upload
    from cascade.backends.gpu.ops import TritonOps
    from cascade.backends.gpu.overlap import Card
    from cascade.backends.gpu.readback import Summary

    compiled = {}

    def compile_instead(kernel, *arguments, grid, warmup, **options):
        signature, constants, aligned = {}, {}, {}
        for index, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
            if parameter.is_constexpr or value is None:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            else:
                signature[parameter.name] = mangle_type(value)
                aligned[index,] = [["tt.divisibility", 16]] if isinstance(value, torch.Tensor) else []
        target = GPUTarget("cuda", capability, 32)
        result = triton.compile(ASTSource(kernel, signature, constants, aligned), target, options)
        assert result.asm["cubin"]
        assert result.metadata.shared <= SHARED_BYTES[capability]
        compiled[kernel.__name__] = result.asm["ptx"]

    monkeypatch.setattr(JITFunction, "run", compile_instead)
    model, table = decoder(gpt2, weights, working), torch.empty(99, dtype=torch.int64, device="meta")
    if weights == torch.int8:  # as a block-diffusion drafter; and the others, as the target of one
        norm = model.final_norm
        model = replace(model, context=Context(4096, norm, model.layers[0].attention_out, norm))
    else:
        model = replace(model, taps=(0,))
    card = Card(capability >= 90, SHARED_BYTES[capability])
    ops = TritonOps(model.shape, table, Bucket(rows, rows), working, card)
    upload[1,](table, table, 512)
    Summary(pinned=False).write(table, ops.multiply(model.forward(ops), whole=True)[0], card)
    layers = {"embed", "norm", "linear", "store", "attend", "combine", "gather"}
    layers |= {"fetch", "merge"} if model.context else {"keep"}
    assert set(compiled) == {"upload", *layers, "group_maxima", "rank", "collect", "draw", "publish"}
    assert all(("griddepcontrol.wait" in compiled[name]) == card.overlaps for name in compiled.keys() - {"upload"})
    assert ("mma" in compiled["linear"]) == ("mma" in compiled["attend"]) == (working != torch.float32)
    if card.overlaps:
        assert "cp.async" not in compiled["linear"].partition("griddepcontrol.wait")[0], "an input is read too soon"
    assert "cos.approx" not in compiled["store"], "its error grows with the position"
