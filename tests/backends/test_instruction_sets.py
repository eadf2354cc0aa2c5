"""One generator serves every instruction set: run what this CPU can, and compile the rest."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numba
import numpy as np
import pytest
from llvmlite import binding, ir

from cascade.backends.cpu import backend, formats, isa, rowwise
from cascade.backends.cpu.tile import define_tiles
from tests.backends.test_tree_logits import worst_error
from tests.support.scoring import load

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
AVX2 = {"avx", "avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512vl"}
CPUS = {  # and the instructions for float32, bfloat16 and int8
    "haswell": (X86, AVX2, "vfmadd", "vfmadd", "vpmaddwd"),
    "znver3": (X86, AVX2 | {"vaes"}, "vfmadd", "vpmaddwd", "vpmaddwd"),
    "alderlake": (X86, AVX2 | {"avxvnni"}, "vfmadd", "vpdpwssd", "vpdpwssd"),
    "skylake-avx512": (X86, AVX512, "zmm", "vfmadd", "vpmaddwd"),
    "icelake-server": (X86, AVX512 | {"avx512vnni"}, "zmm", "vpdpwssd", "vpdpwssd"),
    "znver5": (X86, AVX512 | {"avx512bf16", "avx512vnni", "sse4a"}, "zmm", "vdpbf16ps", "vpdpwssd"),
    "cortex-a72": (ARM, {"neon"}, "fmla", "fmla", "smull"),
    "neoverse-v1": (ARM, {"neon", "dotprod", "bf16"}, "fmla", "bfdot", "sdot"),
}


@pytest.mark.parametrize("cpu", CPUS)
def test_each_cpu_gets_its_own_best_instructions(cpu):
    triple, features, float32, bfloat16, int8 = CPUS[cpu]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, opt=1)
    for dtype, instruction in {"float32": float32, "float16": float32, "bfloat16": bfloat16, "int8": int8}.items():
        module = ir.Module()
        module.triple = triple
        define_tiles(module, formats.weight_format(isa.select(triple, features), dtype))
        parsed = binding.parse_assembly(str(module))
        parsed.verify()
        assert instruction in (code := machine.emit_assembly(parsed))
        assert ("prefetcht0" in code) == (cpu == "znver5")


def test_a_tiles_sums_stay_in_registers_when_llvm_has_optimised_it():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine, module = binding.Target.from_triple(X86).create_target_machine("znver5", opt=3), ir.Module()
    module.triple = X86
    tiles = define_tiles(module, formats.weight_format(isa.select(*CPUS["znver5"][:2]), "bfloat16"))
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)
    loops = [block for block in machine.emit_assembly(parsed).split("\n.LBB") if "vdpbf16ps" in block]
    assert len(loops) >= len(tiles)
    assert not [line for loop in loops for line in re.findall(r"%zmm\d+, -?\d*\(%r[sb]p\)", loop)]


@pytest.mark.parametrize(
    ("cpu", "found"),
    [
        ("generic", set()),
        ("cortex-a72", set()),
        ("neoverse-n1", {"dotprod"}),
        ("neoverse-v2", {"dotprod", "bf16"}),
        ("apple-m2", {"dotprod"}),
    ],
)
def test_arms_dot_products_are_found_though_llvm_does_not_list_them(cpu, found):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    assert isa.features_of(ARM, cpu, "+neon,+fp-armv8,-sve") == {"neon", "fp-armv8", *found}


def test_a_cpu_without_vectors_gets_no_kernels():
    assert isa.select(X86, {"sse2", "avx"}) is None


class PortableBFloat16Dot(formats.BFloat16Dot):
    def accumulate(self, build, sums, weights, word):
        words = self.vector(formats.I32)
        for half in lambda bits: build.and_(bits, words(-65536)), lambda bits: build.shl(bits, words(16)):
            left, right = (half(build.bitcast(value, words)) for value in (weights, word))
            sums = formats.Format.accumulate(self, build, sums, build.bitcast(left, self.sums), right)
        return sums


class PortableInt8Dot(formats.Int8Dot):
    def accumulate(self, build, sums, weights, word):
        count = 4 * self.isa.lanes
        wide = [build.sext(build.bitcast(v, weights.type), ir.VectorType(formats.I32, count)) for v in (weights, word)]
        products = build.mul(*wide)
        for first in range(4):
            sums = build.add(sums, formats.shuffle(build, products, products, list(range(first, count, 4))))
        return sums


@pytest.mark.parametrize(
    ("cpu", "dtype", "form", "tolerance"),
    [
        ("znver5", "bfloat16", PortableBFloat16Dot, 0.3),
        ("znver5", "int8", formats.Int8, 0.5),
        ("icelake-server", "bfloat16", formats.Int16, 0.25),
        ("neoverse-v1", "float32", formats.Format, 1e-4),
        ("neoverse-v1", "int8", PortableInt8Dot, 0.7),
    ],
)
def test_other_cpus_layouts_run_here_with_their_dot_products_spelt_out(tiny, monkeypatch, cpu, dtype, form, tolerance):
    shape = replace(isa.select(*CPUS[cpu][:2]), int16_dot=None)
    monkeypatch.setattr(isa, "host", lambda: shape)
    monkeypatch.setattr(backend, "weight_format", lambda *_: form(shape))
    assert worst_error(tiny("llama3"), load(tiny("llama3"), dtype=dtype, backend="numba")) < tolerance


@pytest.mark.skipif(not isa.host() or isa.host().name == "neon", reason="needs a CPU that can run AVX2")
def test_the_avx2_kernels_hold_when_numba_is_told_the_cpu_is_haswell():
    named = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in sorted(AVX2))}
    tests = "tests/backends/test_tree_logits.py", "-k", "qwen3 and not torch"
    check = "from cascade.backends.cpu.isa import host; import pytest, sys; assert host().name == 'avx2'"
    command = [sys.executable, "-c", f"{check}; sys.exit(pytest.main(['-q', *{tests}]))"]
    run = subprocess.run(command, env=os.environ | named, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_exp2_is_accurate_to_float32():
    exp2 = numba.njit(lambda x: rowwise.exp2(x))
    points = np.linspace(-rowwise.MOST_POWER, rowwise.MOST_POWER, 4001, dtype=np.float32)
    np.testing.assert_allclose([exp2(x) for x in points], np.exp2(points.astype(float)), rtol=3e-7)
