"""Each law in the table of scalar ops, against the executor, on the edge values of every type."""

import functools
import itertools
import math

import numpy as np
import pytest

import transform_dsl as td
from transform_dsl.analysis.folding import fold_lanewise
from transform_dsl.dialects.scalar_ops import SCALAR_OPS, number_as
from transform_dsl.errors import BadInput, Error
from transform_dsl.ir import BF16, F16, F32, F64, I1, I8, I32, I64, INDEX, Scalar

TYPES = [F16, BF16, F32, F64, I1, I8, I32, I64, INDEX]


def edges(type):
    if type.is_float:
        return [Scalar.of(x, type) for x in (0.0, -0.0, 1, -1, 2.5, -3, 300, math.inf, -math.inf, math.nan)] + [
            Scalar(type, 1)
        ]
    half = 1 << (type.width - 1)
    return list(dict.fromkeys(Scalar.of(x, type) for x in (0, 1, -1, 2, -7, 5, -half, half - 1)))


@functools.cache
def program(name, source, result, count):
    """The op on `count` elements. Bits go in and come out as i64. None if MLIR has no such op."""
    if "bf16" in (source.name, result.name):
        pytest.importorskip("ml_dtypes")
    letters = "abc"[: SCALAR_OPS[name].signature.arity]

    def of(type):
        return f"tensor<{count}x{type}>"

    def steps(type):
        """The casts from i64 to the type: the one back, the one there, and the type that it gives."""
        if type == INDEX:
            return [("index_cast", "index_cast", type)]
        narrowing = [("extui", "trunci", f"i{type.width}")] * (type.width < 64)
        return narrowing + [("bitcast", "bitcast", type)]

    lines = []
    for letter in letters:
        old = "i64"
        for step, (_, cast, new) in enumerate(steps(source)):
            lines.append(f"%{letter}{step + 1} = arith.{cast} %{letter}{step} : {of(old)} to {of(new)}")
            old = new
    operands = ", ".join(f"%{letter}{len(steps(source))}" for letter in letters)
    lines.append(f"%r0 = {name} {operands} : {of(source)}" + f" to {of(result)}" * SCALAR_OPS[name].is_cast)
    back = steps(result)[::-1]
    for step, ((cast, _, old), new) in enumerate(zip(back, [type for *_, type in back[1:]] + ["i64"])):
        lines.append(f"%r{step + 1} = arith.{cast} %r{step} : {of(old)} to {of(new)}")
    arguments = ", ".join(f"%{letter}0: {of('i64')}" for letter in letters)
    try:
        return td.parse_module(
            f"func.func @f({arguments}) -> {of('i64')} {{ {' '.join(lines)} return %r{len(back)} : {of('i64')} }}"
        )
    except BadInput:
        return None


def run(name, *columns, to=None):
    source = columns[0][0].type
    arrays = [np.array([x.bits for x in column], np.uint64).view(np.int64) for column in columns]
    bits = td.run(program(name, source, to or source, len(columns[0])), *arrays).view(np.uint64)
    return [Scalar(to or source, int(x)) for x in bits]


def canonical(scalars):
    return ["nan" if math.isnan(x.value) else x for x in scalars]


def typed(test):
    """Each op with the law, with each operand and result type that it can have."""
    cases = []
    for op, source, result in itertools.product(SCALAR_OPS.values(), TYPES, TYPES):
        fits = op.signature.takes in ("any", "float" if source.is_float else "integer")
        if test(op) and fits and (op.is_cast or source == result):
            cases.append((op, source, result))
    groups = itertools.groupby(cases, lambda case: case[0])
    return pytest.mark.parametrize(
        ("op", "types"), [pytest.param(op, [case[1:] for case in group], id=op.name) for op, group in groups]
    )


def without_traps(op, rows):
    return [row for row in rows if not (op.traps and op.traps(*row))]


@typed(lambda op: op.neutral is not None or op.zero_by is not None)
def test_special_operands(op, types):
    for type, _ in types:
        for law, outcome in [(op.neutral, None), (op.absorbing, op.absorbing), (op.zero_by, 0)]:
            if law is not None:
                xs, numbers = zip(*without_traps(op, [(x, number_as(law, type)) for x in edges(type)]))
                expected = xs if outcome is None else [number_as(outcome, type)] * len(xs)
                assert canonical(run(op.name, xs, numbers)) == canonical(expected)


@typed(lambda op: op.idempotent or op.cancels)
def test_the_same_operand_twice(op, types):
    for type, _ in types:
        xs = edges(type)
        assert canonical(run(op.name, xs, xs)) == canonical(xs if op.idempotent else [Scalar(type, 0)] * len(xs))


def is_unspecified(op, row):
    """MLIR lets maxnumf and minnumf give either of two zeros."""
    return op.kind.endswith("numf") and len({x for x in row if x.value == 0}) == 2


@typed(lambda op: op.kind)
def test_combiners_commute_associate_and_match_the_vector_dialect(op, types):
    for type, _ in types:
        exact = [x for x in edges(type) if not type.is_float or (x.bits != 1 and x.value != 300)]  # nothing rounds
        a, b, c = zip(*(row for row in itertools.product(exact, repeat=3) if not is_unspecified(op, row)))
        assert canonical(run(op.name, a, b)) == canonical(run(op.name, b, a))
        assert canonical(run(op.name, run(op.name, a, b), c)) == canonical(run(op.name, a, run(op.name, b, c)))
    type = F32 if op.signature.takes == "float" else I32
    reduction = td.parse_module(f"""func.func @f(%v: vector<2x{type}>) -> {type} {{
        %r = vector.reduction <{op.kind}>, %v : vector<2x{type}> into {type}  return %r : {type} }}""")
    for row in itertools.product(edges(type), repeat=2):
        found = td.run(reduction, np.array([x.value for x in row], "f4" if type.is_float else "i4"))
        expected = run(op.name, *zip(row))
        assert is_unspecified(op, row) or canonical([Scalar.of(found.item(), type)]) == canonical(expected), row


@typed(lambda op: op.fold)
def test_folds(op, types):
    checked = 0
    for source, result in types:
        if module := program(op.name, source, result, 1):
            instance = next(it for it in module.walk() if it.name == op.name and it.result.type.element == result)
            rows = itertools.product(edges(source), repeat=op.signature.arity)
            folds = {row: x for row in rows if not is_unspecified(op, row) and (x := fold_lanewise(instance, row))}
            if folds:
                assert run(op.name, *zip(*folds), to=result) == list(folds.values())
            checked += len(folds)
    assert checked


@typed(lambda op: op.undoes)
def test_round_trips(op, types):
    checked = 0
    for (wide, narrow), other in itertools.product(types, op.undoes):
        if wide.width >= narrow.width and program(op.name, wide, narrow, 1) and program(other, narrow, wide, 1):
            there = run(other, edges(narrow), to=wide)
            assert canonical(run(op.name, there, to=narrow)) == canonical(edges(narrow))
            checked += 1
    assert checked


@typed(lambda op: op.signature[:3] == (2, "integer", "same"))
def test_only_what_may_trap_traps(op, types):
    for type in (I1, I8, I64):
        rows = list(itertools.product(edges(type), repeat=2))
        run(op.name, *zip(*without_traps(op, rows)))
        for left, right in set(rows) - set(without_traps(op, rows)):
            assert op.traps(None, right) and op.traps(left, None)
            if right.bits == 0:
                with pytest.raises(Error, match="divides by zero"):
                    run(op.name, [left], [right])
