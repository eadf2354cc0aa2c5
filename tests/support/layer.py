"""One linear layer on the CPU kernels, for tests of their arithmetic."""

from dataclasses import replace

from cascade.backends.cpu import isa
from cascade.backends.cpu.backend import CpuBackend
from cascade.core.cache import Cache
from cascade.models.ops import Shape


class OneLayer:
    """A network whose tokens are rows of inputs, and whose logits are their product with a matrix."""

    inputs = 0

    def __init__(self, keeper, weight, x):
        self.shape = Shape(layers=1, heads=1, kv_heads=1, head_size=2, vocabulary=len(x), context=len(x))
        self.table, self.matrix = backend("float32").table(x), keeper.matrix([weight])

    def forward(self, ops):
        return ops.linear(ops.outputs(ops.embed(self.table, None)), self.matrix)


def backend(dtype="bfloat16"):
    """It multiplies bfloat16 as whole numbers, on any CPU."""
    return CpuBackend(dtype, replace(isa.host(), bfloat16_dot=None, quick_int16=True), 2)


def layer_logits(weight, x, dtype):
    keeper = backend(dtype)
    model = keeper.bind("layer", OneLayer(keeper, weight, x))
    return Cache(model, [0]).score([tuple(range(1, row + 1)) for row in range(len(x))])
