"""Clean-ups of index computations: affine ops, and queries of a tensor's shape."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, Term, expanded, expression, is_recorded, linearized, size_of
from transform_dsl.dialects import tensor
from transform_dsl.dialects.affine import Affine, Delinearize, Linearize
from transform_dsl.dialects.affine.control import AffineLoop
from transform_dsl.dialects.arith import constant, constant_int
from transform_dsl.dialects.linalg import Index, Structured
from transform_dsl.ir import Binary, Const, Expr, Size
from transform_dsl.ir.affine import DIVISIONS, Operator, calculate, operands_of
from transform_dsl.rewrite import Outcome, Patterns, Rewriter
from transform_dsl.transforms.common.sizes import affine_form, emit_value, is_arithmetic

_MAX_DIVISIONS = 4  # composing can repeat divisions, so that a chain doubles in size at each link


def _is_traced_to_the_end(expr: Expr) -> bool:
    """Whether tracing did not stop early. Composing a long chain piece by piece would take quadratic time."""
    return tuple(map(expanded, expr.leaves())) == expr.leaves()


def _division_count(expr: Expr) -> int:
    if not is_arithmetic(expr):
        return 0
    return (expr.operator in DIVISIONS) + _division_count(expr.left) + _division_count(expr.right)


def _without_needless_division(expr: Expr) -> Expr:
    """Fold each division whose result follows from the range or the factors of its numerator."""
    if not is_arithmetic(expr) or not _division_count(expr):
        return expr
    left, right = _without_needless_division(expr.left), _without_needless_division(expr.right)
    if expr.operator in DIVISIONS and isinstance(right, Const) and right.value > 0:
        if expr.operator == "mod" and bounds.is_multiple(left, right.value):
            return Const(0)
        least, greatest = bounds.lower_bound(left), bounds.upper_bound(left)
        if least is not None and greatest is not None:
            division: Operator = "ceildiv" if expr.operator == "ceildiv" else "floordiv"
            quotient = calculate(division, least, right)
            if quotient == calculate(division, greatest, right):
                return left - quotient * right if expr.operator == "mod" else quotient
    return calculate(expr.operator, left, right)


def simplest_affine_form(op: Affine, rw: Rewriter) -> Outcome:
    """Compose an affine op with those that compute its inputs, and drop the results that never decide a min or max."""
    is_composed = is_recorded(op.results[0])
    results = operands_of(op.extreme, expression(op.results[0])) if is_composed else op.map_results(size_of)
    divisions = max(map(_division_count, results))
    if divisions > _MAX_DIVISIONS or not all(map(_is_traced_to_the_end, results)):
        return None
    simpler = list(map(_without_needless_division, results)) if divisions else results
    if is_composed and simpler == results and len(bounds.deciding(op.extreme, results)) == len(results):
        return None
    expr = bounds.extreme(op.extreme, simpler) if len(simpler) > 1 else simpler[0]
    if isinstance(expr, Binary):
        name, new_map, inputs = affine_form(expr)
        if (name, new_map, inputs) == (op.name, op.map, list(map(expression, op.inputs))):
            return None
        if any(map(bounds.induction_range, inputs[new_map.dim_count :])) and op.enclosing(AffineLoop):
            return None  # MLIR does not take an affine loop's induction variable as a symbol
    value = emit_value(rw, expr)
    return value.owner if isinstance(value.owner, Affine) else value


def dim_at_its_origin(op: tensor.DimOf, rw: Rewriter) -> Outcome:
    size = expression(op.result)
    is_itself = size == Term(op.result) or (isinstance(size, Extent) and size.value is op.source)
    return None if is_itself or not _is_traced_to_the_end(size) else emit_value(rw, size)


def known_rank(op: tensor.Rank, rw: Rewriter) -> Outcome:
    return rw.add(constant(op.source.type.rank))


def index_of_a_unit_loop(op: Index, rw: Rewriter) -> Outcome:
    parent = op.enclosing(Structured)
    return rw.add(constant(0)) if parent is not None and parent.loop_shape[op.dim] == 1 else None


def _positive_ints(sizes: Sequence[Size]) -> list[int] | None:
    known = [number for size in sizes if (number := constant_int(size)) is not None and number > 0]
    return known if len(known) == len(sizes) else None


def linearize_constants(op: Linearize, rw: Rewriter) -> Outcome:
    basis = _positive_ints(op.basis[len(op.basis) - len(op.indices) + 1 :])
    if basis is None or any(constant_int(index) is None for index in op.indices):
        return None
    return emit_value(rw, linearized(list(map(expression, op.indices)), basis))


def delinearize_constant(op: Delinearize, rw: Rewriter) -> Outcome:
    basis, rest = _positive_ints(op.basis[len(op.basis) - op.count + 1 :]), constant_int(op.index)
    if basis is None or rest is None:
        return None
    digits = []
    for size in reversed(basis):
        rest, digit = divmod(rest, size)
        digits.append(digit)
    return [emit_value(rw, number) for number in (rest, *reversed(digits))]


INDICES = Patterns(
    simplest_affine_form, dim_at_its_origin, known_rank, index_of_a_unit_loop, linearize_constants, delinearize_constant
)
