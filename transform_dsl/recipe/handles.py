"""Handles and dim names, which follow their ops through every edit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.packing import Pack
from transform_dsl.errors import BadInput, Refused, did_you_mean
from transform_dsl.ir import Block, Op
from transform_dsl.recipe import limits
from transform_dsl.recipe.report import StepRecord
from transform_dsl.recipe.rollback import Journal
from transform_dsl.rewrite import Listener

T = TypeVar("T")

INNER_SUFFIX = "_inner"


class Cell:
    """An op that some handle holds. Once the op has successors, the cell stands for their cells."""

    __slots__ = ("heirs", "killer", "op")

    def __init__(self, op: Op) -> None:
        self.op = op
        self.heirs: tuple[Cell, ...] = ()
        self.killer: StepRecord | None = None


class Binding(NamedTuple):
    """What a handle's name stands for."""

    cells: Sequence[Cell]
    maker: StepRecord


def check_handle_size(size: int) -> None:
    if size > limits.HANDLE_OPS:
        raise BadInput(f"a handle may hold at most {limits.HANDLE_OPS:,} ops", fix="merge with 'unique: true'")


class Dims(NamedTuple):
    positions: Mapping[str, int]
    lost_by: StepRecord | None = None  # the last step that could not carry some names over


def dim_count(op: Op) -> int:
    """How many loops tiling sees in the op."""
    if isinstance(op, Structured):
        return op.loop_count
    return op.source.type.rank if isinstance(op, Pack) else op.results[0].type.rank if op.results else 0


def moved_dims(positions: Mapping[str, int], origins: Sequence[int | None]) -> dict[str, int]:
    """The names of a successor's loops. Of several loops from one, the first keeps the name."""
    moved: dict[str, int] = {}
    for name, old in positions.items():
        for depth, new in enumerate(new for new, origin in enumerate(origins) if origin == old):
            moved.setdefault(name + INNER_SUFFIX * depth, new)
    return moved


def dim_position(name: str, positions: Mapping[str, int]) -> int | None:
    return int(name) if name.isdecimal() and len(name) < 4 else positions.get(name)


