"""Multiplying a vector by a small matrix of constants, in few operations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import combinations

from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg.interpolation import Matrix
from transform_dsl.ir import Value
from transform_dsl.rewrite import Rewriter

Combination = dict[int, Fraction]  # a factor for each of some variables


def emit_matrix_product(rw: Rewriter, matrix: Matrix, vector: Sequence[Value]) -> list[Value]:
    variables = list(vector)
    for combination in _sums_for(matrix):
        variables.append(_emit_sum(rw, combination, variables))
    return variables[-len(matrix) :]


@cache
def _sums_for(matrix: Matrix) -> Sequence[Combination]:
    """Sums whose last ones are the rows of the matrix times a vector. Pairs that several rows have are added once.

    The first variables are the vector's elements, and each sum is the next variable.
    """
    rows = [{column: factor for column, factor in enumerate(row) if factor} for row in matrix]
    shared: list[Combination] = []
    while True:
        pairs = Counter((i, j, row[i] / row[j]) for row in rows for i, j in combinations(row, 2))
        (i, j, ratio), count = pairs.most_common(1)[0] if pairs else ((0, 0, Fraction(0)), 0)
        if count < 2:
            return [*shared, *rows]
        for row in rows:
            if i in row and j in row and row[i] == ratio * row[j]:
                del row[i]
                row[len(matrix[0]) + len(shared)] = row.pop(j)
        shared.append({j: Fraction(1), i: ratio})


def _emit_sum(rw: Rewriter, combination: Combination, variables: Sequence[Value]) -> Value:
    """It starts from a term with the factor 1 if there is one, so that each other term takes one fused multiply-add."""

    def emit(name: str, left: Value, right: Value) -> Value:
        return rw.emit(Arith(name, [left, right], left.type, fastmath="contract"))

    total = None
    for variable, factor in sorted(combination.items(), key=lambda term: (term[1] != 1, term[1] == -1)):
        term, is_subtracted = variables[variable], factor == -1 and total is not None
        if factor != 1 and not is_subtracted:
            term = emit("arith.mulf", term, rw.constant(float(factor), term.type))
        total = term if total is None else emit("arith.subf" if is_subtracted else "arith.addf", total, term)
    assert total is not None
    return total
