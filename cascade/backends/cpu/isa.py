"""What the kernels need to know of an instruction set."""

from collections.abc import Set
from dataclasses import dataclass

from llvmlite import binding
from numba.core import codegen, config


@dataclass(frozen=True)
class Isa:
    """A tile's shape, and the LLVM names of the dot-product instructions that the CPU has."""

    name: str
    lanes: int  # 32-bit lanes in a vector
    vectors: int  # vectors across a weight panel
    rows: int  # most rows in a tile: rows * vectors sums, the weights and one input fill the registers
    bfloat16_dot: str | None = None
    int16_dot: str | None = None
    int8_dot: str | None = None
    quick_int16: bool = False  # whether `int16_dot` issues as often as a float32 multiply-add, with twice its products

    @property
    def panel(self) -> int:
        """Output columns in a weight panel."""
        return self.lanes * self.vectors


def select(triple: str, features: Set[str]) -> Isa | None:
    """The best instruction set among LLVM's `features`, or None if the kernels serve none of them."""

    def given(feature: str, instruction: str) -> str | None:
        return instruction if feature in features else None

    if triple.startswith(("aarch64", "arm64")):
        bfloat16 = given("bf16", "llvm.aarch64.neon.bfdot.v4f32.v8bf16")
        return Isa("neon", 4, 4, 6, bfloat16, int8_dot=given("dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8"))
    if {"avx512f", "avx512bw"} <= features:
        int16 = given("avx512vnni", "llvm.x86.avx512.vpdpwssd.512") or "llvm.x86.avx512.pmaddw.d.512"
        bfloat16 = given("avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512")
        return Isa("avx512", 16, 2, 12, bfloat16, int16, quick_int16="avx512vnni" in features)
    if {"avx2", "fma", "f16c"} <= features:
        int16 = given("avxvnni", "llvm.x86.avx512.vpdpwssd.256") or "llvm.x86.avx2.pmadd.wd"
        # VAES marks Zen 3, the first Zen with two pipes for `vpmaddwd`.
        return Isa("avx2", 8, 2, 6, int16_dot=int16, quick_int16=bool({"avxvnni", "vaes"} & features))
    return None


def host() -> Isa | None:
    """The instruction set that Numba compiles for: this CPU's, or the one in NUMBA_CPU_FEATURES."""
    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return select(binding.get_process_triple(), {name[1:] for name in features.split(",") if name.startswith("+")})
