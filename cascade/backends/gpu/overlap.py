"""Lets a kernel start while the one before it runs: programmatic dependent launch, from compute capability 9.0.

Until it calls `wait`, a program may read only the table and the weights, and may write nothing. Some program of every
kernel must wait, because that is what keeps the next kernel behind all the earlier ones.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

LINE_BITS = tl.constexpr(1024)  # of the L2 cache


class Card(NamedTuple):
    """The defaults suit Triton's interpreter."""

    overlaps: bool = False
    shared_bytes: int = 99 << 10  # that one program may use

    @classmethod
    def of(cls, device: torch.device) -> "Card":
        if device.type != "cuda":
            return cls()
        properties: Any = torch.cuda.get_device_properties(device)
        return cls(properties.major >= 9, properties.shared_memory_per_block_optin)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: object, **options: object) -> None:
        """The kernel's last parameter is OVERLAP."""
        kernel[grid](*arguments, self.overlaps, **{"launch_pdl": self.overlaps, **options})


@triton.jit
def release(OVERLAP: tl.constexpr) -> None:
    """Let the next kernel start, once every program of this one has come here or ended."""
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def wait(OVERLAP: tl.constexpr) -> None:
    """Until the kernel before has ended, and what it wrote can be read."""
    if OVERLAP:
        gdc_wait()


@triton.jit
def follow(OVERLAP: tl.constexpr) -> None:
    """For a short kernel, which leaves room on the card for the next one to wait too."""
    release(OVERLAP)
    wait(OVERLAP)


@triton.jit
def prefetch(pointers: tl.tensor) -> None:
    """Ask for these addresses' lines to be brought into L2."""
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [pointers], tl.int32, False, 1)
