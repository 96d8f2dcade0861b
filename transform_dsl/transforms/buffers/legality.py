"""What stops code on memrefs from being written on tensors."""

from __future__ import annotations

from functools import cache
from itertools import combinations

from transform_dsl.analysis import bounds
from transform_dsl.analysis.aliases import alias_sets, is_memref, root_of, stored_to
from transform_dsl.dialects import bufferization, memref, scf, vector
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Call, Func
from transform_dsl.dialects.interfaces import Alias
from transform_dsl.dialects.linalg import Softmax, Structured
from transform_dsl.dialects.shapes import memref_type
from transform_dsl.errors import Refused
from transform_dsl.ir import Op, Value
from transform_dsl.transforms.buffers.contents import VIEWS, window_of

UPDATED_IN_PLACE = (Structured, Softmax, vector.TransferRead, vector.TransferWrite, vector.Gather)
_LIFTED = (
    *VIEWS, *UPDATED_IN_PLACE, memref.Alloc, memref.Dealloc, memref.GetGlobal, memref.Load, memref.Store, memref.DimOf,
    memref.Rank, bufferization.ToTensor, bufferization.ToBuffer, bufferization.Materialize,
)  # fmt: skip
_CARRYING = (Func, scf.For, scf.While, scf.If, vector.Mask)


def check_liftable(function: Func) -> None:
    """For a function whose loops and accesses have been lowered."""
    for op in function.walk()[1:]:
        if isinstance(op, Call):
            _check_call(op)
        if memrefs := list(filter(is_memref, (*op.operands, *op.results))):
            _check_op(op, memrefs)
    _check_callers(function)


def _name(value: Value) -> str:
    return f"%{value.hint}" if value.hint else f"a {value.type}"


def _check_op(op: Op, memrefs: list[Value]) -> None:
    first = memrefs[0]
    if op.name == "func.return":
        return
    if op.is_terminator or op.name in ("scf.for", "scf.while", "scf.if", "arith.select"):
        chooser = (op.parent_op if op.is_terminator else None) or op
        cause = f"{chooser.name} passes on {_name(first)}, so which memory a memref views is decided at run time"
        raise Refused(cause, chooser, "use each memref directly, and copy its contents where it is passed on")
    if isinstance(op, Alias) and not isinstance(op, VIEWS):
        cause = f"{op.name} views the memory of {_name(first)} in a way that no op on tensors can"
        raise Refused(cause, op, "use memref.subview, collapse_shape, expand_shape or transpose")
    if not isinstance(op, _LIFTED):
        fix = "lift the function before buffers are deallocated or resized"
        raise Refused(f"{op.name} takes {_name(first)}, and has no counterpart on tensors", op, fix)
    for value in memrefs:
        if memref_type(value).lanes is not None:
            raise Refused(f"{op.name} uses a {value.type}, but tensors hold scalars", op, "use a memref of scalars")
    if isinstance(op, memref.Dealloc) and not isinstance(root_of(first).owner, Op):
        raise Refused(f"{op.name} frees the argument {_name(root_of(first))}", op, "let the caller free it")
    for value in stored_to(op):
        _check_write(op, value)


def _check_write(op: Op, written: Value) -> None:
    root = root_of(written)
    for around in op.ancestors():
        if isinstance(around, Func) or root.is_defined_in(around):
            break
        if not isinstance(around, _CARRYING):
            cause = f"{op.name} writes {_name(written)} from inside {around.name}, which cannot carry a tensor"
            raise Refused(cause, op, "write it as an output of that op, or in an scf.for")
    if _repeats_elements(written):
        cause = f"{op.name} writes {_name(written)}, in which two indices may be one element"
        raise Refused(cause, op, "give it strides that are constant and keep its elements apart")
    own = op.operands.index(written) if not isinstance(op, Structured) else op.input_count + op.outputs.index(written)
    others = [(position, value) for position, value in enumerate(op.operands) if position != own]
    for position, other in [*others, *((None, value) for value in op.captures())]:
        if is_memref(other) and root_of(other) is root and not _is_harmless(op, own, position, other):
            cause = f"{op.name} writes {_name(written)} while it uses {_name(other)}, which may overlap it"
            raise Refused(cause, op, "copy one of them to a new memref first")


