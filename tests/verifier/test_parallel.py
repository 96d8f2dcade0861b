"""Loops on memrefs that are made parallel, with and without the right to be."""

import pytest

import transform_dsl as td

ROW, CELL = "memref<4xi32>", "memref<i32>"
IN_ORDER, PARALLEL = "scf.for %i = %c0 to %c4 step %c1", "scf.parallel (%i) = (%c0) to (%c4) step (%c1)"


def function(body):
    constants = " ".join(f"%c{n} = arith.constant {n} : index" for n in range(5))
    return td.parse_module(f"func.func @f(%a: {ROW}, %sum: {CELL}, %k: i32) {{ {constants} {body} return }}")


def made_parallel(body):
    loops = (f"{loop} {{ %x = memref.load %a[%i] : {ROW} {body} }}" for loop in (IN_ORDER, PARALLEL))
    return td.verify(*map(function, loops))


def atomic(kind, result="%old"):
    return f"{result} = memref.atomic_rmw {kind} %x, %sum[] : (i32, {CELL}) -> i32 "


def in_iteration(number, body):
    return f"%is = arith.cmpi eq, %i, %c{number} : index scf.if %is {{ {body} }} "


@pytest.mark.parametrize(
    "body",
    [atomic("addi"), f"%old = memref.atomic_rmw addi %k, %a[%i] : (i32, {ROW}) -> i32"],
    ids=["a shared element", "an element that only this iteration loads"],
)
def test_atomics_that_commute_are_proved(body):
    assert made_parallel(body).basis == "proved"


@pytest.mark.parametrize("number", [0, 3])
@pytest.mark.parametrize(
    "access",
    [f"memref.store %k, %sum[] : {CELL}", f"%seen = memref.load %sum[] : {CELL} memref.store %seen, %a[%i] : {ROW}"],
    ids=["store", "load"],
)
def test_a_plain_access_races_with_an_atomic(access, number):
    assert "has a race" in str(made_parallel(in_iteration(number, access) + atomic("addi")))


@pytest.mark.parametrize(
    "body",
    [
        atomic("assign"),
        atomic("addi") + atomic("muli", "%other"),
        atomic("addi") + f"memref.store %old, %a[%i] : {ROW}",
    ],
    ids=["assign", "two kinds", "a used result"],
)
def test_atomics_that_show_the_order(body):
    found = made_parallel(body)
    assert found.status == "different"
    assert "run backwards" in str(found)


def test_a_generic_atomic_is_tested_in_two_orders():
    found = made_parallel(f"""%new = memref.generic_atomic_rmw %sum[] : {CELL} {{
      ^bb0(%old: i32): %r = arith.addi %old, %x : i32 memref.atomic_yield %r : i32 }}""")
    assert (found.status, found.basis) == ("equal", "tested")


@pytest.mark.parametrize(("word", "outcome"), [("addi", ("equal", "proved")), ("subi", ("different", "tested"))])
def test_a_parallel_reduction_must_commute(word, outcome):
    load, step = f"%x = memref.load %a[%i] : {ROW}", f"%t = arith.{word} {{}}, %s : i32"
    before = f"{IN_ORDER} iter_args(%s = %k) -> i32 {{ {load} {step.format('%x')} scf.yield %t : i32 }}"
    after = f"""{PARALLEL} init(%k) -> i32 {{ {load}
      scf.reduce(%x : i32) {{ ^bb0(%s: i32, %y: i32): {step.format("%y")} scf.reduce.return %t : i32 }} }}"""
    found = td.verify(*(function(f"%r = {loop} memref.store %r, %sum[] : {CELL}") for loop in (before, after)))
    assert (found.status, found.basis) == outcome


def test_the_body_of_a_linalg_op_may_race():
    def storing(kind):
        return function(f"""linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["{kind}"]}}
          outs(%a : {ROW}) {{ ^bb0(%x: i32): memref.store %x, %sum[] : {CELL} linalg.yield %x : i32 }}""")

    assert "has a race" in str(td.verify(storing("reduction"), storing("parallel")))


def test_freeing_races_with_a_use():
    last = in_iteration(3, f"memref.dealloc %m : {CELL}")
    start = f"%m = memref.alloc() : {CELL} memref.store %k, %m[] : {CELL}"
    body = f"%x = memref.load %m[] : {CELL} memref.store %x, %a[%i] : {ROW} {last}"
    assert "has a race" in str(td.verify(*(function(f"{start} {loop} {{ {body} }}") for loop in (IN_ORDER, PARALLEL))))
