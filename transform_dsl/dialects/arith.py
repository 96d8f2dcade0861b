"""Constants, and the arith and math ops, which work elementwise on scalars, vectors and tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from transform_dsl.dialects.index import index_text
from transform_dsl.dialects.scalar_ops import SCALAR_OPS, ScalarOp
from transform_dsl.errors import Unsupported
from transform_dsl.ir import (
    I1,
    I32,
    INDEX,
    Attribute,
    Dense,
    MemRefType,
    Op,
    Scalar,
    ScalarType,
    Size,
    TensorType,
    Type,
    Value,
    VectorType,
)
from transform_dsl.ir.affine import Const, Expr
from transform_dsl.ir.checker import listed
from transform_dsl.ir.core import SizeOf, shape_of
from transform_dsl.ir.effects import CHECKED, SAFE, Traps
from transform_dsl.ir.fields import op_name, operand, operands, prop, result_type
from transform_dsl.ir.requirements import Requirements, at_most, same_sizes
from transform_dsl.syntax import Draft, Printer, Reader, TextOp, attribute_text, spellings
from transform_dsl.syntax.parser import SUPPORTED_TYPES
from transform_dsl.syntax.scanner import token

FASTMATH = spellings.Choice(
    "fastmath", "#arith.fastmath", ("none", "reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "fast"), ","
)
_OVERFLOW = spellings.Choice("overflowFlags", "#arith.overflow", ("none", "nsw", "nuw"), ", ")
_ROUNDING = spellings.Numbered("roundingmode", "to_nearest_even downward upward toward_zero to_nearest_away")
_PREDICATES = {
    "arith.cmpi": spellings.Numbered("predicate", "eq ne slt sle sgt sge ult ule ugt uge"),
    "arith.cmpf": spellings.Numbered("predicate", "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"),
}

_VALUES = ScalarType | VectorType | TensorType
_NO_FLAGS = {"predicate": None, "fastmath": None, "overflow": None, "exact": False, "rounding": None}
_SCALAR_TEXT = token(r"[-+.\w]{1,40} : \w+")


class Constant(TextOp, name="arith.constant"):
    effects = SAFE

    value: Scalar | Dense = prop()

    def infer_types(self) -> Sequence[Type]:
        return [self.value.type]

    def index_value(self, size_of: SizeOf) -> Expr | None:
        return Const(int(self.value.value)) if isinstance(self.value, Scalar) else None

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        attrs = reader.optional_dictionary()
        value = _constant_value(reader.remembered(_SCALAR_TEXT, reader.attribute))
        return cls.from_parts(name, [], (), {"value": value}, [value.type], [], attrs)

    def print(self, printer: Printer) -> str:
        return f"{printer.dictionary(self)} {printer.attribute(self.value)}"

    def respelled(self, printer: Printer) -> str:
        return index_text(self, printer)

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        draft.values["value"] = _constant_value(spellings.Spelling("value", example="1.0 : f32").take(draft.attrs))
        return super().build(name, draft)


def _constant_value(attribute: Attribute) -> Scalar | Dense:
    if isinstance(attribute, Scalar | Dense):
        return attribute
    if isinstance(attribute, bool):
        return Scalar(I1, int(attribute))
    text = attribute_text(attribute)
    shown = text if len(text) < 100 else f"{text[:30]} ... {text[-60:]}"
    raise Unsupported(
        f"the constant {shown} is not supported", fix=f"use a number or dense elements of {SUPPORTED_TYPES}"
    )


class Arith(TextOp, names=SCALAR_OPS):
    """An op of the table in `scalar_ops`, applied to each element. A select may also pick one of two memrefs."""

    effects = CHECKED

    name: str = op_name()
    inputs: Sequence[Value] = operands()
    type: Type = result_type()
    predicate: str | None = prop(default=None)  # of a comparison: "slt", "oeq", ...
    fastmath: str | None = prop(FASTMATH, default=None)  # "nnan,ninf"
    overflow: str | None = prop(_OVERFLOW, default=None)  # "nsw, nuw"
    exact: bool = prop(spellings.Flag("isExact"), default=False)  # a division or shift that drops bits is poison
    rounding: str | None = prop(_ROUNDING, default=None)  # of truncf: "downward", ...

    @property
    def scalar(self) -> ScalarOp:
        return SCALAR_OPS[self.name]

    @property
    def assumes_finite(self) -> bool:
        """Whether its flags make the result undefined for infinities or NaNs."""
        return self.has_flag("nnan") or self.has_flag("ninf")

    def has_flag(self, flag: str) -> bool:
        """Whether it has a fastmath flag. "fast" stands for all of them."""
        return self.fastmath is not None and not {flag, "fast"}.isdisjoint(self.fastmath.split(","))

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        props: dict[str, object] = dict(_NO_FLAGS)
        if name in _PREDICATES:
            props["predicate"] = _PREDICATES[name].read(reader)
            reader.expect(",")
        inputs = reader.values()
        if name == "math.clampf":
            reader.expect_word("to")
            inputs += reader.list_of(reader.value)
        if len(inputs) != (arity := SCALAR_OPS[name].signature.arity):
            raise reader.error(f"{name} takes {arity} operands, not {len(inputs)}")
        if reader.accept(":"):
            shared = props if name in _PREDICATES else _NO_FLAGS
            return cls.from_parts(name, inputs, [len(inputs)], shared, [_read_types(reader, name, inputs)], [], {})
        _read_flags(reader, props)
        attrs = reader.optional_dictionary()
        reader.expect(":")
        return cls.build(name, Draft(props | {"inputs": inputs}, attrs, [_read_types(reader, name, inputs)]))

    def print(self, printer: Printer) -> str:
        name, inputs = self.name, self.operands
        text = f" {self.predicate}, " if self.predicate else " "
        if name == "math.clampf":
            text += f"{printer.value(inputs[0])} to [{printer.values(inputs[1:])}]"
        else:
            text += printer.values(inputs)
        text += f" {self.rounding}" if self.rounding else " exact" if self.exact else ""
        text += f" overflow<{self.overflow}>" if self.overflow else ""
        inherent = []
        if self.fastmath and name.startswith("math.is"):
            inherent.append(FASTMATH.entry(printer, self.fastmath))
        elif self.fastmath:
            text += f" fastmath<{self.fastmath}>"
        if self.scalar.is_cast:
            types = f"{inputs[0].type} to {self.type}"
        elif name == "math.fpowi" or (name == "arith.select" and inputs[0].type != I1):
            types = printer.types_of(inputs[:2])
        else:
            types = str(inputs[-1].type)
        return f"{text}{printer.dictionary(self, inherent)} : {types}"

    def respelled(self, printer: Printer) -> str:
        return index_text(self, printer)

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        if name in _PREDICATES and "predicate" not in draft.values:
            draft.values["predicate"] = _PREDICATES[name].take(draft.attrs)
        op = super().build(name, draft)
        for flag in ("fastmath", "overflow"):
            # To MLIR "none" is the default, except on a float cast, where it differs from no flags at all.
            if op.props[flag] == "none" and not (flag == "fastmath" and op.scalar.is_cast):
                op.props = {**op.props, flag: None}
        return op

    @property
    def traps(self) -> Traps:
        if (may_trap := self.scalar.traps) and may_trap(*map(uniform_constant, self.inputs)):
            return Traps.MAYBE
        return Traps.NEVER if self.type.is_static else Traps.IF_UNMET

    def same_shape_as(self, result: Value) -> Value | None:
        return None if isinstance(result.type, MemRefType) else self.inputs[-1]

    def index_value(self, size_of: SizeOf) -> Expr | None:
        if self.name in ("arith.divsi", "arith.floordivsi", "arith.ceildivsi"):  # if exact, they round alike
            left, right = map(size_of, self.operands)
            is_exact = isinstance(right, Const) and right.value > 0 and left % right == Const(0)
            return left // right if is_exact else None
        if self.name not in ("arith.addi", "arith.subi", "arith.muli"):
            return None
        left, right = map(size_of, self.operands)
        if self.name == "arith.muli":
            return left * right if isinstance(left, Const) or isinstance(right, Const) else None
        return left + right if self.name == "arith.addi" else left - right

    def requirements(self, size_of: SizeOf) -> Requirements:
        if not (self.type.is_static or isinstance(self.type, MemRefType)):
            for value in self.inputs[:-1]:
                yield from same_sizes(shape_of(value, size_of), shape_of(self.inputs[-1], size_of))
        elif self.type == INDEX and self.scalar.traps and self.scalar.word != "ipowi":
            yield at_most(1, size_of(self.inputs[1]), "a divisor must not be 0").usually()

    def verify(self) -> None:
        name, inputs, result, signature = self.name, self.operands, self.results[0].type, self.scalar.signature
        if len(inputs) != signature.arity:
            raise self.invalid(f"takes {signature.arity} operands, not {len(inputs)}")
        if isinstance(inputs[0].type, MemRefType):
            raise Unsupported(f"{name} on a {inputs[0].type} is not supported", self.location, "load its items first")
        if self.props != _NO_FLAGS or name in _PREDICATES:
            self._verify_flags()
        if signature.gives not in ("same", "bool"):
            return self._verify_cast(inputs[0].type, result)
        like = result if signature.gives == "same" else inputs[0].type
        expected = [like] * (len(inputs) + 1)
        if name == "arith.select":
            expected[0] = I1 if inputs[0].type == I1 else like.with_element(I1)
        elif like.element.is_float != (signature.takes == "float"):
            twin = name[:-1] + ("f" if like.element.is_float else "i")
            raise self.invalid(
                f"works on {signature.takes}s, not {like}", f"use {twin}" if twin in SCALAR_OPS else None
            )
        elif name == "math.fpowi":
            exponent = inputs[1].type.element
            expected[1] = like.with_element(I32 if exponent.is_float else exponent)
        elif signature.gives == "bool":
            expected[-1] = like.with_element(I1)
        elif name == "vector.fma" and not isinstance(like, VectorType):
            raise self.invalid(f"works on vectors, not {like}", "use math.fma")
        found = [*[value.type for value in inputs], result]
        if found != expected:
            raise self.invalid(
                f"needs the types {listed(expected[:-1])} -> {expected[-1]}, not {listed(found[:-1])} -> {result}"
            )

    def _verify_flags(self) -> None:
        for flag in ("fastmath", "overflow", "exact", "rounding"):
            if self.props[flag] and flag not in self.scalar.signature.flags:
                raise self.invalid(f"takes no {flag} flag", "remove it")
        if self.predicate not in (_PREDICATES[self.name].words if self.name in _PREDICATES else [None]):
            raise self.invalid(f"cannot have the predicate {self.predicate}")

    def _verify_cast(self, source: Type, result: Type) -> None:
        old, new, (_, start, end, _, sign) = source.element, result.element, self.scalar.signature
        if type(source) is not type(result) or source.shape != result.shape:
            raise self.invalid(f"cannot change the shape from {source} to {result}", "change only the element type")
        if self.name == "arith.bitcast":
            fits, rule = old.width == new.width and INDEX not in (old, new), "between integers and floats of one width"
        elif start != "any":
            fits = (old.kind, new.kind) == (start, end) and (not sign or (new.width - old.width) * sign > 0)
            rule = f"from {start}s to {'wider ' if sign > 0 else 'narrower ' if sign else ''}{end}s"
        else:
            fits, rule = {old.kind, new.kind} == {"index", "integer"}, "between index and integers"
        if not fits:
            raise self.invalid(f"cannot go from {old} to {new}", f"it casts {rule}; use another cast")


def _read_flags(reader: Reader, props: dict[str, object]) -> None:
    while word := reader.optional_word():
        if word in ("fastmath", "overflow"):
            props[word] = (FASTMATH if word == "fastmath" else _OVERFLOW).read(reader)
        elif word == "exact":
            props[word] = True
        else:
            props["rounding"] = spellings.one_of(word, ["fastmath", "overflow", "exact", *_ROUNDING.words], "flag")


def _read_types(reader: Reader, name: str, inputs: list[Value]) -> Type:
    """Read the types after the colon, and return the result's."""
    if name == "arith.select":
        *condition, result = reader.types()
        reader.agree(inputs[0], condition[0] if condition else I1)
        return result
    reader.types_of(inputs[: 2 if name == "math.fpowi" else 1])
    if SCALAR_OPS[name].is_cast:
        reader.expect_word("to")
        return reader.type()
    return inputs[0].type.with_element(I1) if SCALAR_OPS[name].signature.gives == "bool" else inputs[0].type