def _is_harmless(op: Op, own: int, position: int | None, other: Value) -> bool:
    """Whether no element that the op writes through one operand is seen afterwards through the other."""
    (base, window), (other_base, other_window) = window_of(op.operands[own]), window_of(other)
    if other is not op.operands[own] and base is other_base and window.is_disjoint(other_window):
        return True
    is_same = other is op.operands[own] or (
        base is other_base and window.equals(other_window) and other.type.shape == op.operands[own].type.shape
    )
    if position is None or not isinstance(op, Structured):
        return is_same and position is not None
    is_written_once = set(op.maps[own].positions) >= set(range(op.loop_count))
    is_in_step = is_same and is_written_once and op.maps[position] == op.maps[own]
    return position < op.input_count and (is_in_step or not op.body.arguments[position].uses)


def _repeats_elements(value: Value) -> bool:
    """Dynamic strides of an argument are the caller's to keep apart."""
    while isinstance(view := value.owner, Alias):
        steps = zip(view.sizes, view.strides) if isinstance(view, memref.SubView) else ()
        if not all(bounds.at_most(size, 1) or bounds.at_most(1, by) or bounds.at_most(by, -1) for size, by in steps):
            return True
        value = view.source
    type, span = memref_type(value), 0
    if type.layout is None or type.strided is None:
        return False
    if isinstance(value.owner, memref.Alloc) and None in type.strided.strides:
        return True
    static = [
        (abs(by), size or 2) for by, size in zip(type.strided.strides, type.shape) if by is not None and size != 1
    ]
    for stride, size in sorted(static):
        if stride <= span:
            return True
        span += stride * (size - 1)
    return False


def _variables(function: Func) -> set[str]:
    """The globals that are not constant, and that the function or one that it calls uses."""
    functions, names = [function], set()
    for each in functions:
        names |= {op.global_name for op in each.find(memref.GetGlobal) if not is_constant(op)}
        callees = dict.fromkeys(call.resolve() for call in each.find(Call))
        functions += [callee for callee in callees if callee and callee not in functions]
    return names


def is_constant(op: memref.GetGlobal) -> bool:
    found = op.resolve()
    return found is not None and found.is_constant


def _check_call(call: Call) -> None:
    callee = call.resolve()
    shared = [_name(value) for value in (*call.operands, *call.results) if is_memref(value)]
    if shared := shared or [f"@{name}" for name in sorted(_variables(callee) if callee else ())]:
        cause = f"func.call shares {shared[0]} with @{call.callee}, which may read and write it"
        raise Refused(cause, call, f"aim the step at @{call.callee} alone, or inline the call (mlir-opt --inline)")


def _check_callers(function: Func) -> None:
    """Its arguments are taken not to overlap, but the module's own calls can be seen."""
    module = function.enclosing(Module)
    calls = module.find(Call) if module else []
    functions, has_variables, sets_of = [function], bool(_variables(function)), cache(alias_sets)
    for callee in functions:
        for call in calls:
            if call.resolve() is not callee or (caller := call.enclosing(Func)) is None:
                continue
            sets, passed = sets_of(caller), list(filter(is_memref, call.operands))
            overlapping = [first for first, second in combinations(passed, 2) if sets[first] is sets[second]]
            globals_ = [
                each for each in passed if any(isinstance(v.owner, memref.GetGlobal) for v in sets[each].members)
            ]
            if found := overlapping or (globals_ if has_variables else []):
                cause = f"func.call passes {_name(found[0])} to @{callee.symbol}, which reaches that memory twice"
                raise Refused(cause, call, "pass memrefs that are allocated apart, or inline the call")
            if passed and caller not in functions:
                functions.append(caller)
