"""The LLVM code for each scalar op. None traps: where MLIR leaves a result undefined, it is some number."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.ir import F16, ScalarType
from transform_dsl.native.codegen import elementary
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.conversions import convert, narrowed, rounded, short_fma, widened
from transform_dsl.native.codegen.registers import FALSE, Reg, like, literal, llvm_type, register_type

_SAFE_FAST_MATH = ("reassoc", "nsz", "arcp", "contract")  # the other flags let a NaN become poison
_MINUS_INFINITY_BITS = -1 << 23
_MAX_MULTIPLIED_POWER = 1 << 16


class _Instance(NamedTuple):
    """One use of a scalar op."""

    b: Builder
    source: ScalarType  # of the first operand
    result: ScalarType
    mode: str | None = None  # a predicate or a rounding mode
    fastmath: str = ""


def evaluate(b: Builder, op: Arith, *inputs: Reg) -> Reg:
    instance = _Instance(b, op.inputs[0].type.element, op.type.element, op.predicate or op.rounding, op.fastmath or "")
    return LOWERINGS[op.scalar.word](instance, *inputs)


def apply(b: Builder, name: str, element: ScalarType, *inputs: Reg) -> Reg:
    """An op, such as `arith.addf`, whose operands and result have one type."""
    return LOWERINGS[SCALAR_OPS[name].word](_Instance(b, element, element), *inputs)


def multiply_add(b: Builder, element: ScalarType, left: Reg, right: Reg, addend: Reg) -> Reg:
    """`left * right + addend`, fused if the processor has an instruction for it."""
    if not element.is_float:
        return b.binary("add", b.binary("mul", left, right), addend)
    return narrowed(b, b.intrinsic("fmuladd", *(widened(b, reg, element) for reg in (left, right, addend))), element)


def extended(b: Builder, name: str, left: Reg, right: Reg) -> tuple[Reg, Reg]:
    if name == "arith.addui_extended":
        total = b.binary("add", left, right)
        return total, b.compare("ult", total, left)
    width = left.bits
    whole = b.binary("mul", *(b.cast("sext" if "mulsi" in name else "zext", x, f"i{2 * width}") for x in (left, right)))
    return b.cast("trunc", whole, left.element), b.cast("trunc", b.binary("lshr", whole, width), left.element)


def _promoted(compute: Callable[..., Reg]) -> Callable[..., Reg]:
    """A lowering from `compute(b, *registers)`, which sees 16-bit floats as f32."""
    return lambda op, *inputs: narrowed(op.b, compute(op.b, *(widened(op.b, x, op.source) for x in inputs)), op.result)


def _instruction(opcode: str, op: _Instance, *inputs: Reg) -> Reg:
    flags = [flag for flag in _SAFE_FAST_MATH if flag in op.fastmath or "fast" in op.fastmath]
    return _promoted(lambda b, x, y: b.binary(" ".join([opcode, *flags]), x, y))(op, *inputs)


def _intrinsic(name: str, *flags: Reg) -> Callable[..., Reg]:
    return _promoted(lambda b, *inputs: b.intrinsic(name, *inputs, *flags))


def _shift(opcode: str, op: _Instance, value: Reg, count: Reg) -> Reg:
    return op.b.freeze(op.b.binary(opcode, value, count))


def _comparison(op: _Instance, *inputs: Reg) -> Reg:
    return op.b.compare(str(op.mode), *(widened(op.b, x, op.source) for x in inputs))


def _cast(op: _Instance, value: Reg, signed: bool = True) -> Reg:
    if op.mode is None or op.mode == "to_nearest_even":
        return convert(op.b, value, op.source, op.result, signed)
    return rounded(op.b, widened(op.b, value, op.source), op.result, op.mode)


def _fma(op: _Instance, *inputs: Reg) -> Reg:
    return (_promoted(short_fma) if op.source.width == 16 else _intrinsic("fma"))(op, *inputs)


def _preferring_numbers(wins: str, b: Builder, x: Reg, y: Reg) -> Reg:
    """No intrinsic serves: LLVM 22 drops elements from reductions of llvm.maxnum, and lets a NaN win maximumnum."""
    return b.select(b.binary("or", b.compare(wins, x, y), b.compare("uno", y, y)), x, y)


def _extreme(is_maximum: bool, b: Builder, x: Reg, y: Reg) -> Reg:
    """The greater or the lesser. A NaN wins, and -0 is less than 0.

    x86's instruction gives its second operand for a NaN or a tie, and LLVM mends that with three slow blends.
    """
    x, y = (y, x) if x.is_literal else (x, y)
    wins, bound = "gt" if is_maximum else "lt", y.number
    if not b.target.is_x86 or (x.lanes == 1 if bound is None else math.isnan(bound)):
        return b.intrinsic("maximum" if is_maximum else "minimum", x, y)  # LLVM can vectorize a reduction of this
    if bound == 0 and (math.copysign(1, bound) > 0) == is_maximum:
        return b.select(b.compare(f"u{wins}", x, y), x, y)
    either = [b.select(b.compare(f"o{wins}", first, second), first, second) for first, second in ((y, x), (x, y))]
    if bound is not None:
        return either[0]
    # The two differ only for a NaN, whose bits survive an `or`, and for zeros, whose signs an `and` or an `or` settles.
    bits = b.binary("and" if is_maximum else "or", *(b.cast("bitcast", each, f"i{x.bits}") for each in either))
    if is_maximum:
        bits = b.binary("or", bits, b.resize(b.compare("uno", x, y), x.bits))
    return b.cast("bitcast", bits, x.element)


def _of_bits(b: Builder, extreme: str, inputs: Sequence[Reg]) -> Reg:
    return reduce(partial(b.intrinsic, extreme), (b.cast("bitcast", each, "i32") for each in inputs))


def all_minus_infinity(b: Builder, *inputs: Reg) -> Reg:
    """Of several f32. It needs only what `greatest` computes for them anyway."""
    least, most = (b.compare("eq", _of_bits(b, name, inputs), _MINUS_INFINITY_BITS) for name in ("umin", "umax"))
    return b.both(least, most)


def greatest(b: Builder, *inputs: Reg) -> Reg:
    """The `maximumf` of several f32, from their bits. On x86 that takes half the instructions of `_extreme`."""
    positive, negative, last = (_of_bits(b, name, inputs) for name in ("smax", "umin", "umax"))
    best = b.select(b.compare("slt", positive, 0), negative, positive)  # a positive NaN has the greatest signed bits
    last = b.cast("bitcast", last, "float")  # and a negative one the greatest unsigned bits
    return b.cast("bitcast", b.binary("or", best, b.resize(b.compare("uno", last, last), 32)), "float")


def _class_test(classes: int, op: _Instance, value: Reg) -> Reg:
    b, x = op.b, widened(op.b, value, op.source)
    text = b.call_text(f"llvm.is.fpclass.{x.overload}", llvm_type("i1", x.lanes), x, literal(classes, "i32"))
    return b.pure(text, "i1", x.lanes)


def _is_normal(op: _Instance, value: Reg) -> Reg:
    """An f16's subnormals are normal as f32, so its exponent is tested too."""
    b, is_normal = op.b, _class_test(0x108, op, value)
    return b.both(is_normal, b.compare("ne", b.binary("and", value, 0x7C00), 0)) if op.source == F16 else is_normal


