"""SSA values, ops and blocks. A region is always a single block.

Edit IR only through a `Rewriter`, which can undo the edits and tells its listeners of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count, repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeAlias, TypeVar, dataclass_transform

from transform_dsl.errors import BadInput, Bug, Location
from transform_dsl.ir import fields
from transform_dsl.ir.effects import Effects, Traps, has_effects_of, memrefs_in
from transform_dsl.ir.fields import Role
from transform_dsl.ir.order import assign_order
from transform_dsl.ir.types import MemRefType, Type
from transform_dsl.ir.uses import Use

if TYPE_CHECKING:
    from transform_dsl.ir.affine import Expr
    from transform_dsl.ir.attributes import Attribute
    from transform_dsl.ir.requirements import Requirements

OpT = TypeVar("OpT", bound="Op")

_serials = count()
_use_keys = count(step=(1 << 32) + 1)  # an odd step spreads their hashes
_type_of = attrgetter("type")


class Value:
    """A result of an op or an argument of a block; `index` is its place there."""

    __slots__ = ("hint", "index", "leaves", "owner", "serial", "traced", "type", "uses")

    def __init__(self, type: Type, owner: Op | Block, index: int) -> None:
        self.type = type
        self.owner = owner
        self.index = index
        self.uses: dict[int, Op] = {}  # each user, by its `use_key` plus the operand's index
        self.hint: str | None = None  # a name to print it by
        self.serial = next(_serials)
        self.leaves: dict[int | None, Any] | None = None  # interns the expressions for it and for its dims
        self.traced: dict[Any, Any] | None = None  # what the size analysis knows of it; edits upstream clear this

    @property
    def producer(self) -> Op | None:
        return self.owner if isinstance(self.owner, Op) else None

    @property
    def block(self) -> Block | None:
        return self.owner.parent if isinstance(self.owner, Op) else self.owner

    @property
    def users(self) -> list[Op]:
        return list(dict.fromkeys(self.uses.values()))

    def each_use(self) -> list[Use]:
        """`uses` holds no object for each, since the garbage collector would have to visit them all."""
        return [Use(user, key - user.use_key) for key, user in self.uses.items()]

    def is_defined_in(self, op: Op) -> bool:
        """Whether it is defined inside one of the op's regions."""
        block = self.block
        return block is not None and block.parent is not None and op.contains(block.parent)

    def dominates(self, op: Op) -> bool:
        """Whether the op could take it as an operand."""
        owner = self.owner
        if isinstance(owner, Block):
            return op.ancestor_in(owner) is not None
        user = op.ancestor_in(owner.parent) if owner.parent else None
        return user is not None and owner.order < user.order

    def __repr__(self) -> str:
        return f"<%{self.hint or self.serial}: {self.type}>"


Size: TypeAlias = int | Value


class SizeOf(Protocol):
    """How a shape rule asks for a size: of an int or index value, or with `dim`, of one dim of a shaped value."""

    def __call__(self, size: Size, dim: int | None = None, /) -> Expr: ...


def shape_of(value: Value, size_of: SizeOf) -> list[Expr]:
    return [size_of(value, dim) for dim in range(value.type.rank)]


def values_made() -> int:
    """A count that grows with each value that the process makes."""
    return next(_serials)


