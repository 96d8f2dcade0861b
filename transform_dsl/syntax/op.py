"""The base class of ops that have MLIR text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from transform_dsl.errors import BadInput
from transform_dsl.ir import Block, Op, Value, fields
from transform_dsl.ir.checker import check_operand_types
from transform_dsl.syntax.formats import Draft, compiled, usage
from transform_dsl.syntax.printer import Printer
from transform_dsl.syntax.reader import GenericForm, Reader
from transform_dsl.syntax.spellings import Ints

_DYNAMIC = -(1 << 63)  # MLIR's ShapedType::kDynamic: in an array such as static_sizes, it marks an operand
_SEGMENTS = Ints("operandSegmentSizes", example="array<i32: 1, 1>")


class TextOp(Op):
    """A regular op gives its `syntax` (see `formats`); an irregular one overrides `parse` and `print`.

    The generic form follows from the fields and their spellings.
    """

    syntax: ClassVar[str] = ""
    short_names: ClassVar[Mapping[str, str]] = {}  # in custom form, "func.return" is written "return"
    spelled: ClassVar[tuple[fields.Field, ...]] = ()  # the properties that MLIR holds as attributes
    is_family: ClassVar[bool] = False  # the class serves several op names

    def __init_subclass__(cls, name: str | None = None, names: Iterable[str] = ()) -> None:
        super().__init_subclass__(name, names)
        cls.spelled = tuple(it for it in cls.declared if isinstance(it, fields.PropertyField) and it.spelling)
        cls.is_family = any(isinstance(field, fields.NameField) for field in cls.declared)

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        """Read the custom form, from after the name."""
        return cls.build(name, cls.read_format(reader, name, cls.syntax))

    def print(self, printer: Printer) -> str:
        """The custom form, from after the name."""
        return compiled(self.declared, self.syntax).write(printer, self)

    def respelled(self, printer: Printer) -> str:
        """Its whole text as the op that its `WRITTEN_AS` attribute names, if it still is one. Otherwise empty."""
        return ""

    def derived_entries(self, printer: Printer) -> list[str]:
        """Extra entries to print in `{attrs}`. An op that overrides this must parse them in its `build`."""
        return []

    @classmethod
    def read_format(cls, reader: Reader, name: str, syntax: str, draft: Draft | None = None) -> Draft:
        draft = draft or Draft({}, {})
        try:
            compiled(cls.declared, syntax).read(reader, draft)
        except BadInput as error:
            error.fix = error.fix or f"the syntax is: {usage(name, syntax)}"
            raise
        return draft

    def write_format(self, printer: Printer, syntax: str) -> str:
        return compiled(self.declared, syntax).write(printer, self)

    @classmethod
    def from_generic(cls, reader: Reader, form: GenericForm) -> Op:
        draft = Draft(_operand_groups(cls, form), form.attrs, list(form.types))
        regions = [field for field in cls.declared if isinstance(field, fields.RegionField)]
        if regions and isinstance(regions[-1], fields.RegionsField):
            rest = regions.pop()
            draft.values[rest.name] = [block or Block() for block in form.regions[len(regions) :]]
            del form.regions[len(regions) :]
        if len(form.regions) != len(regions):
            raise BadInput(f"{form.name} has {len(regions)} regions, not {len(form.regions)}")
        for field, block in zip(regions, form.regions):
            if block is None and field.default is fields.REQUIRED and cls.ends_with:
                raise BadInput(f"{form.name} has an empty region", fix="give it a body")
            draft.values[field.name] = block or (Block() if field.default is fields.REQUIRED else None)
        return cls.build(form.name, draft)

    @classmethod
    def build(cls, name: str, draft: Draft) -> Self:
        """Make the op from a draft. Properties that were written as attributes are moved out of `draft.attrs`."""
        values, attrs, types = draft.values, draft.attrs, draft.types
        for field in cls.spelled:
            if field.spelling.key in attrs or (field.default is fields.REQUIRED and field.name not in values):
                values[field.name] = field.spelling.take(attrs)
        if cls.is_family:
            values["name"] = name
        for result in cls.result_fields:
            if not result.many and len(types or ()) != 1:
                raise BadInput(f"{name} has one result, not {len(types or ())}")
            values[result.name] = None
        op = cls.from_fields(values, types or (), attrs)
        if types is None:
            check_operand_types(op)
            op.results = [Value(type, op, index) for index, type in enumerate(op.infer_types())]
        return op


def segment_sizes(form: GenericForm, count: int) -> list[int]:
    """How many operands each of the op's `count` groups has, by its `operandSegmentSizes`."""
    sizes: list[int] = list(_SEGMENTS.take(form.attrs))
    if len(sizes) != count or min(sizes) < 0 or sum(sizes) != len(form.operands):
        raise BadInput(f"operandSegmentSizes must be {count} counts that add up to {len(form.operands)}, not {sizes}")
    return sizes


def _operand_groups(kind: type[Op], form: GenericForm) -> dict[str, Any]:
    groups = kind.operand_fields
    fixed = sum(field.arity == "one" for field in groups)
    if len(groups) - fixed > 1:
        sizes = segment_sizes(form, len(groups))
    else:
        sizes = [1 if field.arity == "one" else len(form.operands) - fixed for field in groups]
    allowed = {"one": (1,), "optional": (0, 1)}
    if sum(sizes) != len(form.operands) or any(
        n < 0 or n not in allowed.get(f.arity, (n,)) for f, n in zip(groups, sizes)
    ):
        names = ", ".join(field.name for field in groups) or "none"
        raise BadInput(
            f"{form.name} has the wrong number of operands ({len(form.operands)})", fix=f"its operands are: {names}"
        )
    values: dict[str, Any] = {}
    start = 0
    for field, size in zip(groups, sizes):
        group, start = form.operands[start : start + size], start + size
        if field.arity == "mixed":
            values[field.name] = _mixed(Ints(field.spelling).take(form.attrs), group, field.spelling)
        else:
            values[field.name] = group if field.arity == "many" else group[0] if group else None
    return values


def _mixed(static: tuple[int, ...], dynamic: list[Value], key: str) -> list[int | Value]:
    if static.count(_DYNAMIC) != len(dynamic):
        raise BadInput(f"'{key}' has {static.count(_DYNAMIC)} dynamic entries, but {len(dynamic)} operands are given")
    remaining = iter(dynamic)
    return [next(remaining) if entry == _DYNAMIC else entry for entry in static]
