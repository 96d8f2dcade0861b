"""Asserts, flags and look-ups: the ways in which a program may fail, and what it may assume."""

import pytest
from support import recipe

import transform_dsl as td


def verdict(text, before, after, **options):
    return td.verify(*(td.parse_module(text.replace("HOLE", word)) for word in (before, after)), **options)


GUARDED = """func.func @f(%table: tensor<100xf32>, %ids: tensor<1xindex>) -> f32 {
  %c0 = arith.constant 0 : index
  %c100 = arith.constant 100 : index
  %id = tensor.extract %ids[%c0] : tensor<1xindex>
  HOLE
  return %found : f32
}"""
CHECK = '%fits = arith.cmpi ult, %id, %c100 : index\n cf.assert %fits, "no such id"\n'
READ = "%found = tensor.extract %table[%id] : tensor<100xf32>\n"


@pytest.mark.parametrize("after", [READ + CHECK, CHECK.replace("ult", "ule") + READ])
def test_a_look_up_must_stay_behind_its_whole_assert(after):
    assert "only the original stops" in str(verdict(GUARDED, CHECK + READ, after))


def test_a_look_up_may_move_behind_an_assert():
    assert verdict(GUARDED, READ + CHECK, CHECK + READ).basis == "proved"


def test_an_assert_that_skips_the_last_element_is_found():
    text = """func.func @f(%x: tensor<1000xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %end = arith.constant HOLE : index
      %zero = arith.constant 0.0 : f32
      scf.for %i = %c0 to %end step %c1 {
        %e = tensor.extract %x[%i] : tensor<1000xf32>
        %fits = arith.cmpf oge, %e, %zero : f32
        cf.assert %fits, "negative"
      }
      return
    }"""
    assert verdict(text, "1000", "999").status == "different"


def test_a_neutral_value_that_a_flag_forbids_is_poison():
    text = """func.func @f(%x: vector<4xf32>, %start: f32) -> f32 {
      %low = arith.constant 0xFF800000 : f32
      %most = vector.reduction <maximumf>, %x, %start fastmath<ninf> : vector<4xf32> into f32
      %more = arith.maximumf %most, %low fastmath<ninf> : f32
      return HOLE : f32
    }"""
    assert "got undefined" in str(verdict(text, "%most", "%more"))


def test_a_flag_on_a_vector_reduction_counts():
    text = """func.func @f(%x: vector<4xf32>) -> f32 {
      %r = vector.reduction <maxnumf>, %x HOLE : vector<4xf32> into f32
      return %r : f32
    }"""
    assert verdict(text, "", "fastmath<nnan>").status == "different"
    dropped = verdict(text, "fastmath<nnan>", "")
    assert dropped.basis == "proved" and "undefined" not in str(dropped)


SCALAR = "func.func @f(%x: f32, %y: f32, %z: f32) -> f32 { %k = arith.constant 3.7 : f32\n HOLE\n return %r : f32 }"


def test_a_fast_math_flag_does_not_hide_a_changed_threshold():
    body = """%q = arith.divf %y, %z fastmath<fast> : f32
      %p = arith.cmpf ogt, %x, %k : f32
      %r = arith.select %p, %q, %y : f32"""
    assert verdict(SCALAR, body, body.replace("ogt", "oge")).status == "different"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%a = arith.divf %x, %y fastmath<fast> : f32\n %r = arith.divf %a, %z fastmath<fast> : f32",
         "%a = arith.mulf %y, %z fastmath<fast> : f32\n %r = arith.divf %x, %a fastmath<fast> : f32"),
        # One unit in the last place from the correctly rounded sine, as another math library may give.
        ("%s = math.sin %k : f32\n %r = arith.mulf %s, %x : f32",
         "%s = arith.constant -0.52983624 : f32\n %r = arith.mulf %s, %x : f32"),
    ],
)  # fmt: skip
def test_what_a_compiler_may_round_otherwise_is_no_witness(before, after):
    found = verdict(SCALAR, before, after)
    assert (found.status, found.basis) == ("equal", "tested")


def test_the_sign_of_a_zero_counts_only_where_nothing_adds():
    before, after = "%r = arith.constant 0.0 : f32", "%r = arith.constant -0.0 : f32"
    assert verdict(SCALAR, before, after).basis == "proved"
    text = """func.func @f(%n: i32) -> f32 {
      %zero = arith.constant 0.0 : f32
      %x = arith.sitofp %n : i32 to f32
      %p = arith.mulf %x, %zero : f32
      %s = arith.subf %x, %x : f32
      return HOLE : f32
    }"""
    assert verdict(text, "%p", "%s").status == "equal"
    assert verdict(text.replace("%s = arith.subf %x, %x : f32", ""), "%p", "%zero").status == "different"