def _division(opcode: str, op: _Instance, numerator: Reg, divisor: Reg, rounding: str = "") -> Reg:
    """The divisor is 1 where the instruction would trap."""
    b, is_signed = op.b, opcode.startswith("s")
    numerator, divisor = b.freeze(numerator), b.freeze(divisor)
    traps = b.compare("eq", divisor, 0)
    if is_signed:
        is_least = b.compare("eq", numerator, -(1 << divisor.bits - 1))
        traps = b.binary("or", traps, b.binary("and", is_least, b.compare("eq", divisor, -1)))
    divisor = b.select(traps, 1, divisor)
    quotient = b.binary(opcode, numerator, divisor)
    if not rounding:
        return quotient
    moves = b.compare("ne", b.binary("mul", quotient, divisor), numerator)
    if is_signed:
        moves = b.both(moves, b.compare("slt" if rounding == "down" else "sge", b.binary("xor", numerator, divisor), 0))
    return b.binary("sub" if rounding == "down" else "add", quotient, b.cast("zext", moves, quotient.element))


def _float_power(op: _Instance, base: Reg, exponent: Reg) -> Reg:
    b, x = op.b, widened(op.b, base, op.source)
    if (whole := exponent.number) is not None and (power := _multiplied_out(b, x, int(whole))):
        return narrowed(b, power, op.result)
    return narrowed(b, _libm("pow", b, b.cast("fpext", x, "double"), b.cast("sitofp", exponent, "double")), op.result)


def _power(b: Builder, x: Reg, exponent: Reg) -> Reg:
    number = exponent.number
    multiplied = _multiplied_out(b, x, int(number)) if number is not None and number % 1 == 0 else None
    return b.cast("fptrunc", multiplied, x.element) if multiplied else _libm("pow", b, x, exponent)


def _multiplied_out(b: Builder, x: Reg, exponent: int) -> Reg | None:
    """A whole power, if multiplying keeps it within 2 units in the last place. For that it may come as a double."""
    if not -1 <= exponent <= 3:
        if x.element == "double" or abs(exponent) > _MAX_MULTIPLIED_POWER:
            return None
        x = b.cast("fpext", x, "double")
    power = x if exponent else like(x, 1)
    for bit in f"{abs(exponent):b}"[1:]:
        power = b.binary("fmul", power, power)
        power = b.binary("fmul", power, x) if bit == "1" else power
    return b.binary("fdiv", like(x, 1), power) if exponent < 0 else power


