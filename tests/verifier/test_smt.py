"""z3's meaning of each scalar op agrees with the executor's, poison included."""

from itertools import product

import numpy as np
import pytest
import z3

from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.execute.domains.operations import Operation, identities
from transform_dsl.execute.dtypes import bits_of
from transform_dsl.ir import F16, F32, I1, I8, I32, Scalar
from transform_dsl.verifier.inputs import telling_numbers
from transform_dsl.verifier.scalars import smt
from transform_dsl.verifier.scalars.terms import Node, Variable, evaluate

COUNT = 24
MODES = {
    "cmpi": ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"],
    "cmpf": [
        "false",
        "oeq",
        "ogt",
        "oge",
        "olt",
        "ole",
        "one",
        "ord",
        "ueq",
        "ugt",
        "uge",
        "ult",
        "ule",
        "une",
        "uno",
        "true",
    ],
    "truncf": ["", "downward", "upward", "toward_zero", "to_nearest_away"],
}
FLAGS = {"fastmath": ["nnan", "ninf"], "overflow": ["nsw", "nuw"], "exact": ["exact"]}
CASTS = {
    "extf": (F16, F32), "truncf": (F32, F16), "extsi": (I8, I32), "extui": (I8, I32), "trunci": (I32, I8), "sitofp": (I32, F16),
    "uitofp": (I8, F32), "fptosi": (F32, I8), "fptoui": (F16, I8), "index_cast": (I8, I32), "index_castui": (I32, I8), "bitcast": (I32, F32),
}  # fmt: skip


def terms_of(op):
    element = F32 if op.signature.takes == "float" else I8
    source, result = CASTS.get(op.word, (element, I1 if op.signature.gives == "bool" else element))
    types = [I1, I8, I8] if op.word == "select" else [F32, I8] if op.word == "fpowi" else [source] * op.signature.arity
    flags = [frozenset(), *(frozenset([flag]) for kind in op.signature.flags for flag in FLAGS.get(kind, ()))]
    for mode, flag in product(MODES.get(op.word, [""]), flags[:1] if op.word == "cmpf" else flags):
        yield Node(
            Operation(op.word, types[0], result, mode, flag), tuple(Variable(n, type) for n, type in enumerate(types))
        )


def as_scalar(array, type):
    return Scalar(type, int(bits_of(np.asarray(array))) % (1 << type.width))


@np.errstate(all="ignore")
@pytest.mark.parametrize("op", SCALAR_OPS.values(), ids=lambda op: op.name)
def test_z3_agrees_with_the_executor_or_claims_nothing(op):
    for term in terms_of(op):
        numbers = {each: telling_numbers(each.type, [Scalar.of(3, I8)], COUNT, each.number) for each in term.inputs}
        values, poisons = np.broadcast_arrays(*evaluate(term, numbers.get))
        for lane in range(COUNT):
            translate = smt._Translation(may_be_poison=False)
            formula = translate(Node(term.operation, tuple(as_scalar(numbers[x][lane], x.type) for x in term.inputs)))
            if formula.value.decl().kind() == z3.Z3_OP_UNINTERPRETED:
                return
            is_poison = z3.simplify(z3.Or(formula.is_poison, formula.traps))
            differs = z3.simplify(z3.Distinct(formula.value, translate(as_scalar(values[lane], term.type)).value))
            # A part that MLIR leaves open, such as the bits of a NaN, does not simplify.
            assert not (z3.is_false(is_poison) if poisons[lane] else z3.is_true(is_poison)), (term, lane)
            assert poisons[lane] or not z3.is_true(differs), (term, lane)


def test_z3_proves_each_identity_that_fingerprints_apply():
    count = 0
    for term in (next(terms_of(op)) for op in SCALAR_OPS.values() if op.signature.arity == 2):
        for constant, result in identities(term.operation):
            left = term.inputs[0]
            trivial = Node(term.operation, (left, as_scalar(constant, term.type)))
            assert smt.is_refined(trivial, left if result is None else as_scalar(result, term.type)), trivial
            count += 1
    assert count > 30
