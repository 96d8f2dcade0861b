"""Unroll-and-jam: unrolling a loop and merging the copies of the loops inside it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, product

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Term, expression
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.scf import For
from transform_dsl.errors import Refused
from transform_dsl.ir import Block, Expr, Op, Value
from transform_dsl.ir.affine import Linear
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import emit_for, emit_yield
from transform_dsl.transforms.unroll.unroll import EmitCopies, unroll
from transform_dsl.transforms.vectorize.chains import is_invariant, versions, window_of

_INVARIANCE_DEPTH = 8
_FIX = "use `unroll`, which keeps the order of the iterations"

Mapping = dict[Value, Value]


def _inner_loops(block: Block) -> list[For]:
    """The loops that are jammed: those in the block, in them, and so on."""
    return [nested for op in block if isinstance(op, For) for nested in (op, *_inner_loops(op.body))]


def _is_invariant_value(value: Value, loop: For, depth: int = _INVARIANCE_DEPTH) -> bool:
    op = value.producer
    if not value.is_defined_in(loop):
        return True
    return bool(depth and op and not op.regions and all(_is_invariant_value(v, loop, depth - 1) for v in op.operands))


def _trace(loop: For, position: int) -> tuple[list[Value], list[Op]] | None:
    """All states of a carried value, in inner loops too, and the ops that read or update them."""
    if loop.body.yielded[position] is loop.carried[position]:
        return [loop.carried[position]], [user for user in loop.carried[position].users if not user.is_terminator]
    if (chain := versions(loop, position)) is None:
        return None
    states, touches = [version.value for version in chain], [read for version in chain for read in version.reads]
    for version, following in pairwise(chain):
        update = version.update
        assert update is not None
        if any((read.ancestor_in(loop.body) or update).order >= update.order for read in version.reads):
            return None  # it reads a state that is no longer the latest
        inner = _trace(update, following.value.index) if isinstance(update, For) else ([], [update])
        if inner is None:
            return None
        states, touches = states + inner[0], touches + inner[1]
    return states, touches


def _are_disjoint(windows: Sequence[Window], dim: int, loop: For, outer: For) -> bool:
    """Whether different iterations of `loop` touch disjoint ranges of one dim, for as long as `outer` runs."""
    form, induction = windows[0][dim].offset.linear(), Term(loop.induction)
    terms = {atom: factor for atom, factor in form.terms.items() if atom == induction or is_invariant(atom, outer)}
    band: Expr = Linear(terms, 0).expression()
    width = expression(loop.step) * abs(terms.get(induction, 0))
    starts = [bounds.lower_bound(window[dim].offset - band) for window in windows]
    known = [start for start in starts if start is not None]
    if induction not in terms or len(known) < len(starts):
        return False
    return all(bounds.at_most(window[dim].end, band + min(known) + width) for window in windows)


def _commute(touches: Sequence[Op], loop: For) -> bool:
    """Whether jamming keeps the order of all the ops that depend on each other."""
    if all(isinstance(op, Arith) for op in touches):
        return len({op.name for op in touches}) <= 1
    windows = [window for op in touches if (window := window_of(op)) is not None]
    if len(windows) < len(touches):
        return False

    def separates(separator: For) -> bool:
        return any(_are_disjoint(windows, dim, separator, loop) for dim in range(len(windows[0])))

    if separates(loop):
        return True
    # Otherwise iterations may meet, but only at the same point of one innermost loop, where their order is kept.
    innermost = touches[0].parent_op
    if not isinstance(innermost, For) or innermost is loop or _inner_loops(innermost.body):
        return False
    between = [inner for inner in _inner_loops(loop.body) if inner.contains(innermost)]
    return innermost in between and all(op.parent_op is innermost for op in touches) and all(map(separates, between))


def shared_states(loop: For) -> dict[Value, int]:
    """For each state of a carried value, the value's position. Refuses a loop that cannot be jammed."""
    if effect := next((op for op in loop.walk() if op.has_effects), None):
        raise Refused(f"jamming {loop.name} would reorder its {effect.name} ops", loop, _FIX)
    if not all(_is_invariant_value(limit, loop) for inner in _inner_loops(loop.body) for limit in inner.ranges[0]):
        raise Refused(f"the bounds of an inner loop change from one iteration of {loop.name} to the next", loop, _FIX)
    shared: dict[Value, int] = {}
    for position, carried in enumerate(loop.carried):
        traced = ([carried], []) if loop.body.yielded[position] is carried else _trace(loop, position)
        if traced is None or not _commute(traced[1], loop):
            cause = f"an iteration of {loop.name} may use what another wrote to iter_arg {position}"
            raise Refused(cause, loop, _FIX)
        shared |= dict.fromkeys(traced[0], position)
    return shared