@dataclass_transform(eq_default=False, field_specifiers=(
    fields.operand, fields.optional_operand, fields.operands, fields.mixed, fields.prop,
    fields.result_type, fields.result_types, fields.region, fields.regions, fields.op_name,
))  # fmt: skip
class Op:
    """An operation. A subclass lists its fields, which give its constructor and accessors.

    Making an op records its uses, so make only ops that will be inserted.
    """

    __slots__ = (
        "__dict__", "attrs", "location", "next", "operands", "order", "parent", "previous", "props", "regions",
        "results", "segments", "use_key",
    )  # fmt: skip

    registry: ClassVar[dict[str, type[Op]]] = {}
    declared: ClassVar[tuple[fields.Field, ...]] = ()
    operand_fields: ClassVar[tuple[fields.OperandField, ...]] = ()
    result_fields: ClassVar[tuple[fields.ResultField, ...]] = ()  # an op with none infers its result types

    is_terminator: ClassVar[bool] = False
    is_pinned: ClassVar[bool] = False  # stays although nothing uses it
    is_isolated: ClassVar[bool] = False  # its regions use no outer value
    effects: ClassVar[Effects]  # has no default
    has_effects: ClassVar[bool]  # derived: it touches memory, or is opaque. It may depend on the operands
    dest_group: ClassVar[int | None] = None  # which operand field has Role.DEST
    has_implicit_body: ClassVar[bool] = False  # its name fixes its region, so clean-ups stay out
    verify_reads_context: ClassVar[bool] = False  # `verify` reads more than the op's own types and properties
    ends_with: ClassVar[str | tuple[str, ...] | None] = None  # the terminator of its regions, or of each

    name: str
    operands: list[Value]
    segments: Sequence[int]  # how many operands each operand field has
    props: Mapping[str, Any]  # shared between copies
    attrs: Mapping[str, Attribute]  # discardable attributes; shared too
    results: list[Value]
    regions: Sequence[Block]
    location: Location | None
    parent: Block | None
    previous: Op | None
    next: Op | None
    order: int  # grows along the block
    use_key: int  # of its first operand

    def __init_subclass__(cls, name: str | None = None, names: Iterable[str] = ()) -> None:
        """`name` registers one op, `names` a family; an abstract class gives neither. A field may be redeclared."""
        own = [field for field in vars(cls).values() if isinstance(field, fields.Field)]
        cls.declared = tuple({field.name: field for field in (*cls.declared, *own)}.values())
        cls.operand_fields = tuple(f for f in cls.declared if isinstance(f, fields.OperandField))
        cls.result_fields = tuple(f for f in cls.declared if isinstance(f, fields.ResultField))
        fields.assign_positions(cls.declared)
        for field in own:
            if getter := field.getter():
                setattr(cls, field.name, property(getter))
        cls.__init__, cls.store = Op.__init__, Op.store  # type: ignore[method-assign]
        cls.dest_group = next((f.group for f in cls.operand_fields if f.operand_role is Role.DEST), None)
        if name or names:
            cls.has_effects = has_effects_of(cls)
        if name:
            cls.name = name
        Op.registry.update(dict.fromkeys([name] if name else names, cls))

    def __init__(self, *positional: Any, **named: Any) -> None:
        self._compile()
        type(self).__init__(self, *positional, **named)

    @classmethod
    def from_parts(
        cls,
        name: str,
        operands: list[Value],
        segments: Sequence[int],
        props: Mapping[str, Any],
        types: Iterable[Type],
        regions: Sequence[Block],
        attrs: Mapping[str, Attribute],
    ) -> Self:
        """An op made straight from its storage, which it takes over."""
        op = cls.__new__(cls)
        op.name, op.operands, op.props, op.regions = name, operands, props or fields.EMPTY, tuple(regions)
        op.segments = fields.shared(*segments)
        op._start(types, attrs)
        return op

    @classmethod
    def from_fields(cls, values: dict[str, Any], types: Iterable[Type], attrs: Mapping[str, Attribute]) -> Self:
        """An op with just these result types, whether or not its operands give them."""
        op = cls.__new__(cls)
        op.store(**values)
        op._start(types, attrs)
        return op

    def store(self, *positional: Any, **named: Any) -> None:
        """Store the fields' values."""
        self._compile()
        self.store(*positional, **named)

    @classmethod
    def _compile(cls) -> None:
        cls.__init__, cls.store = fields.compiled(cls.declared)  # type: ignore[method-assign]

    def _start(self, types: Iterable[Type], attrs: Mapping[str, Attribute]) -> None:
        self.location = self.parent = self.previous = self.next = None
        self.attrs, self.order, self.use_key = attrs or fields.EMPTY, 0, next(_use_keys)
        results = self.results = []
        for type in types:
            results.append(Value(type, self, len(results)))
        self.link()

    def link(self) -> None:
        """Record its uses, and take its regions as its own."""
        for key, value in enumerate(self.operands, self.use_key):
            value.uses[key] = self
        for block in self.regions:
            block.parent = self

    def unlink(self) -> None:
        """Drop its uses."""
        for key, value in enumerate(self.operands, self.use_key):
            value.uses.pop(key, None)

    def infer_types(self) -> Sequence[Type]:
        """The result types of an op that has no result field. By default they are those of its destination values."""
        if (group := self.dest_group) is None:
            return ()
        start = sum(self.segments[:group])
        dests = self.operands[start : start + self.segments[group]]
        return [dest.type for dest in dests if type(dest.type) is not MemRefType]

    def verify(self) -> None:
        """Raise `BadInput` if the op breaks one of its own rules."""

    def invalid(self, cause: str, fix: str | None = None) -> BadInput:
        """The error for a broken rule. `cause` continues a sentence that starts with the op's name."""
        return BadInput(f"{self.name} {cause}", self.location, fix or "correct the op, or the types of its operands")

    def tied_operand(self, result: Value) -> Value | None:
        """The destination that the result is an updated version of, with the same shape."""
        group = self.dest_group
        return None if group is None else self.operands[sum(self.segments[:group]) + result.index]

    def operand_uses(self, role: Role | None = None) -> list[Use]:
        """Its operands that have the role, or all of them."""
        uses = [Use(self, index) for index in range(len(self.operands))]
        return uses if role is None else [use for use in uses if use.role is role]

    @property
    def memrefs_read(self) -> list[Value]:
        return memrefs_in(self, self.effects.reads)

    @property
    def memrefs_written(self) -> list[Value]:
        """The memrefs that it writes or frees."""
        return memrefs_in(self, self.effects.writes)

    @property
    def traps(self) -> Traps:
        """An op overrides this where its operands or properties tell more than its class's `effects`."""
        return self.effects.traps

    # Shape rules

    def same_shape_as(self, result: Value) -> Value | None:
        """An operand that has the result's shape at run time."""
        return self.tied_operand(result)

    def result_size(self, result: Value, dim: int, size_of: SizeOf) -> Expr | None:
        """The size of a dynamic dim of a result, if the operands tell it."""
        twin = self.same_shape_as(result)
        return None if twin is None else size_of(twin, dim)

    def index_value(self, size_of: SizeOf) -> Expr | None:
        """Its one result, of type index, as an affine function of its operands, if it is one."""
        return None

    def requirements(self, size_of: SizeOf) -> Requirements:
        """What it needs of sizes and indices at run time. It may leave out what `verify` has checked."""
        return ()

    @property
    def loop_count(self) -> int:
        """How many loops tiling sees in it. By default there is one for each dim of its first result."""
        return self.results[0].type.rank if self.results else 0

    def loop_extents(self, size_of: SizeOf) -> list[Expr]:
        """The trip count of each of those loops."""
        return [size_of(self.results[0], dim) for dim in range(self.loop_count)]

    @property
    def result(self) -> Value:
        if len(self.results) != 1:
            raise Bug(f"{self.name} has {len(self.results)} results, not one", self.location)
        return self.results[0]

    @property
    def parent_op(self) -> Op | None:
        return self.parent.parent if self.parent else None

    def form(self) -> Hashable:
        """Equal for ops that differ only in which values they use, and in their regions and discardable attributes."""
        return self.name, self.segments, *map(_type_of, self.operands + self.results), *self.props.items()

    def ancestors(self) -> Iterator[Op]:
        """The enclosing ops, innermost first."""
        op = self.parent_op
        while op is not None:
            yield op
            op = op.parent_op

    def enclosing(self, kind: type[OpT]) -> OpT | None:
        op = self.parent_op
        while op is not None and not isinstance(op, kind):
            op = op.parent.parent if op.parent else None
        return op

    def ancestor_in(self, block: Block) -> Op | None:
        """This op or the one around it that sits directly in `block`."""
        op: Op | None = self
        while op is not None and op.parent is not block:
            op = op.parent.parent if op.parent else None
        return op

    def contains(self, other: Op) -> bool:
        """Whether `other` is this op or nested in it."""
        op: Op | None = other
        while op is not None and op is not self:
            op = op.parent.parent if op.parent else None
        return op is self

    def walk(self, post_order: bool = False) -> list[Op]:
        """This op and all ops in it. It is a snapshot, so the caller may edit as it goes."""
        if not self.regions:
            return [self]
        found: list[Op] = []
        self._collect(found, post_order)
        return found

    def _collect(self, found: list[Op], post_order: bool) -> None:
        if not post_order:
            found.append(self)
        for block in self.regions:
            op = block.first
            while op is not None:
                if op.regions:
                    op._collect(found, post_order)
                else:
                    found.append(op)
                op = op.next
        if post_order:
            found.append(self)

    def find(self, kind: type[OpT]) -> list[OpT]:
        return [op for op in self.walk() if isinstance(op, kind)]

    def captures(self) -> list[Value]:
        """The outer values that its regions use."""
        if not self.regions:
            return []
        inner = self.walk()
        blocks = {block for op in inner for block in op.regions}
        return list(dict.fromkeys(v for op in inner[1:] for v in op.operands if v.block not in blocks))

    def needs(self) -> list[Value]:
        """All the outer values that it uses: its operands, then its captures."""
        return self.operands + self.captures()

    @property
    def is_pure(self) -> bool:
        return not (self.has_effects or (self.regions and True in [op.has_effects for op in self.walk()]))

    @property
    def is_dead(self) -> bool:
        for result in self.results:
            if result.uses:
                return False
        return not (self.is_terminator or self.is_pinned) and self.is_pure

    def clone(self, mapping: dict[Value, Value] | None = None) -> Self:
        """A detached copy whose operands go through `mapping`, which gains the values that it defines."""
        mapping = {} if mapping is None else mapping
        copy = object.__new__(type(self))
        copy.name, copy.segments, copy.props, copy.attrs = self.name, self.segments, self.props, self.attrs
        copy.parent = copy.previous = copy.next = None
        copy.location, copy.order, copy.use_key = self.location, 0, next(_use_keys)
        copy.operands = list(map(mapping.get, self.operands, self.operands))
        copy.regions = tuple(map(Block.clone, self.regions, repeat(mapping))) if self.regions else ()
        copy.results = _cloned(self.results, copy, mapping) if self.results else []
        copy.link()
        return copy

    def copy_with(self, **changes: Any) -> Self:
        """A detached copy with other field values. Inferred result types are inferred again."""
        for field in self.declared:
            if field.name not in changes:
                value = getattr(self, field.name)
                if isinstance(field, fields.RegionsField):
                    value = [block.clone({}) for block in value]
                changes[field.name] = value.clone({}) if isinstance(value, Block) else value
        copy = type(self)(**changes)
        copy.attrs, copy.location = self.attrs, self.location
        return copy

    def detach(self) -> None:
        """Take it out of its block, keeping its uses."""
        block = self.parent
        if block is None:
            return
        if self.previous is None:
            block.first = self.next
        else:
            self.previous.next = self.next
        if self.next is None:
            block.last = self.previous
        else:
            self.next.previous = self.previous
        self.parent = self.previous = self.next = None

    def destroy(self) -> None:
        """Detach it, and drop its uses and those of the ops in it. An op with no `parent` is gone.

        This also breaks its reference cycles, so that it is freed without the garbage collector.
        """
        self.detach()
        for op in self.walk():
            op.unlink()
            op.parent = op.previous = None
            for value in op.results:
                value.owner, value.traced = _ERASED, None
            for block in op.regions:
                block.parent = None
                for value in block.arguments:
                    value.owner, value.traced = _ERASED, None

    def __repr__(self) -> str:
        return f"<{self.name}{f' at {self.location}' if self.location else ''}>"


