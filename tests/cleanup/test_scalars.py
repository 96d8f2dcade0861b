import numpy as np
import pytest
from cleanup.programs import cleaned, function, names, returned
from hypothesis import given, settings
from hypothesis import strategies as st
from support import only_function

import transform_dsl as td
from transform_dsl.dialects.arith import uniform_constant
from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.canonicalize import canonicalize

INTEGER_BINARY = {name for name, op in SCALAR_OPS.items() if op.signature[:3] == (2, "integer", "same")}


def folded(type, operation, *numbers, to=None):
    """The constant that the op becomes, or None."""
    body = "".join(f"%{name} = arith.constant {number} : {type}\n" for name, number in zip("ab", numbers))
    operands = ", ".join(["%a", "%b"][: len(numbers)])
    body += f"%r = arith.{operation} {operands} : {type}" + (f" to {to}" if to else "")
    module = td.parse_module(function("", body, "i1" if operation.startswith("cmp") else to or type))
    canonicalize(module, Rewriter())
    scalar = uniform_constant(returned(only_function(module)))
    return None if scalar is None else scalar.value


@pytest.mark.parametrize(
    ("type", "operation", "left", "right", "expected"),
    [
        ("i8", "addi", 127, 1, -128),
        ("i8", "divsi", -7, 2, -3),
        ("i8", "remsi", -7, 2, -1),
        ("i8", "floordivsi", -7, 2, -4),
        ("i8", "ceildivsi", -128, 3, -42),
        ("i8", "divui", -2, 2, 127),
        ("i8", "shrui", -1, 4, 15),
        ("i8", "cmpi ult,", 1, -1, 1),
        ("i1", "cmpi slt,", 1, 0, 1),
        ("i8", "divsi", 1, 0, None),
        ("i8", "divsi", -128, -1, None),
        ("i8", "shli", 1, 8, None),
        ("f16", "addf", 2048.0, 1.0, 2048.0),
        ("f32", "divf", 1.0, 3.0, float(np.float32(1) / np.float32(3))),
        ("f32", "cmpf une,", 1.0, 2.0, 1),
        ("f32", "subf", "0x7F800000", "0x7F800000", None),
    ],
)
def test_constants_fold_where_the_result_is_defined(type, operation, left, right, expected):
    assert folded(type, operation, left, right) == expected


def test_zeros_keep_their_sign():
    assert repr(folded("f32", "maximumf", "-0.0", "0.0")) == "0.0"
    assert repr(folded("f32", "minimumf", "0.0", "-0.0")) == "-0.0"


def test_casts_fold_within_range():
    assert folded("i8", "extui", -1, to="i32") == 255
    assert folded("i1", "sitofp", 1, to="f32") == -1
    assert folded("f32", "fptosi", -2.75, to="i8") == -2
    assert folded("f32", "fptosi", 300.0, to="i8") is None


EDGES = st.sampled_from([-128, -127, -7, -2, -1, 0, 1, 2, 3, 7, 127])


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(name for name in INTEGER_BINARY if name.startswith("arith"))),
    EDGES,
    EDGES,
    st.integers(0, 3),
)
def test_integer_clean_ups_agree_with_the_executor(name, left, right, form):
    operands = ["%a, %b", "%x, %b", "%b, %x", "%x, %x"][form]
    body = f"%a = arith.constant {left} : i8\n %b = arith.constant {right} : i8\n %r = {name} {operands} : i8"
    before = td.parse_module(function("%x: i8", body, "i8"))
    canonicalize(after := before.clone(), Rewriter())
    if not names(only_function(after)) and not (("div" in name or "rem" in name) and 0 in (left, right)):
        assert td.run(after, np.int8(left)) == td.run(before, np.int8(left))


@pytest.mark.parametrize(
    ("operation", "number", "goes"),
    [("addf", "-0.0", True), ("addf", "0.0", False), ("subf", "0.0", True), ("subf", "-0.0", False),
     ("mulf", "1.0", True), ("mulf", "0.0", False), ("maximumf", "0xFF800000", True), ("maxnumf", "0xFF800000", False)],
)  # fmt: skip
def test_only_exact_float_identities_apply(operation, number, goes):
    body = f"%k = arith.constant {number} : f32\n %r = arith.{operation} %x, %k : f32"
    assert names(cleaned("%x: f32", body, "f32")) == ([] if goes else [f"arith.{operation}"])


def test_a_round_trip_goes_only_if_it_loses_nothing():
    wide = "%w = arith.extf %x : f32 to f64\n %r = arith.truncf %w : f64 to f32"
    narrow = "%n = arith.index_cast %x : index to i8\n %r = arith.index_cast %n : i8 to index"
    assert names(cleaned("%x: f32", wide, "f32")) == []
    assert len(names(cleaned("%x: index", narrow, "index"))) == 2


def in_loop(body, upper):
    """Sums %v over a loop of step 4."""
    loop = f"""%r = scf.for %i = %c0 to {upper} step %c4 iter_args(%sum = %x) -> index {{
      {body}
      %next = arith.xori %sum, %v : index
      scf.yield %next : index
    }}"""
    return names(cleaned("%x: index", loop, "index"))


def test_a_min_goes_only_if_the_loop_bounds_decide_it():
    size = "%v = affine.min affine_map<(i) -> (4, {} - i)>(%i)"
    assert "affine.min" not in in_loop(size.format(8), "%c8")
    assert "affine.min" in in_loop(size.format(10), "%c10")


def test_divisions_and_comparisons_use_loop_bounds():
    assert "affine.apply" not in in_loop("%v = affine.apply affine_map<(i) -> (i mod 2 + i floordiv 16)>(%i)", "%c10")
    select = "%less = arith.cmpi slt, %i, {}\n %v = arith.select %less, %i, %x : index"
    assert "arith.select" not in in_loop(select.format("%c10 : index"), "%c10")
    assert "arith.select" in in_loop(select.format("%c8 : index"), "%c10")


def test_affine_ops_compose():
    body = """%a = affine.apply affine_map<(x) -> (x * 4 + 1)>(%x)
      %b = arith.addi %a, %c3 : index
      %r = affine.apply affine_map<(b) -> (b floordiv 4)>(%b)"""
    assert str(returned(cleaned("%x: index", body, "index")).owner.map) == "affine_map<()[s0] -> (s0 + 1)>"


def test_constant_indices_delinearize():
    body = """%d:2 = affine.delinearize_index %c10 into (3, 4) : index, index
      %r = affine.linearize_index [%d#1, %d#0] by (4, 3) : index"""
    assert uniform_constant(returned(cleaned("", body, "index"))).value == 8
