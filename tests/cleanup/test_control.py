import pytest
from cleanup.programs import cleaned, function, names
from support import applied, ops_named, refusal

from transform_dsl.transforms.cleanup.cse import cse
from transform_dsl.transforms.cleanup.dce import dce
from transform_dsl.transforms.cleanup.licm import licm

ROW, PAIR = "tensor<8xf32>", "tensor<2xf32>"


def doubling(upper):
    return f"""%r = scf.for %i = %c1 to {upper} step %c2 iter_args(%t = %x) -> {ROW} {{
      %sum = linalg.add ins(%t, %t : {ROW}, {ROW}) outs(%t : {ROW}) -> {ROW}
      scf.yield %sum : {ROW}
    }}"""


@pytest.mark.parametrize(("upper", "loops", "sums"), [("%c1", 0, 0), ("%c3", 0, 1), ("%c4", 1, 1), ("%n", 1, 1)])
def test_loops_of_under_two_trips_go(upper, loops, sums):
    left = names(cleaned(f"%x: {ROW}, %n: index", doubling(upper), ROW))
    assert (left.count("scf.for"), left.count("linalg.add")) == (loops, sums)


def test_the_body_of_a_removed_loop_keeps_its_handles_and_the_loop_does_not():
    start = "version: 1\nsteps: [match: {op: linalg.add, as: sum}, match: {op: scf.for, as: loop}, canonicalize: {}, "
    text = function(f"%x: {ROW}", doubling("%c3"), ROW)
    assert ops_named(applied(start + "tile: {target: sum, sizes: [2]}]", text), "linalg.add")[0].loop_shape == (2,)
    assert "canonicalize" in refusal(start + "licm: {target: loop}]", text)


@pytest.mark.parametrize(("counts", "dims"), [("1, 1", []), ("1, %c4", [1]), ("%c0, 4", [])])
def test_forall_dims_of_under_two_trips_go(counts, dims):
    body = f"""%r = scf.forall (%i, %j) in ({counts}) shared_outs(%out = %x) -> {ROW} {{
      %at = affine.apply affine_map<(i, j) -> (i + j * 2)>(%i, %j)
      scf.forall.in_parallel {{ tensor.parallel_insert_slice %y into %out[%at] [2] [1] : {PAIR} into {ROW} }}
    }}"""
    assert [len(loop.ranges) for loop in ops_named(cleaned(f"%x: {ROW}, %y: {PAIR}", body, ROW), "scf.forall")] == dims


def test_a_decided_branch_is_inlined():
    body = """%yes = arith.cmpi slt, %c1, %c2 : index
      cf.assert %yes, "one is less than two"
      %r = scf.if %yes -> f32 { %n = arith.negf %x : f32
        scf.yield %n : f32 } else { scf.yield %x : f32 }"""
    assert names(cleaned("%x: f32", body, "f32")) == ["arith.negf"]


@pytest.mark.parametrize(("used", "carried"), [("%x", 1), ("%q", 2)])
def test_a_carried_value_stays_only_if_something_depends_on_it(used, carried):
    body = f"""%r, %unused = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x, %b = %x) -> (i32, i32) {{
      %inner:2 = scf.for %j = %c0 to %c2 step %c1 iter_args(%p = %a, %q = %b) -> (i32, i32) {{
        %sum = arith.addi %p, {used} : i32
        %product = arith.muli %q, %p : i32
        scf.yield %sum, %product : i32, i32
      }}
      scf.yield %inner#0, %inner#1 : i32, i32
    }}"""
    assert [len(loop.results) for loop in ops_named(cleaned("%x: i32", body, "i32", dce), "scf.for")] == [carried] * 2


def test_dce_keeps_a_loop_that_asserts():
    body = """%unused = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x) -> f32 {
        %ok = arith.cmpf oeq, %a, %a : f32
        cf.assert %ok, "a NaN"
        %n = arith.negf %a : f32
        scf.yield %n : f32
      }
      %dead = arith.mulf %x, %x : f32
      %r = arith.addf %x, %x : f32"""
    assert names(cleaned("%x: f32", body, "f32", dce)) == [
        "scf.for",
        "arith.cmpf",
        "cf.assert",
        "arith.negf",
        "arith.addf",
    ]


def test_cse_merges_commuted_ops_but_not_across_branches():
    body = """%a = arith.addi %x, %y : i32
      %b = arith.addi %y, %x : i32
      %r = scf.if %which -> i32 { %m = arith.subi %a, %y : i32
        scf.yield %m : i32 } else { %m = arith.subi %b, %y : i32
        scf.yield %m : i32 }"""
    assert names(cleaned("%x: i32, %y: i32, %which: i1", body, "i32", cse)) == [
        "arith.addi",
        "scf.if",
        "arith.subi",
        "arith.subi",
    ]


def test_cse_compares_bodies_and_moves_handles():
    def mapped(name, operands):
        return f"""{name} = linalg.map ins(%x, %y : {ROW}, {ROW}) outs(%x : {ROW}) (%p: f32, %q: f32, %o: f32) {{
          %d = arith.subf {operands} : f32
          linalg.yield %d : f32 }}\n"""

    body = mapped("%a", "%p, %q") + mapped("%b", "%q, %p") + mapped("%c", "%p, %q")
    body += f"%ab = arith.mulf %a, %b : {ROW}\n %r = arith.addf %ab, %c : {ROW}"
    steps = "[match: {op: linalg.map, index: 2, as: last}, cse: {}, tile: {target: last, sizes: [2]}]"
    module = applied(f"version: 1\nsteps: {steps}", function(f"%x: {ROW}, %y: {ROW}", body, ROW))
    assert [op.loop_shape for op in ops_named(module, "linalg.map")] == [(2,), (8,)]


def test_cse_keeps_a_masked_op_apart_from_its_twin():
    body = """%whole = vector.reduction <add>, %x : vector<4xf32> into f32
      %mask = vector.create_mask %c2 : vector<4xi1>
      %part = vector.mask %mask { vector.reduction <add>, %x : vector<4xf32> into f32 } : vector<4xi1> -> f32
      %r = arith.subf %whole, %part : f32"""
    assert names(cleaned("%x: vector<4xf32>", body, "f32", cse)).count("vector.reduction") == 2


@pytest.mark.parametrize(
    ("operation", "upper", "moves"),
    [
        ("arith.muli %n, %n : index", "%n", True),
        ("arith.divsi %n, %c2 : index", "%n", True),
        ("arith.divsi %c8, %n : index", "%n", False),
        ("arith.divsi %c8, %n : index", "%c2", True),
        ("tensor.extract %x[%c3] : tensor<4xindex>", "%n", True),
        ("tensor.extract %x[%n] : tensor<4xindex>", "%n", False),
        ("arith.muli %n, %i : index", "%c2", False),
    ],
)
def test_licm_speculates_only_what_cannot_fail(operation, upper, moves):
    body = f"""%r = scf.for %i = %c0 to {upper} step %c1 iter_args(%sum = %c0) -> index {{
      %v = {operation}
      %next = arith.addi %sum, %v : index
      scf.yield %next : index
    }}"""
    assert (names(cleaned("%x: tensor<4xindex>, %n: index", body, "index", licm))[0] != "scf.for") == moves
