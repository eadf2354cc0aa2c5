"""The compiled functions that one model needs."""

from dataclasses import dataclass
from functools import cache

from cascade.backends.cpu import attention, interleave, linear, ranking, rowwise, strays, team, whole
from cascade.backends.cpu.compiler import Kernel, compile_kernel
from cascade.backends.cpu.formats import Format
from cascade.backends.cpu.tile import product_kernel
from cascade.progress import progress_bar

GENERAL = (  # in the order of `Kernels`
    *(team.work, rowwise.embed, rowwise.transform, linear.linear, attention.store, attention.attend),
    *(ranking.rank, strays.lay_out, strays.add_strays, whole.split, interleave.interleave),
)
_compile_once = cache(compile_kernel)


@dataclass(frozen=True)
class Kernels:
    weights: Format
    cache: Format
    weight_product: Kernel
    cache_product: Kernel
    work: Kernel
    embed: Kernel
    transform: Kernel
    linear: Kernel
    store: Kernel
    attend: Kernel
    rank: Kernel
    lay_out: Kernel
    add_strays: Kernel
    split: Kernel
    interleave: Kernel


def load_kernels(weights: Format, cache: Format, progress: bool) -> Kernels:
    """Compile the kernels, or load them from Numba's cache on disk."""
    jobs = [(product_kernel, weights), (product_kernel, cache), *((_compile_once, function) for function in GENERAL)]
    compiled = []
    with progress_bar(f"Preparing {weights.isa.name} kernels (compiled on first use)", len(jobs), progress) as advance:
        for build, argument in jobs:
            compiled.append(build(argument))
            advance(1)
    return Kernels(weights, cache, *compiled)
