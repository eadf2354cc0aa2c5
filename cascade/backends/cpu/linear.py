"""The kernel for a linear layer: a few panels at a time, then units, bias and residual while they are in cache."""

from cascade.backends.cpu.intrinsics import call_product, floats, int64s, step_at
from cascade.backends.cpu.tile import WIDEST


def linear(step_address: int, pass_address: int, task: int, scratch: int) -> None:
    step = step_at(step_address)
    rows, pitch, group = int64s(pass_address)[step.count], step.panel_pitch, WIDEST * step.panel
    groups = (step.width + group - 1) // group
    for index in range(task * groups // step.tasks, (task + 1) * groups // step.tasks):
        first, weights = index * group, step.weights + index * WIDEST * pitch
        width, sink = min(group, step.width - first), step.sink + 4 * first
        sizes = (width + step.panel - 1) // step.panel, step.steps, step.piece
        call_product(
            step.product, (weights, pitch, *sizes, step.source, step.source_pitch, rows, sink, step.sink_pitch)
        )
        units, bias = floats(step.units + 4 * first), floats(step.bias + 4 * first)
        for row in range(rows):
            y = floats(sink + row * step.sink_pitch)
            if step.units:
                for i in range(width):
                    y[i] *= units[i]
            if step.bias:
                for i in range(width):
                    y[i] += bias[i]
            if step.onto:
                onto = floats(step.onto + row * step.onto_pitch + 4 * first)
                for i in range(width):
                    onto[i] += y[i]
