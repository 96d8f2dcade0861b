"""The steps that work on a whole function respect what the ops on memrefs do."""

import numpy as np
import pytest
from buffers.bodies import LINE, doubled, function, inputs
from support import applied, ops_named, recipe

import transform_dsl as td

TENSOR = "tensor<8xi32>"
CLEAN_UPS = recipe(
    *(f"{step}: {{optional: true}}" for step in ("licm", "hoist", "cse", "fuse_elementwise", "canonicalize"))
)
STORE = f"memref.store %one, %a[%c2] : {LINE}\n"


def looped(body):
    return f"scf.for %i = %c0 to %c4 step %c1 {{ {body} }}"


def allocating_branch(name):
    arm = f"{{ %new = memref.alloc() : {LINE} scf.yield %new : {LINE} }}"
    return f"{name} = scf.if %test -> {LINE} {arm} else {arm}\n"


TEST = "%test = arith.cmpi eq, %n, %c3 : index\n"
TWO_USES = f"""{doubled("%a", "%p")}{doubled("%b", "%q")}
  linalg.sub ins(%p, %q : {LINE}, {LINE}) outs(%a : {LINE})"""
LOOKED_UP = f"""%empty = tensor.empty() : {TENSOR}
  %table = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
      outs(%empty : {TENSOR}) {{
    ^bb0(%o: i32): %i = linalg.index 0 : index %x = memref.load %a[%i] : {LINE} linalg.yield %x : i32
  }} -> {TENSOR}
  {STORE}
  %r0 = linalg.add ins(%table, %table : {TENSOR}, {TENSOR}) outs(%empty : {TENSOR}) -> {TENSOR}"""

HAZARDS = {
    "loads around a store": (f"%r0 = memref.load %a[%c2] : {LINE} {STORE} %r1 = memref.load %a[%c2] : {LINE}", "i32, i32"),
    "a load in a loop that stores": (looped(f"%x = memref.load %a[%c2] : {LINE} memref.store %x, %b[%i] : {LINE} {STORE}"), ""),
    "a transfer in a loop that stores": (looped(f"%v = vector.transfer_read %a[%c0], %one : {LINE}, vector<4xi32> vector.transfer_write %v, %a[%c1] : vector<4xi32>, {LINE}"), ""),
    "a write of an older read": (f"%v = vector.transfer_read %a[%c0], %one : {LINE}, vector<4xi32> {STORE} vector.transfer_write %v, %a[%c0] : vector<4xi32>, {LINE}", ""),
    "tensors around a store": (f"%r0 = bufferization.to_tensor %a : {LINE} to {TENSOR} {STORE} %r1 = bufferization.to_tensor %a : {LINE} to {TENSOR}", f"{TENSOR}, {TENSOR}"),
    "two allocations": (f"%p = memref.alloc() : {LINE} %q = memref.alloc() : {LINE} {TWO_USES}", ""),
    "two buffers of one tensor": (f"%t = arith.constant dense<0> : {TENSOR} %p = bufferization.to_buffer %t : {TENSOR} to {LINE} %q = bufferization.to_buffer %t : {TENSOR} to {LINE} {TWO_USES}", ""),
    "two branches that allocate": (TEST + allocating_branch("%p") + allocating_branch("%q") + TWO_USES, ""),
    "a branch that allocates in a loop": (TEST + looped(allocating_branch("%p") + doubled("%a", "%p") + doubled("%p", "%a") + f"memref.dealloc %p : {LINE}"), ""),
    "a carried value that is only stored": (f"%unused = scf.for %i = %c0 to %c4 step %c1 iter_args(%x = %one) -> i32 {{ memref.store %x, %a[%i] : {LINE} %y = arith.addi %x, %x : i32 scf.yield %y : i32 }}", ""),
    "an atomic whose result is unused": (f"%old = memref.atomic_rmw addi %one, %a[%c0] : (i32, {LINE}) -> i32", ""),
    "a tensor op that loads": (LOOKED_UP, TENSOR),
}  # fmt: skip


@pytest.mark.parametrize("name", HAZARDS)
def test_clean_ups_keep_the_meaning(name):
    body, results = HAZARDS[name]
    module = td.parse_module(function(body, results=results))
    cleaned = td.apply(td.parse_recipe(CLEAN_UPS), module, verify="none").module
    np.testing.assert_equal(td.run(cleaned, *inputs()), td.run(module, *inputs()))


def test_a_tensor_op_that_loads_is_not_fused_into_a_loop_after_a_store():
    steps = recipe("match: {op: linalg.add, as: sum}", "fuse: {target: sum, sizes: [2]}")
    (table,) = ops_named(applied(steps, function(LOOKED_UP, results=TENSOR)), "linalg.generic")
    assert table.parent_op.name == "func.func"


def test_clean_ups_still_tidy_around_memrefs():
    row = "memref<2xi32, strided<[1], offset: 2>>"
    view = f"= memref.subview %a[2] [2] [1] : {LINE} to {row}"
    body = f"%p {view} %q {view} %unused = memref.load %p[%c0] : {row} memref.store %one, %q[%c1] : {row}"
    cleaned = applied(CLEAN_UPS, function(looped(body + doubled("%p", "%p", row))))
    assert [op.parent_op.name for op in ops_named(cleaned, "memref.subview")] == ["func.func"]
    assert not ops_named(cleaned, "memref.load")


def test_a_division_stays_behind_a_loop_that_may_never_end():
    wait = """%same = scf.while (%j = %i) : (index) -> index {
        %is_zero = arith.cmpi eq, %n, %c0 : index
        scf.condition(%is_zero) %j : index
      } do { ^bb0(%j: index): scf.yield %j : index }"""
    body = looped(f"{wait} %at = arith.divui %c4, %n : index memref.store %one, %m[%same, %at] : memref<4x4xi32>")
    moved = td.apply(td.parse_recipe(recipe("licm: {}")), td.parse_module(function(body)), verify="none").module
    assert [op.parent_op.name for op in ops_named(moved, "arith.divui")] == ["scf.for"]
    assert [op.parent_op.name for op in ops_named(moved, "arith.cmpi")] == ["func.func"]


def test_an_induction_variable_of_an_affine_loop_does_not_become_a_symbol():
    body = f"""%twice = affine.apply affine_map<()[s0] -> (s0 * 2)>()[%n]
      affine.for %i = 0 to 8 {{
        %at = affine.apply affine_map<(d0)[s0] -> (d0 mod s0)>(%i)[%twice]
        memref.store %one, %a[%at] : {LINE}
      }}"""
    (remainder,) = ops_named(
        ops_named(applied(recipe("canonicalize: {}"), function(body)), "affine.for")[0], "affine.apply"
    )
    assert remainder.map.dim_count == 1
