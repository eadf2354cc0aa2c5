"""Short names for the LLVM IR that the generated kernels are made of."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir
from numba.core.cgutils import for_range, get_or_insert_function

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


def call(build: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic or a C function by name."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return build.call(get_or_insert_function(build.module, signature, name), operands)


def at(build: ir.IRBuilder, base: ir.Value, *terms: tuple[ir.Value, ir.Value]) -> ir.Value:
    """A pointer to the address `base`, plus each index times its pitch."""
    pointer = build.inttoptr(base, I8.as_pointer())
    for index, pitch in terms:
        pointer = build.gep(pointer, [build.mul(index, pitch)])
    return pointer


def load(build: ir.IRBuilder, pointer: ir.Value, kind: ir.Type) -> ir.Value:
    return build.load(build.bitcast(pointer, kind.as_pointer()), align=1)


def store(build: ir.IRBuilder, value: ir.Value, pointer: ir.Value) -> None:
    build.store(value, build.bitcast(pointer, value.type.as_pointer()), align=1)


@contextmanager
def rolled_loop(build: ir.IRBuilder, first: ir.Value, end: ir.Value) -> Iterator[ir.Value]:
    """A loop that LLVM may not unroll. It gives its index."""
    with for_range(build, end, first) as loop:
        yield loop.index
        latch = build.block
    hints = build.module.add_metadata([build.module.get_unique_name("loop")])
    hints.operands = hints, build.module.add_metadata(["llvm.loop.unroll.disable"])  # LLVM wants it to list itself
    latch.terminator.set_metadata("llvm.loop", hints)


def prefetch(build: ir.IRBuilder, pointer: ir.Value, level: int = 2) -> None:
    """For reading, into the cache of that level. Any address is safe."""
    call(build, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(4 - level), I32(1))


def shuffle(build: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: list[int]) -> ir.Value:
    return build.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def spread(build: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    first = build.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return shuffle(build, first, first, [0] * lanes)


def fused(build: ir.IRBuilder, first: ir.Value, second: ir.Value, sums: ir.Value) -> ir.Value:
    """first * second + sums, on vectors of float32, rounded once."""
    return call(build, f"llvm.fma.v{sums.type.count}f32", sums.type, first, second, sums)


def widen_pairs(build: ir.IRBuilder, words: ir.Value) -> list[ir.Value]:
    """Pairs of bfloat16 as float32, without a shuffle: a shift gives the even ones, and a mask the odd ones."""
    halves = build.shl(words, words.type(16)), build.and_(words, words.type(-65536))
    return [build.bitcast(bits, ir.VectorType(F32, words.type.count)) for bits in halves]
