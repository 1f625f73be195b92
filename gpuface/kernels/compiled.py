"""Compiling loops with Numba, and sixteen float32 lanes for them, which LLVM maps to AVX-512, AVX2 or NEON.

What is compiled is kept beside the source, in the home folder, or else in a temporary one.
"""

import operator
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_compile = partial(numba.njit, nogil=True, error_model="numpy", fastmath={"contract", "nsz"})
inline: Any = numba.njit(inline="always", error_model="numpy")


LANES = 16
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


def kernel(function: Callable[..., Any]) -> Any:
    try:
        return _compile(cache=True)(function)
    except RuntimeError:  # Numba can write neither to the install nor to the home folder
        folder = _private_folder()
    if folder:
        numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
    return _compile(cache=bool(folder))(function)


def _private_folder() -> Path | None:
    """The cache holds code, so it must be one that no other user can write to."""
    with suppress(OSError), tempfile.NamedTemporaryFile() as probe:
        user = Path(probe.name).stat().st_uid
        folder = Path(probe.name).with_name(f"gpuface-kernels-{user}")
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid == user and not found.st_mode & 0o077:
            return folder
    return None


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


vector = VectorType()


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def _repeat(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, scalar, ir.IntType(32)(0)), blank, INTS(None))


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    signature = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _lowering(emit: Callable[..., Any], roles: str) -> Callable[..., Any]:
    """Code generator that hands `emit` each argument by its role: (v)ector, (i)nteger or (a)rray's data."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def convert(role: str, kind: Any, value: Any) -> Any:
            if role == "a":
                return context.make_array(kind)(context, builder, value).data
            if role == "i":
                return context.cast(builder, value, kind, types.int64)
            return value if kind == vector else _repeat(builder, context.cast(builder, value, kind, types.float32))

        return emit(builder, *map(convert, roles, signature.args, arguments))

    return generate


def _operation(roles: str, emit: Callable[..., Any], returns: Any = vector) -> Any:
    def typed(*kinds: Any) -> Any:
        return returns(*kinds), _lowering(emit, roles)

    # Numba reads an intrinsic's arity from its Python signature.
    by_arity = (
        lambda _, a: typed(a),
        lambda _, a, b: typed(a, b),
        lambda _, a, b, c: typed(a, b, c),
        lambda _, a, b, c, d: typed(a, b, c, d),
        lambda _, a, b, c, d, e: typed(a, b, c, d, e),
    )
    return intrinsic(by_arity[len(roles) - 1])


def _address(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), FLOATS.as_pointer())


def _store(builder: Any, data: Any, index: Any, value: Any) -> Any:
    builder.store(value, _address(builder, data, index), align=4)
    return value


def _prefetch(builder: Any, data: Any, index: Any) -> Any:
    read, keep, of_data = (ir.IntType(32)(flag) for flag in (0, 2, 1))
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(data, [index]), read, keep, of_data)
    return index


def _gather(builder: Any, data: Any, start: Any, rows: Any, stride: Any, columns: Any) -> Any:
    """The four bytes at each place, as integers."""
    step, wide = _repeat(builder, builder.trunc(stride, ir.IntType(32))), ir.VectorType(ir.IntType(64), LANES)
    offsets = builder.add(builder.mul(builder.fptosi(rows, INTS), step), builder.fptosi(columns, INTS))
    first = builder.gep(data, [start])
    addresses = builder.gep(first, [builder.sext(offsets, wide)], source_etype=data.type.pointee)
    addresses.type = ir.VectorType(first.type, LANES)  # llvmlite does not know that many indices give many pointers
    everywhere = ir.VectorType(ir.IntType(1), LANES)([1] * LANES)
    return _call(builder, "llvm.masked.gather.v16i32.v16p0", INTS, addresses, ir.IntType(32)(1), everywhere, INTS(None))


def _byte(builder: Any, value: Any, which: Any) -> Any:
    shift = _repeat(builder, builder.trunc(builder.mul(which, which.type(8)), ir.IntType(32)))
    return builder.sitofp(builder.and_(builder.lshr(builder.bitcast(value, INTS), shift), INTS([255] * LANES)), FLOATS)


def _fold(builder: Any, value: Any, combine: Callable[..., Any]) -> Any:
    for distance in (8, 4, 2, 1):
        partners = INTS([lane ^ distance for lane in range(LANES)])
        value = combine(builder, value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, ir.IntType(32)(0))


def _choose(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return _choose(builder, a, b, a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return _choose(builder, b, a, a, b)


def _exponent(builder: Any, value: Any) -> Any:
    biased = builder.lshr(builder.bitcast(value, INTS), INTS([23] * LANES))
    return builder.sitofp(builder.sub(biased, INTS([127] * LANES)), FLOATS)


def _mantissa(builder: Any, value: Any) -> Any:
    fraction = builder.and_(builder.bitcast(value, INTS), INTS([0x7FFFFF] * LANES))
    return builder.bitcast(builder.or_(fraction, INTS([0x3F800000] * LANES)), FLOATS)


splat = _operation("v", lambda _, value: value)
lane_numbers = _operation("v", lambda b, first: b.fadd(first, FLOATS([float(lane) for lane in range(LANES)])))
load = _operation("ai", lambda b, data, index: b.load(_address(b, data, index), align=4))
store = _operation("aiv", _store)
prefetch = _operation("ai", _prefetch, types.int64)  # harmless at any index
# gather(array, start, rows, stride, columns) is array.flat[start + rows * stride + columns]
gather = _operation("aiviv", lambda b, *place: b.bitcast(_gather(b, *place), FLOATS))
# From a uint8 array a gather brings four bytes in each lane; byte(gathered, k) is the kth of them.
byte = _operation("vi", _byte)
if_less = _operation("vvvv", _choose)
minimum = _operation("vv", _smaller)
maximum = _operation("vv", _larger)
absolute = _operation("v", lambda b, value: _call(b, "llvm.fabs.v16f32", FLOATS, value))
sqrt = _operation("v", lambda b, value: _call(b, "llvm.sqrt.v16f32", FLOATS, value))
floor = _operation("v", lambda b, value: _call(b, "llvm.floor.v16f32", FLOATS, value))
exponent = _operation("v", _exponent)
mantissa = _operation("v", _mantissa)
lane_sum = _operation("v", lambda b, value: _fold(b, value, ir.IRBuilder.fadd), types.float32)
lane_min = _operation("v", lambda b, value: _fold(b, value, _smaller), types.float32)
lane_max = _operation("v", lambda b, value: _fold(b, value, _larger), types.float32)


def _overload_operator(symbols: tuple[Any, Any], instruction: str) -> None:
    operation = _operation("vv", lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if vector in (a, b) else None)


_overload_operator((operator.add, operator.iadd), "fadd")
_overload_operator((operator.sub, operator.isub), "fsub")
_overload_operator((operator.mul, operator.imul), "fmul")
_overload_operator((operator.truediv, operator.itruediv), "fdiv")


@inline
def clamp(value: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`, so the result is always safe as an index."""
    return minimum(maximum(value, low), high)


@inline
def log(value: Any) -> Any:
    """Natural logarithm of positive lanes, to about 1e-6, by the series of artanh."""
    fraction = mantissa(value)
    z = (fraction - 2**0.5) / (fraction + 2**0.5)
    square = z * z
    return (exponent(value) + 0.5) * 0.6931471805599453 + z * (2.0 + square * (2 / 3 + square * 0.4))