class Tracker(Listener):
    """Hears every edit: moves cells and dim names, and gathers what the running step did."""

    def __init__(self, step: StepRecord, journal: Journal) -> None:
        self.step = step
        self.edits = 0
        self._journal = journal
        self._cells: dict[Op, Cell] = {}
        self._dims: dict[Op, Dims] = {}
        self._mapped: set[tuple[Op, Op]] = set()
        self._blocks: dict[Block | None, None] = {}

    def _put(self, table: dict[Op, T], op: Op, value: T | None) -> None:
        self._journal.record(self._put, table, op, table.get(op))
        if value is None:
            del table[op]
        else:
            table[op] = value

    def _settle(self, cell: Cell, heirs: tuple[Cell, ...], killer: StepRecord | None = None) -> None:
        self._journal.record(self._settle, cell, cell.heirs, cell.killer)
        cell.heirs, cell.killer = heirs, killer

    # Handles

    def watch(self, op: Op) -> Cell:
        if op not in self._cells:
            self._put(self._cells, op, Cell(op))
            if op.parent is None and not isinstance(op, Module):
                self._settle(self._cells[op], (), self.step)
        return self._cells[op]

    def _last_of_line(self, cell: Cell) -> Cell:
        """Skip past sole successors, and shorten the way for next time."""
        passed = []
        while len(cell.heirs) == 1:
            passed.append(cell)
            cell = cell.heirs[0]
        for ancestor in passed[:-1]:
            self._settle(ancestor, (cell,))
        return cell

    def current(self, cell: Cell) -> list[Cell]:
        """The cells that it stands for now: the live ones, or else one dead one."""
        pending, reached = [cell], dict[Cell, None]()
        while pending:
            if (cell := self._last_of_line(pending.pop())) not in reached:
                reached[cell] = None
                pending += reversed(cell.heirs)
        ends = [end for end in reached if not end.heirs]
        return [end for end in ends if not end.killer] or ends[:1]

    def cells(self, name: str, binding: Binding) -> list[Cell]:
        """The live cells of a handle. Ops that have merged count once."""
        found: list[Cell] = []
        source: dict[Cell, Cell] = {}
        for held in binding.cells:
            found += [cell for cell in self.current(held) if source.setdefault(cell, held) is held]
        for cell in found:
            if killer := cell.killer:
                whose = "its" if len(found) == 1 else "one of its ops, a"
                cause = (
                    f"the handle '{name}' is dead: {killer.label} at {killer.location} removed {whose} {cell.op.name}"
                )
                raise Refused(cause, cell.op, "use the handle before that step, or match the ops that took its place")
        return found

    def take_functions(self) -> list[str]:
        """The functions that were edited since the last call."""
        owners = [block.parent for block in self._blocks if block and block.parent]
        found = (owner if isinstance(owner, Func) else owner.enclosing(Func) for owner in owners)
        self._blocks, self._mapped = {}, set()
        return [function.qualified_name for function in dict.fromkeys(found) if function]

    # Dims

    def dims(self, op: Op) -> Mapping[str, int]:
        return self._dims[op].positions if op in self._dims else {}

    def name_dims(self, op: Op, positions: Mapping[str, int], lost_by: StepRecord | None = None) -> None:
        self._put(self._dims, op, Dims({**self.dims(op), **positions}, lost_by))

    def dim(self, op: Op, name: str) -> int:
        if (position := dim_position(name, self.dims(op))) is not None:
            return position
        names, lost_by = self._dims.get(op, Dims({}))
        cause = f"{op.name} has no dim named '{name}'"
        if lost_by:
            cause += f": its loops changed in {lost_by.label} at {lost_by.location}"
        listing = f"its dims are: {', '.join(sorted(names, key=names.__getitem__))}" if names else None
        raise Refused(cause, op, did_you_mean(name, names) or listing or "name its loops with 'dims' in a 'match'")

    # Edits

    def inserted(self, op: Op) -> None:
        self.edits += 1
        self._blocks[op.regions[0] if isinstance(op, Func) and op.regions else op.parent] = None

    modified = inserted

    def erasing(self, op: Op) -> None:
        self.inserted(op)
        if cell := self._cells.get(op):
            self._settle(cell, (), self.step)

    def succeeded(self, op: Op, successor: Op) -> None:
        self._pass_on(op, [successor])

    def copied(self, op: Op, copy: Op) -> None:
        self._pass_on(op, [op, copy])

    def _pass_on(self, op: Op, successors: list[Op]) -> None:
        if cell := self._cells.get(op):
            self._put(self._cells, op, None)
            for successor in successors:  # it may not be inserted yet, so `watch` would take it for erased
                if successor not in self._cells:
                    self._put(self._cells, successor, Cell(successor))
            self._settle(cell, tuple(self._cells[successor] for successor in successors))
        successor = successors[-1]
        if op in self._dims and (op, successor) not in self._mapped:
            is_alike = dim_count(op) == dim_count(successor) and _iterators(op) == _iterators(successor)
            positions, lost_by = self._dims[op] if is_alike else Dims({}, self.step)
            self.name_dims(successor, {**positions, **self.dims(successor)}, lost_by)

    def loops_mapped(self, op: Op, successor: Op, origins: Sequence[int | None]) -> None:
        if op in self._dims:
            self._mapped.add((op, successor))
            old = self.dims(op)
            moved = moved_dims(old, origins)
            kept = {name: position for name, position in self.dims(successor).items() if name not in old}
            self._put(self._dims, successor, Dims(moved | kept, None if old.keys() <= moved.keys() else self.step))

    def noted(self, text: str, op: Op | None) -> None:
        self.step.notes.append(f"{describe(op)}: {text}" if op else text)


def describe(op: Op) -> str:
    place = op.location
    return f"{op.name} at {place.file}:{place.line}" if place and place.line else op.name


def _iterators(op: Op) -> Sequence[str]:
    return op.iterators if isinstance(op, Structured) else ("parallel",) * dim_count(op)


class LiveHandles(Mapping[str, list[Op]]):
    """The handles in scope that are alive, with their ops as they are now."""

    def __init__(self, bindings: Mapping[str, Binding], tracker: Tracker) -> None:
        self._bindings, self._tracker = bindings, tracker

    def __getitem__(self, name: str) -> list[Op]:
        try:
            return [cell.op for cell in self._tracker.cells(name, self._bindings[name])]
        except Refused:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._bindings if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def dims(self, op: Op) -> list[str | None]:
        """The name of each of the op's loops."""
        by_position = {position: name for name, position in self._tracker.dims(op).items()}
        return [by_position.get(position) for position in range(dim_count(op))]
