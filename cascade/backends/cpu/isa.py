"""What the kernels need to know of an instruction set."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cache

from llvmlite import binding
from numba.core import codegen, config

ARM = "aarch64", "arm64"
ARM_PROBE = """
define i32 @dot(<16 x i8> %x) {
  %wide = sext <16 x i8> %x to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
define <4 x bfloat> @narrow(<4 x float> %x) {
  %narrow = fptrunc <4 x float> %x to <4 x bfloat>
  ret <4 x bfloat> %narrow
}
"""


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
    one_stream: bool = False  # whether a core reads fastest in address order, prefetching into its first-level cache

    @property
    def panel(self) -> int:
        """Output columns in a weight panel."""
        return self.lanes * self.vectors


def select(triple: str, features: Set[str]) -> Isa | None:
    """The best instruction set among LLVM's `features`, or None if the kernels serve none of them."""

    def given(feature: str, instruction: str) -> str | None:
        return instruction if feature in features else None

    if triple.startswith(ARM):
        bfloat16 = given("bf16", "llvm.aarch64.neon.bfdot.v4f32.v8bf16")
        return Isa("neon", 4, 4, 6, bfloat16, int8_dot=given("dotprod", "llvm.aarch64.neon.sdot.v4i32.v16i8"))
    if {"avx512f", "avx512bw"} <= features:
        int16 = given("avx512vnni", "llvm.x86.avx512.vpdpwssd.512") or "llvm.x86.avx512.pmaddw.d.512"
        bfloat16 = given("avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512")
        amd = "sse4a" in features
        return Isa("avx512", 16, 2, 12, bfloat16, int16, quick_int16="avx512vnni" in features, one_stream=amd)
    if {"avx2", "fma", "f16c"} <= features:
        int16 = given("avxvnni", "llvm.x86.avx512.vpdpwssd.256") or "llvm.x86.avx2.pmadd.wd"
        # VAES marks Zen 3, the first Zen with two pipes for `vpmaddwd`.
        return Isa("avx2", 8, 2, 6, int16_dot=int16, quick_int16=bool({"avxvnni", "vaes"} & features))
    return None


def features_of(triple: str, cpu: str, listed: str) -> set[str]:
    """On Arm, LLVM lists no dot products among a host's features, so see what it compiles for a CPU of that name."""
    features = {name[1:] for name in listed.split(",") if name.startswith("+")}
    if triple.startswith(ARM):
        machine = binding.Target.from_triple(triple).create_target_machine(cpu, listed)
        code = machine.emit_assembly(binding.parse_assembly(ARM_PROBE))
        features |= {"dotprod"} if "sdot" in code else set()
        # The published gains from `bfdot` are on Arm's own cores.
        features |= {"bf16"} if "bfcvt" in code and not cpu.startswith("apple") else set()
    return features


@cache
def host() -> Isa | None:
    """The instruction set that Numba compiles for: this CPU's, or the one in NUMBA_CPU_NAME and NUMBA_CPU_FEATURES."""
    codegen.initialize_llvm()
    triple, cpu = binding.get_process_triple(), config.CPU_NAME or binding.get_host_cpu_name()
    listed = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return select(triple, features_of(triple, cpu, listed))