@pytest.mark.parametrize(("columns", "sizes"), [(32, ""), (20, ", sizes: [1, 16]")])
def test_a_vectorized_embedding_is_proved(columns, sizes):
    table, rows = f"tensor<50x{columns}xf32>", f"tensor<8x{columns}xf32>"
    module = td.parse_module(f"""func.func @f(%table: {table}, %ids: tensor<8xi64>) -> {rows} {{
      %e = tensor.empty() : {rows}
      %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}} ins(%ids : tensor<8xi64>) outs(%e : {rows}) {{
      ^bb0(%id: i64, %old: f32):
        %row = arith.index_cast %id : i64 to index
        %j = linalg.index 1 : index
        %found = tensor.extract %table[%row, %j] : {table}
        linalg.yield %found : f32
      }} -> {rows}
      return %r : {rows}
    }}""")
    steps = recipe(
        "match: {op: linalg.generic, as: op}", "tile: {target: op, sizes: [1, 16]}", f"vectorize: {{target: op{sizes}}}"
    )
    result = td.apply(td.parse_recipe(steps), module)
    assert "transfer_read %table" in str(result.module) and result.verdict.basis == "proved"


def test_a_select_on_a_flag_may_become_a_branch_around_a_sum():
    text = "func.func @f(%p: i1, %a: vector<8xf32>, %b: vector<8xf32>) -> f32 { HOLE\n return %r : f32 }"
    total = "{} = vector.reduction <add>, {} : vector<8xf32> into f32\n".format
    before = "%v = arith.select %p, %a, %b : vector<8xf32>\n" + total("%r", "%v")
    after = total("%s", "%a") + total("%t", "%b") + "%r = arith.select %p, %s, %t : f32"
    assert verdict(text, before, after).basis == "proved"
    assert verdict(text, before, after.replace("%s, %t", "%t, %s")).status == "different"


def test_a_sum_through_a_call_may_be_reordered():
    text = """func.func private @add(%a: f32, %b: f32) -> f32 { %r = arith.addf %a, %b : f32 return %r : f32 }
    func.func @f(%x: tensor<64xf32>, %start: f32) -> f32 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c64 = arith.constant 64 : index
      %r = scf.for %i = %c0 to %c64 step %c1 iter_args(%sum = %start) -> f32 {
        %j = affine.apply affine_map<(i) -> (HOLE)>(%i)
        %e = tensor.extract %x[%j] : tensor<64xf32>
        %next = func.call @add(%sum, %e) : (f32, f32) -> f32
        scf.yield %next : f32
      }
      return %r : f32
    }"""
    assert verdict(text, "i", "63 - i").basis == "proved"


def test_a_tolerance_does_not_hide_dropped_terms_in_a_narrow_sum():
    text = """func.func @f(%a: tensor<512xf16>, %init: tensor<f16>) -> tensor<f16> {
      %part = tensor.extract_slice %a[0] [HOLE] [1] : tensor<512xf16> to tensor<HOLExf16>
      %r = linalg.reduce { arith.addf } ins(%part : tensor<HOLExf16>) outs(%init : tensor<f16>) dimensions = [0]
      return %r : tensor<f16>
    }"""
    assert verdict(text, "512", "480", tolerance=1e-3).status == "different"


DYNAMIC = """func.func @f(%a: tensor<?x?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %m = tensor.dim %a, %c0 : tensor<?x?xf32>
  %n = tensor.dim %a, %c1 : tensor<?x?xf32>
  HOLE
  return %r : index
}"""


@pytest.mark.parametrize(
    "after",
    [
        """%tall = arith.cmpi sge, %m, %c64 : index
           %wide = arith.cmpi sge, %n, %c64 : index
           %large = arith.andi %tall, %wide : i1
           %r = arith.select %large, %c0, %m : index""",
        """%wide = arith.index_cast %m : index to i32
           %half = arith.sitofp %wide : i32 to f16
           %back = arith.fptosi %half : f16 to i32
           %r = arith.index_cast %back : i32 to index""",
    ],
)
def test_sizes_meet_a_conjunction_and_pass_what_a_narrow_type_counts(after):
    assert verdict(DYNAMIC, "%r = arith.addi %m, %c0 : index", after).status == "different"


def test_a_product_with_a_factor_of_zero_is_proved_to_be_zero():
    text = """func.func @f(%x: vector<4xi32>) -> i32 {
      %zero = arith.constant 0 : i32
      %factors = vector.insert %zero, %x[2] : i32 into vector<4xi32>
      %product = vector.reduction <mul>, %factors : vector<4xi32> into i32
      return HOLE : i32
    }"""
    assert verdict(text, "%product", "%zero").basis == "proved"
    assert verdict(text.replace("constant 0", "constant 2"), "%product", "%zero").status == "different"


def test_poison_that_cancels_in_a_sum_is_still_poison():
    text = """func.func @f(%a: i32, %s: i32, %t: i32) -> i32 {
      %old = arith.shli %a, %t : i32
      %new = arith.shli %a, %s : i32
      %more = arith.addi %old, %new : i32
      %back = arith.subi %more, %new : i32
      return HOLE : i32
    }"""
    assert "got undefined" in str(verdict(text, "%old", "%back"))


DIVIDED = """func.func @f(%a: index, %d: index) -> index {
  %c0 = arith.constant 0 : index
  %q = affine.apply affine_map<()[s0, s1] -> (s0 floordiv s1)>()[%a, %d]
  %fits = arith.cmpi sgt, %d, %c0 : index
  %safe = arith.select %fits, %q, %c0 : index
  HOLE
}"""


def test_an_affine_division_by_zero_is_poison_and_not_the_number_that_it_gives():
    guarded, plain = "return %safe : index", "return %q : index"
    assert "got undefined" in str(verdict(DIVIDED, guarded, plain))
    assert verdict(DIVIDED, plain, guarded).status == "equal"
