"""The kernel for a linear layer: a share of the panels, then scales, bias and residual while they are in cache."""

from numpy import float32

from cascade.backends.cpu.intrinsics import call_product, floats, int32s, int64s, step_at


def linear(step_address: int, pass_address: int, task: int, scratch: int) -> None:
    step = step_at(step_address)
    rows, panels = int64s(pass_address)[step.count], (step.width + step.panel - 1) // step.panel
    groups = (panels + 3) // 4  # whole groups of four suit the widest tile
    first, last = 4 * (task * groups // step.tasks), min(panels, 4 * ((task + 1) * groups // step.tasks))
    offset, width = 4 * first * step.panel, min(step.width, last * step.panel) - first * step.panel
    weights, sink = step.weights + first * step.panel_pitch, step.sink + offset
    source, source_pitch, sink_pitch = step.source, step.source_pitch, step.sink_pitch
    call_product(
        step.product,
        (weights, step.panel_pitch, last - first, step.steps, source, source_pitch, rows, sink, sink_pitch),
    )
    scales, bias = floats(step.scales + offset), floats(step.bias + offset)
    for row in range(rows):
        y = floats(sink + row * sink_pitch)
        if step.scales:
            sums, unit = int32s(sink + row * sink_pitch), floats(source + (row + 1) * source_pitch)[-1]
            for i in range(width):
                y[i] = float32(sums[i]) * (unit * scales[i])
        if step.bias:
            for i in range(width):
                y[i] += bias[i]
        if step.onto:
            onto = floats(step.onto + row * step.onto_pitch + offset)
            for i in range(width):
                onto[i] += y[i]
