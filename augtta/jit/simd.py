"""Vectors of 16 lanes for Numba kernels.

Numba's auto-vectoriser gives up on gathers, transposes and short loops, which is most of resampling. These are
LLVM's portable vectors, so the same code becomes AVX-512, AVX2 or NEON. Lanes hold float32, int32 or flags.
Python's operators work on them and spread scalars; ``>>`` is a logical shift. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
Vector: TypeAlias = Any
Pointer: TypeAlias = Any

_I32 = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, lane: Any) -> None:
        self.lane = lane
        super().__init__(f"{lane}x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.lane).get_value_type(), LANES))


_FLOATS, _INTS, _FLAGS = (_VectorType(lane) for lane in (types.float32, types.int32, types.boolean))
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT_VECTOR = ir.VectorType(_I32, LANES)


def _constant(values: Any) -> ir.Constant:
    return ir.Constant(_INT_VECTOR, list(values))


def _repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _I32(0)), empty, _constant([0] * LANES))


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: _VectorType) -> Any:
    return value if given == wanted else _repeat(builder, context.cast(builder, value, given, wanted.lane))


def _common(*kinds: Any) -> _VectorType | None:
    vectors = {kind for kind in kinds if isinstance(kind, _VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _define(function: Any, emit: Callable[[Any, bool, Any, Any], Any], result: _VectorType | None = None) -> None:
    @type_callable(function)
    def _type(context: Any) -> Any:
        return lambda a, b: _common(a, b) and (result or _common(a, b))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        assert kind is not None
        a, b = (_spread(context, builder, *pair, kind) for pair in zip(args, signature.args, strict=True))
        return emit(builder, kind == _FLOATS, a, b)

    for pair in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *pair)(lower)


def _arithmetic(on_floats: str, on_ints: str) -> Callable[[Any, bool, Any, Any], Any]:
    def emit(builder: Any, real: bool, a: Any, b: Any) -> Any:
        return getattr(builder, on_floats)(a, b, flags=["contract"]) if real else getattr(builder, on_ints)(a, b)

    return emit


def _comparison(symbol: str) -> Callable[[Any, bool, Any, Any], Any]:
    return lambda builder, real, a, b: (builder.fcmp_ordered if real else builder.icmp_signed)(symbol, a, b)


def _choice(symbol: str) -> Callable[[Any, bool, Any, Any], Any]:
    return lambda builder, real, a, b: builder.select(_comparison(symbol)(builder, real, a, b), a, b)


def minimum(a: Vector, b: Vector) -> Vector:
    """The smaller of each pair of lanes; ``b`` where ``a`` is NaN."""


def maximum(a: Vector, b: Vector) -> Vector:
    """The larger of each pair of lanes; ``b`` where ``a`` is NaN."""


for _name, _on_floats, _on_ints in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and", "", "and_"),
    ("or", "", "or_"),
    ("xor", "", "xor"),
    ("lshift", "", "shl"),
    ("rshift", "", "lshr"),
]:
    for _prefix in ("", "i"):
        _define(getattr(operator, f"__{_prefix}{_name}__"), _arithmetic(_on_floats, _on_ints))
for _name, _symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!=")]:
    _define(getattr(operator, _name), _comparison(_symbol), _FLAGS)
_define(minimum, _choice("<"))
_define(maximum, _choice(">"))


def _unary(result: Any, emit: Callable[[Any, Any], Any]) -> Any:
    def typer(typing: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, _spread(context, builder, args[0], value, _common(value) or _FLOATS))

        return result(value), lower

    return intrinsic(typer)


spread = _unary(_FLOATS, lambda builder, v: v)  # a scalar in every lane, as float32
floor = _unary(_FLOATS, lambda builder, v: _call(builder, "llvm.floor.v16f32", v.type, v))
sqrt = _unary(_FLOATS, lambda builder, v: _call(builder, "llvm.sqrt.v16f32", v.type, v))
absolute = _unary(_FLOATS, lambda builder, v: _call(builder, "llvm.fabs.v16f32", v.type, v))
to_ints = _unary(_INTS, lambda builder, v: v if v.type == _INT_VECTOR else builder.fptosi(v, _INT_VECTOR))
to_floats = _unary(_FLOATS, lambda builder, v: builder.sitofp(v, _FLOAT_VECTOR))
as_ints = _unary(_INTS, lambda builder, v: builder.bitcast(v, _INT_VECTOR))
as_floats = _unary(_FLOATS, lambda builder, v: builder.bitcast(v, _FLOAT_VECTOR))
reverse = _unary(_FLOATS, lambda builder, v: builder.shuffle_vector(v, v, _constant(reversed(range(LANES)))))
any_of = _unary(types.boolean, lambda builder, v: _call(builder, "llvm.vector.reduce.or.v16i1", ir.IntType(1), v))
total = _unary(
    types.float32,
    lambda builder, v: _call(builder, "llvm.vector.reduce.fadd.v16f32", ir.FloatType(), ir.FloatType()(0), v),
)
smallest = _unary(types.float32, lambda builder, v: _call(builder, "llvm.vector.reduce.fmin.v16f32", ir.FloatType(), v))
largest = _unary(types.float32, lambda builder, v: _call(builder, "llvm.vector.reduce.fmax.v16f32", ir.FloatType(), v))


@intrinsic
def lanes(typing: Any) -> Any:
    """The integers 0 to 15."""
    return _INTS(), lambda context, builder, signature, args: _constant(range(LANES))


@intrinsic
def where(typing: Any, flags: Any, a: Any, b: Any) -> Any:
    """``a`` in the flagged lanes and ``b`` in the others. One flag may stand for all lanes."""
    kind = _common(a, b) or _FLOATS

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _spread(context, builder, args[1], a, kind)
        second = _spread(context, builder, args[2], b, kind)
        return builder.select(args[0], first, second)

    return kind(flags, a, b), emit


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """The address of an array's first element. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def at_address(typing: Any, like: Any, address: Any) -> Any:
    """A pointer to ``address``, to elements of the type that the array ``like`` has."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(like, types.int64), emit


@intrinsic
def advance(typing: Any, start: Any, count: Any) -> Any:
    """The pointer ``count`` elements after ``start``."""
    return start(start, types.intp), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


def _place(builder: Any, start: Any, index: Any, lane: Any, count: int = LANES) -> Any:
    return builder.bitcast(builder.gep(start, [index]), ir.VectorType(lane, count).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _first(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _constant(range(LANES)), _repeat(builder, builder.trunc(count, _I32)))


def _widen(builder: Any, start: Any, value: Any) -> Any:
    if value.type.element not in (ir.IntType(8), ir.IntType(16)):
        return value
    convert = builder.sitofp if start.dtype.signed else builder.uitofp
    return convert(value, ir.VectorType(ir.FloatType(), value.type.count))


def _suffix(lane: Any) -> str:
    return f"v16{lane.intrinsic_name}.p0"


def _loaded(start: Any) -> _VectorType:
    return _INTS if start.dtype == types.int32 else _FLOATS


@intrinsic
def load(typing: Any, start: Any, index: Any) -> Any:
    """Sixteen elements from ``start[index]`` on. Pixels of 8 and 16 bits become floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = _place(builder, args[0], args[1], context.get_data_type(start.dtype))
        return _widen(builder, start, builder.load(place, align=1))

    return _loaded(start)(start, types.intp), emit


