import pytest
from support import TRAPS, applied, assert_same_meaning, ops_named, transformed

import transform_dsl as td
from transform_dsl.dialects.scf import For
from transform_dsl.errors import Refused
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.unroll.jam import unroll_and_jam
from transform_dsl.transforms.unroll.unroll import unroll
from transform_dsl.transforms.vectorize.hoist import hoist


def counting(lower, upper, step, type="index", unsigned=""):
    """A loop whose result shows which iterations ran, and in which order. A bound of None is an argument."""
    limits = "\n".join(
        f"%{name} = arith.constant {value} : {type}" if value is not None else f"%{name} = arith.addi %n, %n : {type}"
        for name, value in [("lower", lower), ("upper", upper), ("step", step)]
    )
    return f"""func.func @f(%n: {type}, %x: {type}) -> {type} {{
      {limits}
      %three = arith.constant 3 : {type}
      %r = scf.for {unsigned} %i = %lower to %upper step %step iter_args(%a = %x) -> ({type}) : {type} {{
        %m = arith.muli %a, %three : {type}
        %s = arith.addi %m, %i : {type}
        scf.yield %s : {type}
      }}
      return %r : {type} }}"""


def on_outer(transform, factor):
    return lambda module, rw: transform(module.find(For)[0], factor, rw)


@pytest.mark.parametrize(
    ("limits", "factor", "loops", "copies"),
    [
        ((0, 8, 1), 4, 1, 4),
        ((1, 8, 3), 2, 1, 3),
        ((0, 11, 1), 4, 2, 5),
        ((0, 5, 2), None, 0, 3),
        ((0, 4, 1), 10_000_000, 0, 4),
        ((6, 4, 2), 2, 0, 0),
        ((-7, 120, 50, "i8"), 2, 1, 3),
        ((100, 250, 20, "i8", "unsigned"), 7, 1, 8),
        ((6, None, 2), 3, 2, 4),
        ((None, 40, 3, "i8"), 3, 2, 4),
    ],
)
def test_unroll(limits, factor, loops, copies):
    module = transformed(counting(*limits), on_outer(unroll, factor))
    assert (len(module.find(For)), len(ops_named(module, "arith.muli"))) == (loops, copies)


@pytest.mark.parametrize(
    ("limits", "factor", "cause"),
    [((0, None, 1), None, "not static"), ((0, 10**9, 1), None, "limit"), ((0, None, 1), 10**7, "limit")],
)
def test_unroll_refuses_before_any_edit(limits, factor, cause):
    module = td.parse_module(counting(*limits))
    before = str(module)
    with pytest.raises(Refused, match=cause):
        unroll(module.find(For)[0], factor, Rewriter())
    assert str(module) == before


def test_unrolling_a_narrow_loop_is_undone_with_its_alternative():
    recipe = """version: 1
steps:
  - match: {op: scf.for, as: loop}
  - alternatives:
      options:
        - [{unroll: {target: loop, factor: 2}}, {match: {op: linalg.matmul}}]
        - [{cse: {}}]
"""
    (loop,) = applied(recipe, counting(0, 8, 1, "i32")).find(For)
    assert (str(loop.induction.type), len(ops_named(loop, "arith.muli"))) == ("i32", 1)


@pytest.mark.parametrize("trap", ["unroll_empty_range", "unroll_remainder_dropped"])
def test_a_trap_ends_right(trap):
    before = td.load_module(TRAPS / trap / "before.mlir")
    assert_same_meaning(before, td.apply(td.load_recipe(TRAPS / trap / "script.mlir"), before, verify="none").module)


STENCIL = (TRAPS / "unroll_jam_tensor_dependence" / "before.mlir").read_text()


def test_jam_refuses_a_dependence_between_rows():
    with pytest.raises(Refused, match="another wrote"):
        unroll_and_jam(td.parse_module(STENCIL).find(For)[0], 2, Rewriter())


@pytest.mark.parametrize(("factor", "loops"), [(2, 2), (3, 3), (None, 1)])
def test_jam_keeps_a_dependence_within_a_row(factor, loops):
    module = transformed(STENCIL.replace("%t[%up0, %right]", "%t[%i, %right]"), on_outer(unroll_and_jam, factor))
    assert len(module.find(For)) == loops


