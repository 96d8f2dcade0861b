"""Reading and writing memory."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.interfaces import Access
from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.dialects.shapes import memref_type, verify_count, verify_item, verify_scalar_items, verify_shape
from transform_dsl.ir import I32, INDEX, Attribute, Block, MemRefType, Op, Role, Scalar, SizeOf, Type, Value, shape_of
from transform_dsl.ir.checker import check_block
from transform_dsl.ir.effects import Effects, Traps
from transform_dsl.ir.fields import operand, operands, prop, region
from transform_dsl.ir.requirements import Requirements, same_sizes
from transform_dsl.syntax import Printer, Reader, TextOp, spellings

READS = Effects(reads=("memref",))  # it may trap whatever its indices are, since the memory may have been freed
WRITES = Effects(writes=("memref",))
UPDATES = Effects(reads=("memref",), writes=("memref",))

ATOMIC_KIND = spellings.Numbered(
    "kind", "addf addi andi assign maximumf maxnumf maxs maxu minimumf minnumf mins minu mulf muli ori xori"
)


def atomic_op(kind: str) -> str | None:
    """The arith op that an atomic kind stands for. "assign" has none."""
    return None if kind == "assign" else f"arith.{kind}{'i' * kind.endswith(('s', 'u'))}"


def verify_atomic_kind(op: Op, kind: str, type: Type) -> None:
    if (name := atomic_op(kind)) and (SCALAR_OPS[name].signature.takes == "float") != type.element.is_float:
        raise op.invalid(f"cannot use {kind} on {type}", "use the kind for that type")


class ItemAccess(TextOp, Access):
    """An access with one index for each dim."""

    def verify(self) -> None:
        verify_count(self, "indices", self.indices, self.memref.type)


class Load(ItemAccess, name="memref.load"):
    effects = READS
    syntax = "{memref}[{indices}]{attrs} : {memref.type}"

    memref: Value = operand(MemRefType)
    indices: Sequence[Value] = operands(INDEX)

    def infer_types(self) -> Sequence[Type]:
        return [memref_type(self.memref).item]


class Store(ItemAccess, name="memref.store"):
    effects = WRITES
    syntax = "{value}, {memref}[{indices}]{attrs} : {memref.type}"

    value: Value = operand()
    memref: Value = operand(MemRefType, role=Role.DEST)
    indices: Sequence[Value] = operands(INDEX)

    def verify(self) -> None:
        super().verify()
        verify_item(self, self.value.type, self.memref)


class AtomicRMW(ItemAccess, name="memref.atomic_rmw"):
    """Combines an item with the value, in one step that no other iteration interrupts. Gives the old item."""

    effects = UPDATES
    syntax = "{kind} {value}, {memref}[{indices}]{attrs} : ({value.type}, {memref.type}) -> {result.type}"

    kind: str = prop(ATOMIC_KIND)
    value: Value = operand()
    memref: Value = operand(MemRefType)
    indices: Sequence[Value] = operands(INDEX)

    def infer_types(self) -> Sequence[Type]:
        return [self.value.type]

    def verify(self) -> None:
        super().verify()
        verify_scalar_items(self, self.memref.type)
        verify_item(self, self.value.type, self.memref)
        verify_atomic_kind(self, self.kind, self.value.type)


class GenericAtomicRMW(ItemAccess, name="memref.generic_atomic_rmw"):
    """The body takes the old item and yields the new one, which is also the result."""

    effects = UPDATES
    syntax = "{memref}[{indices}] : {memref.type} {body}{attrs}"
    ends_with = "memref.atomic_yield"

    memref: Value = operand(MemRefType)
    indices: Sequence[Value] = operands(INDEX)
    body: Block = region()

    def infer_types(self) -> Sequence[Type]:
        return [self.memref.type.element]

    def verify(self) -> None:
        super().verify()
        verify_scalar_items(self, self.memref.type)
        check_block(self, self.body, self.infer_types(), self.infer_types())
        if impure := next((op for op in self.body if not op.is_pure), None):
            raise impure.invalid(f"has effects, so it cannot be inside {self.name}", "move it out")


class Prefetch(TextOp, name="memref.prefetch"):
    """A hint, which changes no value, whatever its indices are. Its settings stay among its attributes."""

    effects = Effects(Traps.NEVER)
    is_pinned = True

    memref: Value = operand(MemRefType, role=Role.SHAPE)
    indices: Sequence[Value] = operands(INDEX)

    @classmethod
    def parse(cls, reader: Reader, name: str) -> Op:
        draft = cls.read_format(reader, name, "{memref}[{indices}]")
        draft.attrs = read_prefetch_hints(reader, draft.values["memref"])
        return cls.build(name, draft)

    def print(self, printer: Printer) -> str:
        return self.write_format(printer, "{memref}[{indices}]") + prefetch_hints_text(printer, self)

    def verify(self) -> None:
        verify_count(self, "indices", self.indices, self.memref.type)


def read_prefetch_hints(reader: Reader, memref: Value) -> dict[str, Attribute]:
    """`, read, locality<3>, data {attrs} : type`, as attributes."""
    reader.expect(",")
    is_write = spellings.one_of(reader.word(), ("read", "write"), "access") == "write"
    reader.expect(",")
    reader.expect_word("locality")
    reader.expect("<")
    locality = Scalar.of(reader.integer(), I32)
    reader.expect(">")
    reader.expect(",")
    is_data = spellings.one_of(reader.word(), ("data", "instr"), "cache") == "data"
    attrs = reader.optional_dictionary()
    reader.expect(":")
    reader.type_of(memref)
    return attrs | {"isWrite": is_write, "localityHint": locality, "isDataCache": is_data}


def prefetch_hints_text(printer: Printer, op: Op) -> str:
    attrs = dict(op.attrs)
    access = "write" if attrs.pop("isWrite", False) else "read"
    cache = "data" if attrs.pop("isDataCache", True) else "instr"
    locality = hint.value if isinstance(hint := attrs.pop("localityHint", None), Scalar) else 0
    others = f" {{{', '.join(printer.entries(attrs.items()))}}}" if attrs else ""
    return f", {access}, locality<{locality}>, {cache}{others} : {op.operands[0].type}"


class Copy(TextOp, name="memref.copy"):
    effects = Effects(reads=("source",), writes=("target",))
    syntax = "{source}, {target}{attrs} : {source.type} to {target.type}"

    source: Value = operand(MemRefType)
    target: Value = operand(MemRefType, role=Role.DEST)

    def requirements(self, size_of: SizeOf) -> Requirements:
        return same_sizes(shape_of(self.source, size_of), shape_of(self.target, size_of))

    def verify(self) -> None:
        verify_item(self, memref_type(self.source).item, self.target)
        verify_shape(self, self.target.type, self.source.type.shape, exact=False)
