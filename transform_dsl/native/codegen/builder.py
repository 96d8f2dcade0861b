"""Writes LLVM IR as text. Every name in it is made here, so none comes from the payload."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, count
from typing import Any, NamedTuple, TypeVar

from transform_dsl.ir import Expr, Op
from transform_dsl.native.abi import Check, Field, Target
from transform_dsl.native.codegen.registers import FALSE, TRUE, Reg, like, literal, llvm_type

T = TypeVar("T")

_MAX_OPTIMIZED_LINES = 1000  # of an outermost function; a longer one is not optimized, but the loops that it calls are
_LOCAL_NAME = re.compile(r"\b[vL]\d+\b")
_USE = re.compile(r"%v\d+")
_DEFINITION = re.compile(r"(%v\d+) =")


@dataclass(eq=False)
class Function:
    """A function being written. It returns 0, or which of its own checks failed, counted from 1."""

    first_check: int  # how many checks came before its own
    is_outermost: bool = False  # whether it is the body of a func.func, and not a loop nest of one
    label: str = "entry"
    allocas: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    exits: list[str] = field(default_factory=list)
    counter: Expr | None = None  # the innermost loop's counter, if every iteration runs the current block
    known: dict[Hashable, Any] = field(default_factory=dict)  # the results of `once` that dominate the current block
    frame_bytes: int = 0  # its allocas, and room to spill every register
    callee_bytes: int = 0

    @property
    def text(self) -> str:
        return "\n".join(["{\nentry:", *self.allocas, *self.lines, "  ret i32 0", *self.exits, "}"])

    @property
    def stack_bytes(self) -> int:
        return self.frame_bytes + self.callee_bytes


class Part(NamedTuple):
    """A finished function. It takes its own `parameters`, and then the `captures` from the function that calls it."""

    name: str
    parameters: Sequence[Reg]
    captures: list[Reg]
    first_check: int
    can_fail: bool
    stack_bytes: int


class Builder:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.checks: list[Check] = []
        self.op: Op | None = None  # the op being emitted, which is blamed for a limit that is passed
        self.pointers_are_distinct = True  # whether each block of memory is reached through just one register
        self.globals: dict[str, None] = {}
        self.function = Function(0)
        self._serials = count()
        self._registers: dict[str, Reg] = {}
        self._names_by_text: dict[str, str] = {}
        self.runtime = self.register("ptr")  # the td_runtime

    # Instructions

    def register(self, element: str, lanes: int = 1) -> Reg:
        reg = Reg(f"%v{next(self._serials)}", element, lanes)
        self._registers[reg.text] = reg
        self.function.frame_bytes += lanes * max(reg.bits // 8, 4)
        return reg

    def line(self, text: str) -> None:
        self.function.lines.append("  " + text)

    def effect(self, text: str, element: str, lanes: int = 1) -> Reg:
        result = self.register(element, lanes)
        self.line(f"{result.text} = {text}")
        return result

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, reused for that key in all the code that this point dominates."""
        known = self.function.known
        if key not in known:
            known[key] = make()
        made: T = known[key]
        return made

    def pure(self, text: str, element: str, lanes: int = 1) -> Reg:
        return self.once(text, lambda: self.effect(text, element, lanes))

    def binary(self, opcode: str, left: Reg, right: Reg | float) -> Reg:
        return self.pure(f"{opcode} {left}, {like(left, right).text}", left.element, left.lanes)

    def negated(self, value: Reg) -> Reg:
        return self.pure(f"fneg {value}", value.element, value.lanes)

    def compare(self, predicate: str, left: Reg, right: Reg | float) -> Reg:
        opcode = "fcmp" if left.element in ("float", "double") else "icmp"
        return self.pure(f"{opcode} {predicate} {left}, {like(left, right).text}", "i1", left.lanes)

    def select(self, condition: Reg, chosen: Reg | float, otherwise: Reg) -> Reg:
        chosen = like(otherwise, chosen)
        if condition in (TRUE, FALSE):
            return chosen if condition == TRUE else otherwise
        return self.pure(f"select {condition}, {chosen}, {otherwise}", chosen.element, chosen.lanes)

    def both(self, left: Reg, right: Reg) -> Reg:
        if FALSE in (left, right):
            return FALSE
        return left if right == TRUE else right if left == TRUE else self.binary("and", left, right)

    def cast(self, opcode: str, value: Reg, element: str) -> Reg:
        if value.element == element:
            return value
        return self.pure(f"{opcode} {value} to {llvm_type(element, value.lanes)}", element, value.lanes)

    def reinterpret(self, value: Reg, element: str) -> Reg:
        """The same bits, cut into lanes of another width."""
        lanes = value.lanes * value.bits // Reg("", element).bits
        return self.pure(f"bitcast {value} to {llvm_type(element, lanes)}", element, lanes)

    def resize(self, value: Reg, bits: int, signed: bool = True) -> Reg:
        """An integer in another width."""
        return self.cast("trunc" if bits < value.bits else "sext" if signed else "zext", value, f"i{bits}")

    def freeze(self, value: Reg) -> Reg:
        """Turn poison into an arbitrary fixed value, so that a check on it holds for its later uses."""
        return self.pure(f"freeze {value}", value.element, value.lanes)

    def shuffle(self, picks: Sequence[int], first: Reg, second: Reg | None = None) -> Reg:
        """A negative pick leaves its lane unspecified."""
        mask = ", ".join("i32 poison" if pick < 0 else f"i32 {pick}" for pick in picks)
        text = f"shufflevector {first}, {second or first.type + ' poison'}, <{len(picks)} x i32> <{mask}>"
        return self.pure(text, first.element, len(picks))

    def extract(self, vector: Reg, lane: int) -> Reg:
        return vector if vector.lanes == 1 else self.pure(f"extractelement {vector}, i32 {lane}", vector.element)

    def insert(self, vector: Reg, scalar: Reg, lane: int) -> Reg:
        if vector.lanes == 1:
            return scalar
        return self.pure(f"insertelement {vector}, {scalar}, i32 {lane}", vector.element, vector.lanes)

    def splat(self, scalar: Reg, lanes: int) -> Reg:
        if lanes == 1:
            return scalar
        if scalar.is_literal:
            return Reg(f"splat ({scalar})", scalar.element, lanes)
        return self.shuffle([0] * lanes, self.insert(Reg("poison", scalar.element, lanes), scalar, 0))

    def call_text(self, name: str, returns: str, *arguments: Reg) -> str:
        """A call of an intrinsic or a C function, which is declared on the way."""
        self.globals[f"declare {returns} @{name}({', '.join(argument.type for argument in arguments)})"] = None
        return f"call {returns} @{name}({_listed(arguments)})"

    def runtime_field(self, field: Field) -> Reg:
        return self.offset(self.runtime, "i64", field.value)

    def runtime_call(self, field: Field, returns: str, *arguments: Reg) -> str:
        """A call of one of the td_runtime's functions."""
        return f"call {returns} {self.load(self.runtime_field(field), 'ptr').text}({_listed(arguments)})"

    def intrinsic(self, name: str, first: Reg, *others: Reg | float) -> Reg:
        """`llvm.<name>`, whose result has the type of its first argument."""
        arguments = [like(first, other) for other in others]
        text = self.call_text(f"llvm.{name}.{first.overload}", first.type, first, *arguments)
        return self.pure(text, first.element, first.lanes)

    def offset(self, pointer: Reg, element: str, distance: Reg | int) -> Reg:
        if distance == 0:
            return pointer
        steps = literal(distance, "i64") if isinstance(distance, int) else distance
        return self.pure(f"getelementptr {element}, {pointer}, {steps}", "ptr", steps.lanes)

    def load(self, pointer: Reg, element: str, lanes: int = 1) -> Reg:
        return self.effect(f"load {llvm_type(element, lanes)}, {pointer}, align 1", element, lanes)

    def store(self, value: Reg, pointer: Reg) -> None:
        self.line(f"store {value}, {pointer}, align 1")

    def alloca(self, size: int, pointer: Reg | None = None) -> Reg:
        """`size` bytes of stack memory. Their address goes to `pointer`, if that register is in use already."""
        pointer = pointer or self.register("ptr")
        self.function.allocas.append(f"  {pointer.text} = alloca [{size} x i8], align 64")
        self.function.frame_bytes += size + 64
        return pointer

    def stored(self, regs: Sequence[Reg]) -> Reg:
        """A record on the stack that holds the registers."""
        record = self.alloca(8 * sum(reg.words for reg in regs))
        self.store_record(regs, record)
        return record

    def store_record(self, regs: Sequence[Reg], record: Reg) -> None:
        for reg, place in zip(regs, accumulate((reg.words for reg in regs), initial=0)):
            self.store(reg, self.offset(record, "i64", place))

    def load_record(self, models: Sequence[Reg], record: Reg) -> list[Reg]:
        """Registers with the types of `models`."""
        places = accumulate((model.words for model in models), initial=0)
        return [self.load(self.offset(record, "i64", place), m.element, m.lanes) for m, place in zip(models, places)]

    # Control flow

    def new_label(self) -> str:
        return f"L{next(self._serials)}"

    def start_block(self, label: str) -> None:
        self.function.lines.append(f"{label}:")
        self.function.label = label

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Enclose code that may not run, so that `once` does not reuse its results afterwards."""
        function = self.function
        before, counter, function.counter = len(function.known), function.counter, None
        yield
        function.counter = counter
        while len(function.known) > before:
            function.known.popitem()

    def loop(
        self, start: Reg, stop: Reg, carried: Sequence[Reg], body: Callable[[Reg, list[Reg]], Sequence[Reg]]
    ) -> list[Reg]:
        """Count from `start` up to `stop`. `body` takes the count and the carried values, and gives the next ones."""

        def advance(regs: list[Reg]) -> list[Reg]:
            updated = body(regs[0], regs[1:])
            return [self.binary("add nsw", regs[0], 1), *updated]

        return self.repeat([start, *carried], lambda regs: [self.compare("slt", regs[0], stop), *regs], advance)[1:]

    def repeat(
        self, carried: Sequence[Reg], test: Callable[[list[Reg]], list[Reg]], body: Callable[[list[Reg]], Sequence[Reg]]
    ) -> list[Reg]:
        """`test` gives a condition and then values. If it holds they go to `body`, and if not they are the results."""
        lines, before = self.function.lines, self.function.label
        head, inside, after = self.new_label(), self.new_label(), self.new_label()
        phis = [self.register(value.element, value.lanes) for value in carried]
        self.line(f"br label %{head}")
        self.start_block(head)
        phi_line = len(lines)
        self.line("")
        with self.scope():
            condition, *passed = test(phis)
            self.line(f"br {condition}, label %{inside}, label %{after}")
            self.start_block(inside)
            updated = body(passed)
        lines[phi_line] = "\n".join(
            f"  {phi.text} = phi {phi.type} [{first.text}, %{before}], [{later.text}, %{self.function.label}]"
            for phi, first, later in zip(phis, carried, updated, strict=True)
        )
        self.line(f"br label %{head}")
        self.start_block(after)
        return passed

    def branch(
        self, condition: Reg, then: Callable[[], Sequence[Reg]], otherwise: Callable[[], Sequence[Reg]]
    ) -> list[Reg]:
        """Emit an if and else, and give the values of the branch that was taken."""
        if condition in (TRUE, FALSE):
            return list(then() if condition == TRUE else otherwise())
        labels, after = (self.new_label(), self.new_label()), self.new_label()
        self.line(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        values, ends = [], []
        for label, side in zip(labels, (then, otherwise)):
            self.start_block(label)
            with self.scope():
                values.append(side())
            ends.append(self.function.label)
            self.line(f"br label %{after}")
        self.start_block(after)
        return [
            self.effect(f"phi {a.type} [{a.text}, %{ends[0]}], [{b.text}, %{ends[1]}]", a.element, a.lanes)
            for a, b in zip(*values, strict=True)
        ]

    def only_if(self, condition: Reg, action: Callable[[], object]) -> None:
        def then() -> list[Reg]:
            action()
            return []

        self.branch(condition, then, list)

    def leave_unless(self, condition: Reg, *exit_lines: str) -> None:
        onward, away = self.new_label(), self.new_label()
        self.globals['!0 = !{!"branch_weights", i32 1000000, i32 1}'] = None
        self.line(f"br {condition}, label %{onward}, label %{away}, !prof !0")
        self.function.exits += [f"{away}:", *("  " + line for line in exit_lines)]
        self.start_block(onward)

    def require(self, condition: Reg, check: Check, numbers: Sequence[Reg] = ()) -> None:
        """Stop the kernel unless the condition holds, and report the i64 `numbers`."""

        def emit() -> None:
            self.checks.append(check)
            lines = []
            for position, number in enumerate(numbers, Field.NUMBERS):
                place = self.register("ptr")
                lines += [
                    f"{place.text} = getelementptr i64, {self.runtime}, i64 {position}",
                    f"store {number}, {place}",
                ]
            self.leave_unless(condition, *lines, f"ret i32 {len(self.checks) - self.function.first_check}")

        if condition != TRUE:
            self.once(("holds", condition), emit)

    # Functions

    def define(self, parameters: Sequence[Reg], body: Callable[[], object], is_outermost: bool = False) -> Part:
        """Write `body` as a function. Equal functions are kept once, so repeated layers compile once."""
        outer, self.function = self.function, Function(len(self.checks), is_outermost)
        body()
        inner, self.function = self.function, outer
        text = inner.text
        defined = {*_DEFINITION.findall(text), *(parameter.text for parameter in parameters)}
        captures = [self._registers[name] for name in dict.fromkeys(_USE.findall(text)) if name not in defined]
        pointer = "ptr noalias" if self.pointers_are_distinct else "ptr"
        signature = ", ".join(f"{pointer} {p.text}" if p.type == "ptr" else str(p) for p in (*parameters, *captures))
        effort = " optnone noinline" if is_outermost and len(inner.lines) > _MAX_OPTIMIZED_LINES else ""
        numbers: dict[str, int] = {}
        text = _LOCAL_NAME.sub(
            lambda name: f"{name[0][0]}{numbers.setdefault(name[0], len(numbers))}", f"({signature}) #0{effort} {text}"
        )
        name = self._names_by_text.setdefault(text, f"@part.{len(self._names_by_text)}")
        can_fail = len(self.checks) > inner.first_check
        return Part(name, parameters, captures, inner.first_check, can_fail, inner.stack_bytes)

    @contextmanager
    def named(self, heading: str, parameters: Sequence[Reg]) -> Iterator[Function]:
        """Write a function whose checks count from the module's first. `heading` is as in `i32 @name`."""
        self.function = Function(0)
        yield self.function
        self.globals[f"define {heading}({_listed(parameters)}) #0 {self.function.text}"] = None

    def call(self, part: Part, inline: bool = False) -> Reg:
        """Call a part, and give its status."""
        if inline:
            self.function.frame_bytes += part.stack_bytes
        else:
            self.function.callee_bytes = max(self.function.callee_bytes, part.stack_bytes)
        arguments = _listed([*part.parameters, *part.captures])
        return self.effect(f"call i32 {part.name}({arguments}) {'alwaysinline' if inline else 'noinline'}", "i32")

    def as_task(self, part: Part) -> tuple[Reg, Reg]:
        """A td_task that calls the part, and its closure. The part has the task's last three parameters, or none."""
        closure = self.register("ptr")

        def forward() -> None:
            status = self.call(part._replace(captures=self.load_record(part.captures, closure)))
            self.leave_unless(self.compare("eq", status, 0), f"ret {status}")

        task = self.define([closure, *(part.parameters or [self.register("i64") for _ in range(3)])], forward)
        self.function.callee_bytes = max(self.function.callee_bytes, task.stack_bytes)
        return Reg(task.name, "ptr"), self.stored(part.captures)

    def on_threads(self, count: Reg, run_range: Callable[[Reg, Reg, Reg], object]) -> None:
        """Share the numbers below `count` among the threads. `run_range` takes a thread, a first number and an end."""
        parameters = [self.register("i64") for _ in range(3)]
        part = self.define(parameters, lambda: run_range(*parameters))
        arguments = *self.as_task(part), count, literal(self.threads, "i64")
        self.pass_on(self.effect(self.runtime_call(Field.PARALLEL_FOR, "i32", *arguments), "i32"), part)

    def outline(self, body: Callable[[], Sequence[Reg] | None]) -> list[Reg]:
        """Emit `body` as a separate function and call it. Returns the values of the registers that `body` returned.

        Small functions keep LLVM's compile time linear, and their `noalias` parameters let it vectorize.
        """
        record, given = self.register("ptr"), list[Reg]()

        def run() -> None:
            given.extend(body() or ())
            self.store_record(given, record)

        part = self.define([], run)
        if self.function.is_outermost:  # LLVM is quadratic in the calls of one block
            self.line(f"br label %{(label := self.new_label())}")
            self.start_block(label)
        if given:
            self.alloca(8 * sum(reg.words for reg in given), record)
        self.pass_on(self.call(part, inline=not self.function.is_outermost), part)
        return self.load_record(given, record)

    def pass_on(self, status: Reg, part: Part) -> None:
        """Return the status of a part that failed, renumbered among the current function's checks."""
        if part.can_fail:
            renumbered = self.register("i32")
            shift = f"{renumbered.text} = add {status}, {part.first_check - self.function.first_check}"
            self.leave_unless(self.compare("eq", status, 0), shift, f"ret {renumbered}")

    def module_text(self) -> str:
        bits = self.target.lanes * 32
        parts = (f"define internal i32 {name}{text}" for text, name in self._names_by_text.items())
        attributes = f'attributes #0 = {{ nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}'
        return "\n\n".join([*parts, *self.globals, attributes]) + "\n"


def _listed(regs: Sequence[Reg]) -> str:
    return ", ".join(map(str, regs))
