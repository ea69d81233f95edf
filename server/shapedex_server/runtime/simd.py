"""SIMD vectors of 16 float32 lanes, for use inside kernels.

The inner loops store several vectors in registers, which Numba's auto-vectoriser does not do. LLVM lowers them to the
processor's instruction set (AVX-512, AVX2, SSE or NEON). Vectors support `+`, `-`, `*` and `abs`; `a <= b` returns a
bit mask with one bit per lane. Python cannot call the vector functions, and they check no bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
CACHE_LINE_BYTES = 64

type Vector = Any
type Scalar = Any
"""A float32 inside a kernel."""

_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(_FLOAT, WIDTH)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("float32x16")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros of `shape` that start on a cache line, so that no aligned vector spans two lines."""
    padded = np.zeros(math.prod(shape) + WIDTH, np.float32)
    start = -padded.ctypes.data % CACHE_LINE_BYTES // padded.itemsize
    return padded[start : start - WIDTH].reshape(shape)


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address of element `values[1]` of the flattened array `values[0]`."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


def _emit_call(builder: Any, name: str, return_type: Any, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values, fastmath=fastmath)


def _emit_shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, WIDTH), lanes))


def _is_contiguous_float32(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Return the 16 values at the flat `offset` of the C-contiguous float32 `array`."""

    def emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=4, typ=_LLVM_VECTOR)

    return (_VECTOR(array, types.intp), emit_load) if _is_contiguous_float32(array) else None


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` at the flat `offset` of the C-contiguous float32 `array`."""

    def emit_store(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, values), _LLVM_VECTOR.as_pointer())
        builder.store(values[2], address, align=4)

    return (types.none(array, types.intp, _VECTOR), emit_store) if _is_contiguous_float32(array) else None


@intrinsic
def prefetch_cache_line(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line at the flat `offset` of the C-contiguous `array`."""

    def emit_prefetch(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, values), cgutils.voidptr_t)
        is_write, locality, is_data = _INT32(0), _INT32(3), _INT32(1)
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, is_write, locality, is_data)

    return types.none(array, types.intp), emit_prefetch


def _define_unary(signature: Any, emit: Callable[[Any, Any], Any]) -> Any:
    """Return an intrinsic with `signature` that is lowered by `emit(builder, a)`."""
    return intrinsic(lambda _, a: (signature, lambda _, builder, __, values: emit(builder, *values)))


def _define_selection(comparison: str) -> Any:
    """Return an intrinsic that takes each lane from `a` where `a comparison b` is true, and from `b` elsewhere."""

    def emit_select(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *values), *values)

    return intrinsic(lambda _, a, b: (_VECTOR(_VECTOR, _VECTOR), emit_select))


def _define_reduction(operation: str, *initial: Any) -> Any:
    name, flags = f"llvm.vector.reduce.{operation}.v{WIDTH}f32", ("reassoc", "nnan", "nsz")
    return _define_unary(
        types.float32(_VECTOR), lambda builder, a: _emit_call(builder, name, _FLOAT, *initial, a, fastmath=flags)
    )


def _define_operator(symbols: list[Any], return_type: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Lower binary operators on vectors by `emit(builder, a, b)`. `overload` would compile a function for each."""
    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: return_type if a == b == _VECTOR else None)
        lower_builtin(symbol, _VECTOR, _VECTOR)(lambda _, builder, __, values: emit(builder, *values))


def _emit_broadcast(builder: Any, value: Any) -> Any:
    return _emit_shuffle(builder, builder.insert_element(_LLVM_VECTOR(None), value, _INT32(0)), [0] * WIDTH)


def _emit_comparison_mask(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(WIDTH)), ir.IntType(64))


def _emit_elementwise(builder: Any, operation: str, vector: Any) -> Any:
    return _emit_call(builder, f"llvm.{operation}.v{WIDTH}f32", _LLVM_VECTOR, vector)


broadcast_scalar = _define_unary(_VECTOR(types.float32), _emit_broadcast)
find_lowest_bit = _define_unary(types.int64(types.int64), lambda builder, mask: builder.cttz(mask, cgutils.true_bit))
"""Return the index of the lowest set bit of a non-zero integer."""
reverse_lanes = _define_unary(_VECTOR(_VECTOR), lambda builder, a: _emit_shuffle(builder, a, list(range(WIDTH))[::-1]))
compute_sqrt = _define_unary(_VECTOR(_VECTOR), lambda builder, a: _emit_elementwise(builder, "sqrt", a))
select_max = _define_selection(">")
select_min = _define_selection("<")
reduce_sum = _define_reduction("fadd", _FLOAT(0))
reduce_max = _define_reduction("fmax")
reduce_min = _define_reduction("fmin")

_define_operator([operator.add, operator.iadd], _VECTOR, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define_operator([operator.sub, operator.isub], _VECTOR, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define_operator([operator.mul, operator.imul], _VECTOR, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define_operator([operator.le], types.int64, _emit_comparison_mask)
type_callable(abs)(lambda _: lambda a: _VECTOR if a == _VECTOR else None)
lower_builtin(abs, _VECTOR)(lambda _, builder, __, values: _emit_elementwise(builder, "fabs", *values))