class Extended(TextOp, names=["arith.addui_extended", "arith.mulsi_extended", "arith.mului_extended"]):
    """Integer arithmetic that gives the low half, and the carry or the high half."""

    effects = CHECKED

    name: str = op_name()
    inputs: Sequence[Value] = operands(_VALUES)

    def infer_types(self) -> Sequence[Type]:
        low = self.inputs[0].type
        return [low, low.with_element(I1) if self.name == "arith.addui_extended" else low]

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        draft = cls.read_format(reader, name, "{inputs}{attrs} :")
        types = reader.types()
        draft.types = types if name == "arith.addui_extended" else types * 2
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        shown = self.results if self.name == "arith.addui_extended" else self.results[:1]
        return f"{self.write_format(printer, '{inputs}{attrs}')} : {printer.types_of(shown)}"

    def same_shape_as(self, result: Value) -> Value | None:
        return self.inputs[0]

    def requirements(self, size_of: SizeOf) -> Requirements:
        return same_sizes(*(shape_of(value, size_of) for value in self.inputs))

    def verify(self) -> None:
        types = [value.type for value in self.operands]
        if len(types) != 2 or types[0] != types[1] or types[0].element.is_float:
            raise self.invalid(f"takes two integer operands of one type, not {listed(types)}")


class SinCos(TextOp, name="math.sincos"):
    """The sine and the cosine."""

    effects = SAFE
    syntax = "{source}{? fastmath{fastmath}?}{attrs} : {source.type}"

    source: Value = operand(_VALUES)
    fastmath: str | None = prop(FASTMATH, default=None)

    def infer_types(self) -> Sequence[Type]:
        return [self.source.type] * 2

    def same_shape_as(self, result: Value) -> Value | None:
        return self.source

    def verify(self) -> None:
        if not self.source.type.element.is_float:
            raise self.invalid(f"works on floats, not {self.source.type}")