def _interleaved_load(stride: int) -> Any:
    def typer(typing: Any, start: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            place = _place(builder, args[0], args[1], context.get_data_type(start.dtype), stride * LANES)
            every = builder.load(place, align=1)
            picked = (_shuffle(builder, every, every, range(first, stride * LANES, stride)) for first in range(3))
            return context.make_tuple(builder, signature.return_type, [_widen(builder, start, own) for own in picked])

        return types.UniTuple(_FLOATS, 3)(start, types.intp), emit

    return intrinsic(typer)


load_rgb = _interleaved_load(3)
"""``load_rgb(start, index)`` gives the three channels of sixteen interleaved pixels."""
load_rgbx = _interleaved_load(4)
"""The same where a pixel has a fourth element."""


@intrinsic
def load_half(typing: Any, start: Any, index: Any) -> Any:
    """As `load`, for eight elements. The other lanes are undefined, and cost nothing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = _place(builder, args[0], args[1], context.get_data_type(start.dtype), LANES // 2)
        half = _widen(builder, start, builder.load(place, align=1))
        return _shuffle(builder, half, half.type(ir.Undefined), range(LANES))

    return _FLOATS(start, types.intp), emit


@intrinsic
def store_half(typing: Any, start: Any, index: Any, value: Any) -> Any:
    """As `store`, for the first eight lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        half = _shuffle(builder, args[2], args[2], range(LANES // 2))
        builder.store(half, _place(builder, args[0], args[1], ir.FloatType(), LANES // 2), align=1)

    return types.void(start, types.intp, value), emit


@intrinsic
def load_first(typing: Any, start: Any, index: Any, count: Any) -> Any:
    """As `load`, but touching only ``count`` elements; the other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = context.get_data_type(start.dtype)
        zeros = ir.Constant(ir.VectorType(lane, LANES), None)
        operands = _place(builder, args[0], args[1], lane), _I32(1), _first(builder, args[2]), zeros
        return _widen(builder, start, _call(builder, f"llvm.masked.load.{_suffix(lane)}", zeros.type, *operands))

    return _loaded(start)(start, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, start: Any, index: Any, value: Any) -> Any:
    """Write sixteen elements from ``start[index]`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _place(builder, args[0], args[1], args[2].type.element), align=1)

    return types.void(start, types.intp, value), emit


@intrinsic
def store_bytes(typing: Any, start: Any, index: Any, value: Any) -> Any:
    """Write the lowest byte of each of sixteen integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        narrow = builder.trunc(args[2], ir.VectorType(ir.IntType(8), LANES))
        builder.store(narrow, _place(builder, args[0], args[1], ir.IntType(8)), align=1)

    return types.void(start, types.intp, value), emit


@intrinsic
def store_first(typing: Any, start: Any, index: Any, value: Any, count: Any) -> Any:
    """As `store`, but writing only the first ``count`` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lane = args[2].type.element
        operands = args[2], _place(builder, args[0], args[1], lane), _I32(1), _first(builder, args[3])
        _call(builder, f"llvm.masked.store.{_suffix(lane)}", ir.VoidType(), *operands)

    return types.void(start, types.intp, value, types.intp), emit


@intrinsic
def prefetch(typing: Any, start: Any, index: Any) -> Any:
    """Ask for ``start[index]`` to be brought into the second-level cache. Any address is allowed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(start, types.intp), emit


def _gather(builder: Any, start: Any, indices: Any, element: Any, lane: Any) -> Any:
    addresses = builder.gep(start, [indices], source_etype=element)
    addresses.type = ir.VectorType(start.type, LANES)  # llvmlite does not infer a vector of pointers
    zeros = ir.Constant(ir.VectorType(lane, LANES), None)
    name = f"llvm.masked.gather.v16{lane.intrinsic_name}.v16p0"
    return _call(builder, name, zeros.type, addresses, _I32(1), _repeat(builder, cgutils.true_bit), zeros)


@intrinsic
def gather(typing: Any, start: Any, indices: Any) -> Any:
    """``start[indices]``, lane by lane. Pixels of 8 and 16 bits become floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = context.get_data_type(start.dtype)
        return _widen(builder, start, _gather(builder, args[0], args[1], lane, lane))

    return _loaded(start)(start, indices), emit


@intrinsic
def gather_words(typing: Any, start: Any, indices: Any) -> Any:
    """The four bytes from each of ``start[indices]`` on, as integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _gather(builder, args[0], args[1], context.get_data_type(start.dtype), _I32)

    return _INTS(start, indices), emit


def _gather_halves(context: Any, builder: Any, start: Any, args: Any, bits: int) -> list[Any]:
    """Gather twice as many bits, and part them."""
    both = _gather(builder, args[0], args[1], context.get_data_type(start.dtype), ir.IntType(2 * bits))
    upper = builder.lshr(both, ir.Constant(both.type, [bits] * LANES))
    return [builder.trunc(half, ir.VectorType(ir.IntType(bits), LANES)) for half in (both, upper)]


@intrinsic
def gather_two_words(typing: Any, start: Any, indices: Any) -> Any:
    """The eight bytes from each of ``start[indices]`` on, as two vectors of integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, _gather_halves(context, builder, start, args, 32))

    return types.UniTuple(_INTS, 2)(start, indices), emit


@intrinsic
def gather_pairs(typing: Any, start: Any, indices: Any) -> Any:
    """``start[indices]`` and ``start[indices + 1]`` in one gather, which reads four bytes at least."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = context.get_data_type(start.dtype)
        if start.dtype.bitwidth == 8:  # no processor gathers less than a word
            words = _gather(builder, args[0], args[1], lane, _I32)
            shifted = words, builder.lshr(words, _constant([8] * LANES))
            pair = [builder.sitofp(builder.and_(own, _constant([255] * LANES)), _FLOAT_VECTOR) for own in shifted]
        else:
            halves = _gather_halves(context, builder, start, args, start.dtype.bitwidth)
            pair = [_widen(builder, start, builder.bitcast(own, ir.VectorType(lane, LANES))) for own in halves]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(_FLOATS, 2)(start, indices), emit


@intrinsic
def holds_floats(typing: Any, start: Any) -> Any:
    """Whether the elements are floats, and so may be NaN. The compiler knows the answer."""
    known = isinstance(start.dtype, types.Float)
    return types.boolean(start), lambda context, builder, signature, args: context.get_constant(types.boolean, known)


def _zip(builder: Any, rows: list[Any], span: int) -> list[Any]:
    """Transpose each square of ``span`` rows and lanes. Each round rotates the bits of (row, lane) by one."""
    half = span // 2
    masks = [
        [lane // span * span + first + lane % span // 2 + lane % 2 * LANES for lane in range(LANES)]
        for first in (0, half)
    ]
    for _ in range(half.bit_length()):
        rows = [_shuffle(builder, rows[row], rows[row + half], mask) for row in range(half) for mask in masks]
    return rows


def _transposition(columns: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, source_pitch, target, target_pitch = args

        def place(start: Any, pitch: Any, row: int, column: int, count: int) -> Any:
            index = builder.add(builder.mul(pitch, pitch.type(row)), pitch.type(column))
            return _place(builder, start, index, ir.FloatType(), count)

        # Before AVX-512, a shuffle is cheap only within four lanes, so the loads bring those together.
        span = columns if "+avx512f" in context.codegen().magic_tuple()[2] else 4
        for left in range(0, columns, span):
            rows = [builder.load(place(source, source_pitch, row, left, span), align=1) for row in range(LANES)]
            while len(rows) > span:
                joined = range(2 * rows[0].type.count)
                firsts = [row for row in range(len(rows)) if row // span % 2 == 0]
                rows = [_shuffle(builder, rows[row], rows[row + span], joined) for row in firsts]
            for row, value in enumerate(_zip(builder, rows, span), left):
                builder.store(value, place(target, target_pitch, row, 0, LANES), align=1)

    def typer(typing: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> Any:
        return types.void(source, types.intp, target, types.intp), emit

    return intrinsic(typer)


transpose = _transposition(LANES)
"""``transpose(source, pitch, target, pitch)`` copies a 16×16 tile of floats, rows to columns. A pitch is the distance
between rows, in elements."""
transpose_four = _transposition(4)
"""The same for the first four columns of the sixteen rows."""
