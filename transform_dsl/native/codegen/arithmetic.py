"""The lanewise ops on registers. None traps: where MLIR leaves a result undefined, it is some number."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from transform_dsl.dialects.arith import CASTS, Arith
from transform_dsl.ir import ScalarType
from transform_dsl.native.codegen.builder import Builder
from transform_dsl.native.codegen.elementary import POLYNOMIALS
from transform_dsl.native.codegen.memory.views import register_type
from transform_dsl.native.codegen.registers import FALSE, Reg, like, literal

_INSTRUCTIONS = {
    "addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv", "remf": "frem",
    "addi": "add", "subi": "sub", "muli": "mul", "andi": "and", "ori": "or", "xori": "xor",
}  # fmt: skip
_SHIFTS = {"shli": "shl", "shrsi": "ashr", "shrui": "lshr"}
_DIVISIONS = {"divsi": "sdiv", "divui": "udiv", "remsi": "srem", "remui": "urem"}
_INTRINSICS = {
    "absf": "fabs", "maximumf": "maximum", "minimumf": "minimum",
    "maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin",
    **{name: name for name in ("ceil", "copysign", "ctpop", "floor", "fma", "round", "sqrt", "trunc")},
    "roundeven": "rint",  # without SSE4.1 it is a call, and not every C library has roundeven
}  # fmt: skip
_FLAGGED_INTRINSICS = {"absi": "abs", "ctlz": "ctlz", "cttz": "cttz"}
_FLOAT_CLASSES = {"isnan": 0x003, "isinf": 0x204, "isnormal": 0x108, "isfinite": 0x1F8}
_SAFE_FAST_MATH = ("reassoc", "nsz", "arcp", "contract")  # the other flags let a NaN become poison

_INTEGER_POWER = """define internal i64 @integer_power(i64 %base, i64 %exponent) nounwind {
entry:
  br label %head
head:
  %result = phi i64 [1, %entry], [%next, %head]
  %square = phi i64 [%base, %entry], [%squared, %head]
  %rest = phi i64 [%exponent, %entry], [%halved, %head]
  %is.odd = trunc i64 %rest to i1
  %product = mul i64 %result, %square
  %next = select i1 %is.odd, i64 %product, i64 %result
  %squared = mul i64 %square, %square
  %halved = lshr i64 %rest, 1
  %done = icmp eq i64 %halved, 0
  br i1 %done, label %end, label %head
end:
  ret i64 %next
}"""


def widened(b: Builder, value: Reg, element: ScalarType) -> Reg:
    """A 16-bit float as an f32; anything else as it is."""
    if element.name == "f16":
        return b.cast("fpext", b.cast("bitcast", value, "half"), "float") if b.target.has_f16 else _from_f16(b, value)
    if element.name == "bf16":
        return b.cast("bitcast", b.binary("shl", b.cast("zext", value, "i32"), 16), "float")
    return value


def narrowed(b: Builder, value: Reg, element: ScalarType) -> Reg:
    """A float or double rounded to a float type; anything else as it is."""
    if element.name not in ("f16", "bf16"):
        return b.cast("fpext" if value.element == "float" else "fptrunc", value, register_type(element))
    value = _rounded_to_odd(b, value) if value.element == "double" else value
    if element.name == "f16":
        return b.cast("bitcast", b.cast("fptrunc", value, "half"), "i16") if b.target.has_f16 else _to_f16(b, value)
    bits = b.cast("bitcast", value, "i32")
    quiet_nan = b.binary("or", b.binary("lshr", bits, 16), 0x40)
    return b.resize(b.select(b.compare("uno", value, value), quiet_nan, _shifted_to_nearest(b, bits, 16)), 16)


def _shifted_to_nearest(b: Builder, bits: Reg, count: int) -> Reg:
    """A right shift that rounds to nearest, with ties to even."""
    bias = b.binary("add", b.binary("and", b.binary("lshr", bits, count), 1), (1 << count - 1) - 1)
    return b.binary("lshr", b.binary("add", bits, bias), count)


def _from_f16(b: Builder, value: Reg) -> Reg:
    """Without an instruction for it, LLVM would call a compiler library that the process may lack."""
    size = b.resize(b.binary("and", value, 0x7FFF), 32)
    bias = b.select(b.compare("uge", size, 0x7C00), 224 << 23, like(size, 112 << 23))  # infinity and NaN go to 255
    normal = b.binary("add", b.binary("shl", size, 13), bias)
    subnormal = b.cast("bitcast", b.binary("fmul", b.cast("sitofp", size, "float"), 2.0**-24), "i32")
    sign = b.binary("and", b.resize(value, 32), 1 << 31)
    return b.cast("bitcast", b.binary("or", b.select(b.compare("ult", size, 0x400), subnormal, normal), sign), "float")


def _to_f16(b: Builder, value: Reg) -> Reg:
    size = b.intrinsic("fabs", value)
    rebiased = b.binary("sub", b.cast("bitcast", size, "i32"), 112 << 23)
    normal = b.intrinsic("umin", _shifted_to_nearest(b, rebiased, 13), 0x7C00)
    subnormal = b.cast("bitcast", b.binary("fadd", size, 0.5), "i32")  # the last place of 0.5 is that of a subnormal
    bits = b.resize(b.select(b.compare("olt", size, 2.0**-14), subnormal, normal), 16)
    sign = b.binary("and", b.resize(b.binary("lshr", b.cast("bitcast", value, "i32"), 16), 16), 0x8000)
    return b.binary("or", b.select(b.compare("uno", value, value), 0x7E00, bits), sign)


def _short_fma(b: Builder, *inputs: Reg) -> Reg:
    """A double that rounds to a 16-bit float as the exact `x * y + z` does: it is odd if the sum was inexact."""
    x, y, z = (b.cast("fpext", value, "double") for value in inputs)
    product = b.binary("fmul", x, y)  # exact
    total = b.binary("fadd", product, z)
    part = b.binary("fsub", total, product)
    error = b.binary("fadd", b.binary("fsub", product, b.binary("fsub", total, part)), b.binary("fsub", z, part))
    bits = b.cast("bitcast", total, "i64")
    toward_zero = b.binary("add", bits, b.binary("ashr", b.binary("xor", bits, b.cast("bitcast", error, "i64")), 63))
    return b.cast("bitcast", b.select(b.compare("one", error, 0), b.binary("or", toward_zero, 1), bits), "double")


def _rounded_to_odd(b: Builder, value: Reg) -> Reg:
    """An f32 that rounds to a shorter float just as the double would."""
    nearest = b.cast("fptrunc", value, "float")
    back = b.cast("fpext", nearest, "double")
    overshot = b.compare("ogt", b.intrinsic("fabs", back), b.intrinsic("fabs", value))
    bits = b.binary("sub", b.cast("bitcast", nearest, "i32"), b.cast("zext", overshot, "i32"))
    return b.cast("bitcast", b.binary("or", bits, b.cast("zext", b.compare("one", back, value), "i32")), "float")


def _rounded(b: Builder, value: Reg, element: ScalarType, mode: str | None) -> Reg:
    """`arith.truncf` in a directed mode: the neighbour towards zero, or the one after it."""

    def size_of(bits: Reg) -> Reg:
        wide = widened(b, b.cast("bitcast", bits, register_type(element)), element)
        return b.intrinsic("fabs", b.cast("fpext", wide, value.element))

    size, nearest = b.intrinsic("fabs", value), b.cast("bitcast", narrowed(b, value, element), f"i{element.width}")
    inner = b.select(b.compare("ogt", size_of(nearest), size), b.binary("sub", nearest, 1), nearest)
    outer = b.binary("add", inner, 1)
    if mode == "to_nearest_away":
        is_tie = b.compare("oeq", b.binary("fsub", size, size_of(inner)), b.binary("fsub", size_of(outer), size))
        return b.cast("bitcast", b.select(is_tie, outer, nearest), register_type(element))
    outwards = b.compare({"upward": "ogt", "downward": "olt", "toward_zero": "false"}[str(mode)], value, 0)
    moves = b.both(outwards, b.compare("olt", size_of(inner), size))
    return b.cast("bitcast", b.select(moves, outer, inner), register_type(element))


def convert(b: Builder, value: Reg, source: ScalarType, target: ScalarType, signed: bool = True) -> Reg:
    if source == target:
        return value
    value, type = widened(b, value, source), register_type(target)
    if source.is_float and target.is_float:
        return narrowed(b, value, target)
    if source.is_float:
        return b.freeze(b.cast("fptosi" if signed else "fptoui", value, type))
    if target.name == "bf16" and source.width > 53:  # a double keeps 53 bits, so the last 11 become one sticky bit
        value = b.resize(value, 64, signed)
        sticky = b.binary("and", b.binary("or", value, b.binary("add", b.binary("and", value, 2047), 2047)), -2048)
        size = b.intrinsic("abs", value, FALSE) if signed else value
        value = b.select(b.compare("ugt", size, 2**53), sticky, value)
    if target.is_float:
        wide = b.cast("sitofp" if signed else "uitofp", value, "float" if type == "float" else "double")
        return narrowed(b, wide, target)
    return b.resize(value, target.width, signed)


def evaluate(b: Builder, op: Arith, inputs: Sequence[Reg]) -> Reg:
    name, source, target = op.name.partition(".")[2], op.inputs[0].type.element, op.type.element
    if name == "select":
        return b.select(*inputs)
    if name == "bitcast":
        return b.cast("bitcast", inputs[0], register_type(target))
    if op.rounding not in (None, "to_nearest_even"):
        return _rounded(b, widened(b, inputs[0], source), target, op.rounding)
    if op.name in CASTS:
        return convert(b, inputs[0], source, target, signed="ui" not in name)
    wide = [widened(b, reg, value.type.element) for reg, value in zip(inputs, op.inputs)]
    if op.predicate is not None:
        return b.compare(op.predicate, *wide)
    if name == "fma" and source.width == 16:
        return narrowed(b, _short_fma(b, *wide), target)
    if name == "isnormal" and source.name == "f16":  # its subnormals are normal as f32
        return b.both(b.compare("oge", b.intrinsic("fabs", wide[0]), 2.0**-14), _compute(b, name, wide))
    if op.fastmath and name in _INSTRUCTIONS:
        flags = [flag for flag in _SAFE_FAST_MATH if flag in op.fastmath or "fast" in op.fastmath]
        return narrowed(b, b.binary(" ".join([_INSTRUCTIONS[name], *flags]), *wide), target)
    return narrowed(b, _compute(b, name, wide), target)


def apply(b: Builder, name: str, element: ScalarType, *inputs: Reg) -> Reg:
    """An op, such as `arith.addf`, whose operands and result have one type."""
    return narrowed(b, _compute(b, name.partition(".")[2], [widened(b, reg, element) for reg in inputs]), element)


def multiply_add(b: Builder, element: ScalarType, left: Reg, right: Reg, addend: Reg) -> Reg:
    """Fused, if the processor can."""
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


def _compute(b: Builder, name: str, inputs: Sequence[Reg]) -> Reg:
    x = inputs[0]
    if name in _INSTRUCTIONS:
        return b.binary(_INSTRUCTIONS[name], *inputs)
    if name in _INTRINSICS:
        return b.intrinsic(_INTRINSICS[name], *inputs)
    if name in ("maxnumf", "minnumf"):
        # No intrinsic: LLVM 22 drops elements from reductions of llvm.maxnum, and lets a NaN win llvm.maximumnum.
        wins = b.compare("ogt" if name == "maxnumf" else "olt", x, inputs[1])
        return b.select(b.binary("or", wins, b.compare("uno", inputs[1], inputs[1])), x, inputs[1])
    if name in _FLAGGED_INTRINSICS:
        return b.intrinsic(_FLAGGED_INTRINSICS[name], x, FALSE)
    if name in _SHIFTS:
        return b.freeze(b.binary(_SHIFTS[name], *inputs))
    if name in _DIVISIONS:
        return b.binary(_DIVISIONS[name], *_division_operands(b, name, *inputs))
    if name in ("ceildivsi", "ceildivui", "floordivsi"):
        return _rounded_division(b, name, *_division_operands(b, name, *inputs))
    if name in _FLOAT_CLASSES:
        test, classes = Reg("", "i1", x.lanes), literal(_FLOAT_CLASSES[name], "i32")
        return b.pure(b.call_text(f"llvm.is.fpclass.{x.overload}", test.type, x, classes), "i1", x.lanes)
    if name in POLYNOMIALS and x.element == "float":
        return POLYNOMIALS[name](b, x)
    match name:
        case "negf":
            return b.pure(f"fneg {x}", x.element, x.lanes)
        case "rsqrt":
            return b.binary("fdiv", like(x, 1), b.intrinsic("sqrt", x))
        case "clampf":
            return b.intrinsic("maximum", b.intrinsic("minimum", x, inputs[2]), inputs[1])
        case "fpowi":
            power = _libm(b, "pow", [b.cast("fpext", x, "double"), b.cast("sitofp", inputs[1], "double")])
            return b.cast("fptrunc", power, x.element)
        case "ipowi":
            return _lane_by_lane(b, lambda base, exponent: _integer_power(b, base, exponent), inputs)
    return _libm(b, "pow" if name == "powf" else name, inputs)


def _division_operands(b: Builder, name: str, numerator: Reg, divisor: Reg) -> tuple[Reg, Reg]:
    """The operands, with a divisor of 1 where the instruction would trap."""
    numerator, divisor = b.freeze(numerator), b.freeze(divisor)
    traps = b.compare("eq", divisor, 0)
    if name.endswith("si"):
        least = -(1 << (divisor.bits - 1))
        traps = b.binary("or", traps, b.binary("and", b.compare("eq", numerator, least), b.compare("eq", divisor, -1)))
    return numerator, b.select(traps, 1, divisor)


def _rounded_division(b: Builder, name: str, numerator: Reg, divisor: Reg) -> Reg:
    quotient = b.binary("udiv" if name == "ceildivui" else "sdiv", numerator, divisor)
    moves = b.compare("ne", b.binary("mul", quotient, divisor), numerator)
    if name != "ceildivui":
        signs = b.binary("xor", numerator, divisor)
        moves = b.binary("and", moves, b.compare("slt" if name == "floordivsi" else "sge", signs, 0))
    return b.binary("sub" if name == "floordivsi" else "add", quotient, b.cast("zext", moves, quotient.element))


def _integer_power(b: Builder, base: Reg, exponent: Reg) -> Reg:
    b.globals[_INTEGER_POWER] = None
    wide_base, wide_exponent = b.resize(base, 64), b.resize(exponent, 64)
    power = b.pure(f"call i64 @integer_power({wide_base}, {wide_exponent})", "i64")
    is_fraction = b.both(b.compare("slt", wide_exponent, 0), b.compare("ne", b.intrinsic("abs", wide_base, FALSE), 1))
    return b.resize(b.select(is_fraction, 0, power), base.bits)


def _libm(b: Builder, name: str, inputs: Sequence[Reg]) -> Reg:
    element = inputs[0].element
    function = name + ("f" if element == "float" else "")
    defined = [b.freeze(value) for value in inputs]  # LLVM deletes all code that passes the C library a poison lane
    return _lane_by_lane(b, lambda *scalars: b.pure(b.call_text(function, element, *scalars), element), defined)


def _lane_by_lane(b: Builder, function: Callable[..., Reg], inputs: Sequence[Reg]) -> Reg:
    result = inputs[0]
    for lane in range(result.lanes):
        result = b.insert(result, function(*(b.extract(reg, lane) for reg in inputs)), lane)
    return result