def lanewise(name: str, *inputs: Value, to: ScalarType | None = None, predicate: str | None = None) -> Arith:
    """The op with its result type inferred; a cast needs `to`, its result's element type."""
    like = inputs[-1 if name == "arith.select" else 0].type
    element = I1 if SCALAR_OPS[name].signature.gives == "bool" else to or like.element
    return Arith(name, inputs, like.with_element(element), predicate)


def constant(value: float | Scalar, type: Type = INDEX) -> Constant:
    """A scalar constant, or a splat if the type is a vector or tensor."""
    scalar = value if isinstance(value, Scalar) else Scalar.of(value, type.element)
    return Constant(scalar if isinstance(type, ScalarType) else Dense.splat_of(scalar, type))


def uniform_constant(value: Value) -> Scalar | None:
    """The number in a scalar constant or a splat constant."""
    if not isinstance(value.owner, Constant):
        return None
    held = value.owner.value
    return held if isinstance(held, Scalar) else held.splat


def same_scalar(left: Value, right: Value) -> bool:
    """Whether two values are the same value, or constants of the same number."""
    return (uniform_constant(left) or left) == (uniform_constant(right) or right)


def constant_int(size: Size) -> int | None:
    """The value of an int, or of a scalar integer constant."""
    if isinstance(size, int):
        return size
    scalar = uniform_constant(size) if isinstance(size.type, ScalarType) else None
    return None if scalar is None or scalar.type.is_float else int(scalar.value)