@pytest.mark.parametrize(("column", "is_legal"), [("%j", True), ("%right", False)])
def test_jam_of_a_loop_that_updates_one_row_again_and_again(column, is_legal):
    text = STENCIL.replace("%t[%up0, %right]", f"%t[%c0, {column}]").replace("%t[%i, %j]", "%t[%c0, %j]")
    if is_legal:
        assert len(transformed(text, on_outer(unroll_and_jam, 2)).find(For)) == 2
    else:
        with pytest.raises(Refused, match="another wrote"):
            unroll_and_jam(td.parse_module(text).find(For)[0], 2, Rewriter())


def test_jam_refuses_a_triangle():
    triangle = STENCIL.replace("%t[%up0, %right]", "%t[%i, %j]").replace("%c0 to %c3", "%c0 to %i")
    with pytest.raises(Refused, match="bounds of an inner loop"):
        unroll_and_jam(td.parse_module(triangle).find(For)[0], 2, Rewriter())


def nested_fold(op):
    return f"""func.func @f(%a: tensor<4x4xi32>, %x: i32) -> i32 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%o = %x) -> (i32) {{
        %q = scf.for %j = %c0 to %c4 step %c1 iter_args(%t = %o) -> (i32) {{
          %v = tensor.extract %a[%i, %j] : tensor<4x4xi32>
          %s = arith.{op} %v, %t : i32
          scf.yield %s : i32
        }}
        scf.yield %q : i32
      }}
      return %r : i32 }}"""


def test_jam_reorders_a_sum_but_not_a_difference():
    assert len(transformed(nested_fold("addi"), on_outer(unroll_and_jam, 2)).find(For)) == 2
    with pytest.raises(Refused):
        unroll_and_jam(td.parse_module(nested_fold("subi")).find(For)[0], 2, Rewriter())


def updating(body, upper="%c4"):
    return f"""func.func @f(%a: tensor<8xi32>, %n: index, %at: index) -> tensor<8xi32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %pad = arith.constant 7 : i32
      %r = scf.for %i = %c0 to {upper} step %c1 iter_args(%t = %a) -> (tensor<8xi32>) {{
        {body}
        scf.yield %w : tensor<8xi32>
      }}
      return %r : tensor<8xi32> }}"""


def doubling(read, write, mask=""):
    return f"""%v = vector.transfer_read %t[{read}], %pad{mask} {{in_bounds = [true]}} : tensor<8xi32>, vector<4xi32>
        %d = arith.addi %v, %v : vector<4xi32>
        %w = vector.transfer_write %d, %t[{write}]{mask} {{in_bounds = [true]}} : vector<4xi32>, tensor<8xi32>"""


SLICE = """%s = tensor.extract_slice %t[2] [3] [2] : tensor<8xi32> to tensor<3xi32>
        %d = arith.addi %s, %s : tensor<3xi32>
        %w = tensor.insert_slice %d into %t[2] [3] [2] : tensor<3xi32> into tensor<8xi32>"""


@pytest.mark.parametrize(
    ("text", "carried"),
    [
        (updating(doubling("%c4", "%c4")), ["vector<4xi32>"]),
        (updating(doubling("%c4", "%c4"), upper="%n"), ["vector<4xi32>"]),
        (updating("%m = vector.create_mask %i : vector<4xi1>\n" + doubling("%c0", "%c0", ", %m")), ["vector<4xi32>"]),
        (updating(SLICE), ["tensor<3xi32>"]),
        (updating(doubling("%c1", "%c0")), ["tensor<8xi32>"]),
        (updating(doubling("%i", "%c4")), ["tensor<8xi32>"]),
        (updating(doubling("%at", "%at"), upper="%n"), ["tensor<8xi32>"]),
    ],
    ids=["vector", "may not run", "changing mask", "slice", "overlap", "moving overlap", "may be out of bounds"],
)
def test_hoist(text, carried):
    (loop,) = transformed(text, hoist).find(For)
    assert [str(init.type) for init in loop.inits] == carried