def _integer_power(op: _Instance, base: Reg, exponent: Reg) -> Reg:
    """Square and multiply, for each bit of the exponent. A negative exponent gives 0, unless the base is 1 or -1."""
    b, exponent, length = op.b, op.b.freeze(exponent), literal(exponent.bits, "i64")
    if exponent.lanes == 1:
        length = b.binary("sub", length, b.resize(b.intrinsic("ctlz", exponent, FALSE), 64, signed=False))

    def step(_: Reg, state: list[Reg]) -> list[Reg]:
        power, square, rest = state
        power = b.select(b.resize(rest, 1), b.binary("mul", power, square), power)
        return [power, b.binary("mul", square, square), b.binary("lshr", rest, 1)]

    power, *_ = b.loop(literal(0, "i64"), length, [like(base, 1), base, exponent], step)
    is_fraction = b.both(b.compare("slt", exponent, 0), b.compare("ne", b.intrinsic("abs", base, FALSE), 1))
    return b.select(is_fraction, 0, power)


def _libm(name: str, b: Builder, *inputs: Reg) -> Reg:
    element = inputs[0].element
    if element == "float" and name in elementary.POLYNOMIALS:
        return elementary.POLYNOMIALS[name](b, *inputs)
    function = name + ("f" if element == "float" else "")
    defined = [b.freeze(value) for value in inputs]  # LLVM deletes all code that passes the C library a poison lane
    result = defined[0]
    for lane in range(result.lanes):
        scalars = (b.extract(value, lane) for value in defined)
        result = b.insert(result, b.pure(b.call_text(function, element, *scalars), element), lane)
    return result


_INSTRUCTIONS = {
    "addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv", "remf": "frem",
    "addi": "add", "subi": "sub", "muli": "mul", "andi": "and", "ori": "or", "xori": "xor",
}  # fmt: skip
_DIVISIONS = {"divsi": "sdiv", "divui": "udiv", "remsi": "srem", "remui": "urem"}
_INTRINSICS = {
    "absf": "fabs", "maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin",
    **{word: word for word in ("ceil", "copysign", "ctpop", "floor", "round", "sqrt", "trunc")},
    "roundeven": "rint",  # without SSE4.1 it is a call, and not every C library has roundeven
}  # fmt: skip
_LIBM = """
    acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh
"""

# By the op's name without its dialect. Each takes an `_Instance` and a register for each operand.
LOWERINGS: dict[str, Callable[..., Reg]] = {
    **{word: partial(_instruction, opcode) for word, opcode in _INSTRUCTIONS.items()},
    **{word: partial(_division, opcode) for word, opcode in _DIVISIONS.items()},
    **{word: _intrinsic(name) for word, name in _INTRINSICS.items()},
    **{word: _promoted(partial(_libm, word)) for word in _LIBM.split()},
    **dict.fromkeys(["extf", "truncf", "extsi", "trunci", "sitofp", "fptosi", "index_cast"], _cast),
    **dict.fromkeys(["extui", "uitofp", "fptoui", "index_castui"], partial(_cast, signed=False)),
    "bitcast": lambda op, x: op.b.cast("bitcast", x, register_type(op.result)),
    "select": lambda op, *inputs: op.b.select(*inputs),
    "cmpf": _comparison,
    "cmpi": _comparison,
    "shli": partial(_shift, "shl"),
    "shrsi": partial(_shift, "ashr"),
    "shrui": partial(_shift, "lshr"),
    "ceildivsi": partial(_division, "sdiv", rounding="up"),
    "ceildivui": partial(_division, "udiv", rounding="up"),
    "floordivsi": partial(_division, "sdiv", rounding="down"),
    "absi": _intrinsic("abs", FALSE),
    "ctlz": _intrinsic("ctlz", FALSE),
    "cttz": _intrinsic("cttz", FALSE),
    "ipowi": _integer_power,
    "fpowi": _float_power,
    "powf": _promoted(_power),
    "fma": _fma,
    "negf": _promoted(Builder.negated),
    "rsqrt": _promoted(lambda b, x: b.binary("fdiv", like(x, 1), b.intrinsic("sqrt", x))),
    "clampf": _promoted(lambda b, x, low, high: _extreme(True, b, _extreme(False, b, x, high), low)),
    "maximumf": _promoted(partial(_extreme, True)),
    "minimumf": _promoted(partial(_extreme, False)),
    "maxnumf": _promoted(partial(_preferring_numbers, "ogt")),
    "minnumf": _promoted(partial(_preferring_numbers, "olt")),
    "isnan": partial(_class_test, 0x003),
    "isinf": partial(_class_test, 0x204),
    "isfinite": partial(_class_test, 0x1F8),
    "isnormal": _is_normal,
}
