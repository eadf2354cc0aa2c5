"""The kernel that turns rows of weights into panels."""

from cascade.backends.cpu.intrinsics import int16s, int32s

STRETCH = 32  # steps at a time: a panel's rows often lie a power of two apart, and would evict each other from cache


def interleave(source: int, sink: int, outputs: int, steps: int, panel: int, size: int) -> None:
    """[outputs, steps] -> [outputs / panel, steps, panel], for items of 2 or 4 bytes."""
    for base in range(0, outputs * steps, panel * steps):
        for first in range(0, steps, STRETCH):
            for column in range(panel):
                x, y = source + size * (base + column * steps + first), sink + size * (base + first * panel + column)
                for i in range(min(STRETCH, steps - first)):
                    if size == 4:
                        int32s(y)[i * panel] = int32s(x)[i]
                    else:
                        int16s(y)[i * panel] = int16s(x)[i]