_ERASED = Op.from_parts("erased", [], (), {}, (), (), {})  # the owner of the values of erased ops


class Block:
    """Arguments and a doubly linked list of ops."""

    __slots__ = ("arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type, self, i) for i, type in enumerate(argument_types)] if argument_types else []
        self.first: Op | None = None
        self.last: Op | None = None
        self.parent: Op | None = None

    def __iter__(self) -> Iterator[Op]:
        """Its ops. The current one may be erased or moved meanwhile."""
        op = self.first
        while op is not None:
            following = op.next
            yield op
            op = following

    @property
    def terminator(self) -> Op:
        if self.last is None or not self.last.is_terminator:
            raise Bug("the block has no terminator")
        return self.last

    @property
    def yielded(self) -> list[Value]:
        return list(self.terminator.operands)

    @property
    def inner_ops(self) -> list[Op]:
        """Its ops without the terminator."""
        return [op for op in self if not op.is_terminator]

    def insert(self, op: Op, before: Op | None = None) -> None:
        """Put a detached op before another, or at the end."""
        previous = self.last if before is None else before.previous
        op.parent, op.previous, op.next = self, previous, before
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        assign_order(op)

    def clone(self, mapping: dict[Value, Value]) -> Block:
        copy, op = Block(), self.first
        copy.arguments = _cloned(self.arguments, copy, mapping)
        while op is not None:  # `insert` would double the calls, and number the ops again
            new, last = op.clone(mapping), copy.last
            new.parent, new.previous, new.order, copy.last, op = copy, last, op.order, new, op.next
            if last is None:
                copy.first = new
            else:
                last.next = new
        return copy


def _cloned(values: list[Value], owner: Op | Block, mapping: dict[Value, Value]) -> list[Value]:
    copies = []
    for old in values:
        new = mapping[old] = Value(old.type, owner, old.index)
        new.hint = old.hint
        copies.append(new)
    return copies
