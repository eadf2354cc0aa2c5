"""Machine operations that Numba's Python lacks: raw pointers, atomics, bit casts and fused multiply-add."""

import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from cascade.backends.cpu import records
from cascade.backends.cpu.vectors import F32, I16, I32, call

int64, float32 = types.int64, types.float32


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic of one, two or three arguments, from `emit(build, *values)`."""

    def lower(context: Any, build: ir.IRBuilder, _: Any, values: Any) -> Any:
        return emit(build, *values)

    typers: tuple[Callable[..., Any], ...] = (
        lambda typing, a: (signature, lower),
        lambda typing, a, b: (signature, lower),
        lambda typing, a, b, c: (signature, lower),
    )
    return intrinsic(typers[len(signature.args) - 1])


def _pointer(kind: Any, element: ir.Type) -> Any:
    return _operation(kind(int64), lambda build, address: build.inttoptr(address, element.as_pointer()))


def _record(dtype: Any) -> Any:
    """Numba passes a record as a pointer to its bytes."""
    return _pointer(numba.from_dtype(dtype), ir.ArrayType(ir.IntType(8), dtype.itemsize))


floats = _pointer(types.CPointer(float32), F32)
int64s = _pointer(types.CPointer(int64), ir.IntType(64))
int32s = _pointer(types.CPointer(types.int32), I32)
int16s = _pointer(types.CPointer(types.int16), I16)
int8s = _pointer(types.CPointer(types.int8), ir.IntType(8))
step_at, pass_at, row_at, block_at = map(_record, (records.STEP, records.PASS, records.ROW, records.BLOCK))
ranking_at = _record(records.RANKING)

bits_of = _operation(types.int32(float32), lambda build, x: build.bitcast(x, I32))
from_bits = _operation(float32(types.int32), lambda build, x: build.bitcast(x, F32))
to_half = _operation(types.int16(float32), lambda build, x: build.bitcast(build.fptrunc(x, ir.HalfType()), I16))
from_half = _operation(float32(types.int16), lambda build, x: build.fpext(build.bitcast(x, ir.HalfType()), F32))
fma = _operation(float32(float32, float32, float32), lambda build, *x: call(build, "llvm.fma.f32", F32, *x))
nearest = _operation(types.int32(float32), lambda build, x: build.fptosi(call(build, "llvm.rint.f32", F32, x), I32))
trailing_zeros = _operation(int64(int64), lambda build, x: build.cttz(x, cgutils.true_bit))

# These two let LLVM vectorise a reduction, and nothing else. A sum is then grouped by its loop's length alone.
add_freely = _operation(float32(float32, float32), lambda build, x, y: build.fadd(x, y, flags=["reassoc"]))
larger = _operation(
    float32(float32, float32),
    lambda build, x, y: build.select(build.fcmp_ordered(">", x, y, flags=["nnan", "nsz"]), x, y, flags=["nnan", "nsz"]),
)


def _counter(build: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return build.inttoptr(address, address.type.as_pointer())


def _give_way(build: ir.IRBuilder, _: ir.Value) -> ir.Value:
    return call(build, "SwitchToThread" if os.name == "nt" else "sched_yield", I32)


def _call(build: ir.IRBuilder, address: ir.Value, packed: ir.Value) -> ir.Value:
    arguments = [build.extract_value(packed, index) for index in range(packed.type.count)]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    build.call(build.inttoptr(address, signature.as_pointer()), arguments)
    return address


increase = _operation(
    int64(int64, int64), lambda build, at, by: build.atomic_rmw("add", _counter(build, at), by, "acq_rel")
)
read_counter = _operation(int64(int64), lambda build, at: build.load_atomic(_counter(build, at), "acquire", 8))
give_way = _operation(types.int32(int64), _give_way)
call_kernel = _operation(int64(int64, types.UniTuple(int64, 4)), _call)
call_product = _operation(int64(int64, types.UniTuple(int64, 10)), _call)