class _Jammer:
    """Emits the copies side by side. They pass the latest state of each carried value from one to the next."""

    def __init__(self, shared: dict[Value, int], latest: Sequence[Value], copies: Sequence[Mapping]) -> None:
        self.shared, self.latest, self.copies = shared, list(latest), copies

    def run(self, rw: Rewriter, ops: Sequence[Op]) -> None:
        straight: list[Op] = []  # the ops since the last inner loop
        for op in (*ops, None):
            if op is not None and not isinstance(op, For):
                straight.append(op)
                continue
            for mapping, original in product(self.copies, straight):
                self._copy(rw, original, mapping)
            straight.clear()
            if op is not None:
                self._merge(rw, op)

    def _copy(self, rw: Rewriter, op: Op, mapping: Mapping) -> None:
        mapping.update({value: self.latest[self.shared[value]] for value in op.needs() if value in self.shared})
        rw.clone(op, mapping)
        for result in op.results:
            if result in self.shared:
                self.latest[self.shared[result]] = mapping[result]

    def _gathered(self, loop: For, values: Sequence[Value]) -> list[Value]:
        """What the merged loop carries for the loop's `values`: a shared one once, and the others for each copy."""
        gathered: list[Value] = []
        for value, carried in zip(values, loop.carried):
            own = [self._current(value, mapping) for mapping in self.copies]
            gathered += [self.latest[self.shared[carried]]] if carried in self.shared else own
        return gathered

    def _current(self, value: Value, mapping: Mapping) -> Value:
        return self.latest[self.shared[value]] if value in self.shared else mapping.get(value, value)

    def _scatter(self, originals: Sequence[Value], gathered: Sequence[Value]) -> None:
        values = iter(gathered)
        for original in originals:
            if original in self.shared:
                self.latest[self.shared[original]] = next(values)
            else:
                for mapping in self.copies:
                    mapping[original] = next(values)

    def _merge(self, rw: Rewriter, loop: For) -> None:
        lower, upper, step = (self._current(limit, self.copies[0]) for limit in loop.ranges[0])
        merged = emit_for(rw, lower, upper, step, self._gathered(loop, loop.inits))
        rw.update(merged, unsigned=loop.unsigned)
        for mapping in self.copies:
            mapping[loop.induction] = merged.induction
        self._scatter(loop.carried, merged.carried)
        self.run(rw.at_end(merged.body), loop.body.inner_ops)
        emit_yield(rw, merged.body, self._gathered(loop, loop.body.yielded))
        self._scatter(loop.results, merged.results)
        rw.follow(loop, merged)


def check_jam(loop: For) -> None:
    if _inner_loops(loop.body):
        shared_states(loop)


def unroll_and_jam(loop: For, factor: int | None, rw: Rewriter) -> tuple[For | None, For | None]:
    """As `unroll`. Handles to the inner loops move to the merged ones."""
    if not _inner_loops(loop.body):
        return unroll(loop, factor, rw)
    shared = shared_states(loop)

    def side_by_side(loop: For) -> EmitCopies:
        ops = loop.body.inner_ops

        def emit(rw: Rewriter, inductions: Sequence[Value], values: Sequence[Value]) -> Sequence[Value]:
            jammer = _Jammer(shared, values, [{loop.induction: induction} for induction in inductions])
            jammer.run(rw, ops)
            return jammer.latest

        return emit

    return unroll(loop, factor, rw, side_by_side)
