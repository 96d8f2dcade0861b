"""Comparing functions on memrefs with each other, and with the tensor functions that they came from."""

from functools import partial

import numpy as np
import pytest
from support import ROOT, mlir_opt, needs_mlir

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.execute import Options
from transform_dsl.execute.domains.fingerprints import Fingerprints
from transform_dsl.verifier.inventory import Inventory, laws_for
from transform_dsl.verifier.proof import coded_inputs

T, M = "tensor<4xf32>", "memref<4xf32>"
SQUARES = f"""func.func @f(%a: {T}) -> {T} {{
  %r = linalg.square ins(%a : {T}) outs(%a : {T}) -> {T}
  return %r : {T}
}}"""


def verdict(before, after, **options):
    return td.verify(td.parse_module(before), td.parse_module(after), **options)


def squares(signature, dest, end="return", start=""):
    return f"func.func @f{signature} {{ {start} linalg.square ins(%a : {M}) outs({dest} : {M}) {end} }}"


NEW = f"%m = memref.alloc() : {M}"
IN_PLACE = squares(f"(%a: {M}) -> {M}", "%a", f"return %a : {M}")
RETURNED = squares(f"(%a: {M}) -> {M}", "%m", f"return %m : {M}", NEW)
OUT_PARAMETER = squares(f"(%a: {M}, %out: {M})", "%out")
RESULT_DROPPED = squares(f"(%a: {M})", "%a")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *[(SQUARES, after) for after in (IN_PLACE, RETURNED, OUT_PARAMETER, RESULT_DROPPED)],
        (RETURNED, OUT_PARAMETER),
        (IN_PLACE, RESULT_DROPPED),
        (RETURNED, SQUARES),
    ],
)
def test_signatures_that_stand_for_each_other(before, after):
    assert verdict(before, after).basis == "proved"
    assert verdict(before, after.replace("linalg.square", "linalg.abs")).status == "different"


def test_an_out_parameter_of_dynamic_size_takes_the_shape_of_the_result():
    before, after = (text.replace("<4x", "<?x") for text in (SQUARES, OUT_PARAMETER))
    assert "at each proved" in str(verdict(before, after))


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (RETURNED, IN_PLACE, "argument 0 differs"),
        (SQUARES.replace(f"%a: {T}", f"%a: {T} {{bufferization.writable = false}}"), IN_PLACE, "argument 0 differs"),
        (SQUARES, squares(f"(%a: {M}, %out: {M})", "%a"), "got undefined"),
        (SQUARES, RETURNED.replace("return", f"memref.dealloc %m : {M} return"), "was freed"),
        (SQUARES, RETURNED.replace("return", f"memref.dealloc %a : {M} return"), "does not own"),
        (RETURNED, RETURNED.replace("return", f"memref.dealloc %a : {M} return"), "argument 0 differs"),
        (SQUARES, squares(f"(%a: {M}, %b: {M}, %c: {M})", "%b"), "its type changed"),
    ],
)
def test_faults_of_bufferization(before, after, cause):
    found = verdict(before, after)
    assert found.status == "different"
    assert cause in str(found)


def with_global(kind, number, body):
    return f"""memref.global {kind} @g : memref<f32> = dense<{number}>
    func.func @f(%x: f32) -> f32 {{ %g = memref.get_global @g : memref<f32> {body} }}"""


LOADED = "%r = memref.load %g[] : memref<f32> return %r : f32"
FOLDED = "%r = arith.constant 2.0 : f32 return %r : f32"


def test_globals():
    assert verdict(with_global("constant", 2.0, LOADED), with_global("constant", 3.0, LOADED)).status == "different"
    assert verdict(with_global("constant", 2.0, LOADED), with_global("constant", 2.0, FOLDED)).basis == "proved"
    assert verdict(with_global("", 2.0, LOADED), with_global("", 3.0, LOADED)).status == "different"
    assert "if @g had been written" in str(verdict(with_global("", 2.0, LOADED), with_global("", 2.0, FOLDED)))
    unwritten = verdict(with_global('"private"', 2.0, LOADED), with_global('"private"', 2.0, FOLDED))
    assert (unwritten.status, unwritten.basis) == ("equal", "tested")
    stored = with_global("", 2.0, "memref.store %x, %g[] : memref<f32>" + FOLDED)
    assert "global @g differs" in str(verdict(stored, with_global("", 2.0, FOLDED)))


def test_a_public_global_must_stay():
    body, without = "memref.store %x, %g[] : memref<f32>" + FOLDED, f"func.func @f(%x: f32) -> f32 {{ {FOLDED} }}"
    assert verdict(with_global("", 2.0, body), without).status == "different"
    assert verdict(with_global('"private"', 2.0, body), without).basis == "proved"


@pytest.mark.parametrize("initial", ["uninitialized", "dense<0.0>"])
def test_a_wrong_index_into_a_global_that_another_function_fills(initial):
    def reading(index):
        return f"""memref.global "private" @g : {M} = {initial}
        func.func @fill(%a: {M}) {{ %g = memref.get_global @g : {M} memref.copy %a, %g : {M} to {M} return }}
        func.func @f() -> f32 {{ %g = memref.get_global @g : {M} %r = affine.load %g[{index}] : {M} return %r : f32 }}"""

    assert verdict(reading(0), reading(1)).status == "different"


def test_the_types_may_not_tell_which_result_is_gone():
    before = f"""func.func @f(%a: {T}, %b: {T}) -> ({T}, {T}) {{
      %r = linalg.abs ins(%a : {T}) outs(%b : {T}) -> {T}
      %s = linalg.square ins(%a : {T}) outs(%b : {T}) -> {T}
      return %r, %s : {T}, {T}
    }}"""
    after = squares(
        f"(%a: {M}, %b: {M}) -> {M}", "%b", f"return %m : {M}", f"{NEW} linalg.abs ins(%a : {M}) outs(%m : {M})"
    )
    assert verdict(before, after).basis == "proved"
    assert verdict(before, after.replace("linalg.square", "linalg.abs")).status == "different"


def test_a_result_of_a_branch_may_be_gone():
    before = f"""func.func @f(%a: {T}, %c: i1) -> {T} {{
      %r = scf.if %c -> {T} {{
        %s = linalg.square ins(%a : {T}) outs(%a : {T}) -> {T}
        scf.yield %s : {T}
      }} else {{ scf.yield %a : {T} }}
      return %r : {T}
    }}"""
    assert verdict(before, squares(f"(%a: {M}, %c: i1)", "%a", "} return", "scf.if %c {")).basis == "proved"


@pytest.mark.parametrize("layout", ["strided<[1, 2]>", "strided<[2, 1], offset: 1>", "affine_map<(i, j) -> (j, i)>"])
def test_another_layout_is_another_type(layout):
    def storing(type):
        return f"func.func @f(%a: {type}, %x: f32) {{ affine.store %x, %a[0, 1] : {type} return }}"

    assert "its type changed" in str(verdict(storing(f"memref<2x2xf32, {layout}>"), storing("memref<2x2xf32>")))


def storing_through(type, cast=None):
    """A store to an argument, after a cast if one is given."""
    cast = cast or type
    return f"""func.func @f(%a: memref<{type}>, %x: f32) {{
      %b = memref.cast %a : memref<{type}> to memref<{cast}>
      affine.store %x, %b[1, 1] : memref<{cast}>
      return
    }}"""


WIDER_AND_NARROWER = [
    ("4x4xf32, strided<[?, ?], offset: ?>", "4x4xf32"),
    ("4x4xf32, strided<[4, 1], offset: ?>", "4x4xf32"),
    ("4x4xf32, strided<[?, ?]>", "4x4xf32, strided<[?, 1]>"),
    ("4x4xf32, strided<[?, 1], offset: ?>", "4x4xf32, strided<[8, 1], offset: 2>"),
    ("4x?xf32, strided<[?, 1]>", "4x?xf32"),
]


@pytest.mark.parametrize(("wide", "narrow"), WIDER_AND_NARROWER)
def test_an_argument_must_take_every_layout_that_it_took(wide, narrow):
    narrowed, cast = (verdict(storing_through(wide), storing_through(type, narrow)) for type in (narrow, wide))
    assert (narrowed.status, cast.status) == ("different", "different")
    assert "its type changed" in str(narrowed)


@pytest.mark.parametrize(("wide", "narrow"), WIDER_AND_NARROWER)
def test_an_argument_that_takes_more_layouts_is_given_those_of_the_original(wide, narrow):
    for after in (storing_through(wide), storing_through(wide, narrow)):
        found = verdict(storing_through(narrow), after)
        assert found.status == "equal"
        assert found.basis == "proved" or "?" in narrow


def test_dynamic_strides_are_not_taken_to_be_contiguous():
    loose = "memref<4xf32, strided<[?], offset: ?>>"

    def through(stride):
        return f"""func.func @f(%a: {loose}) -> {loose} {{
          %base, %offset, %size, %stride = memref.extract_strided_metadata %a : {loose} -> memref<f32>, index, index, index
          %one = arith.constant 1 : index
          %v = memref.reinterpret_cast %base to offset: [%offset], sizes: [4], strides: [{stride}] : memref<f32> to {loose}
          return %v : {loose}
        }}"""

    same = f"func.func @f(%a: {loose}) -> {loose} {{ return %a : {loose} }}"
    right, wrong = verdict(same, through("%stride")), verdict(same, through("%one"))
    assert (right.status, right.basis, wrong.status) == ("equal", "tested", "different")
    assert "gaps between their elements" in str(wrong)


def summed(order, word="addf"):
    return f"""func.func @f(%a: memref<100xf32>, %s: memref<f32>) {{
      affine.for %i = 0 to 100 {{
        %x = affine.load %a[{order}] : memref<100xf32>
        %old = affine.load %s[] : memref<f32>
        %new = arith.{word} %x, %old : f32
        affine.store %new, %s[] : memref<f32>
      }}
      return
    }}"""


def test_a_sum_through_memory_may_be_reordered():
    found = verdict(summed("%i"), summed("99 - %i"))
    assert found.basis == "proved"
    assert "do not overlap" in str(found)
    assert verdict(summed("%i", "subf"), summed("99 - %i", "subf")).status == "different"


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("scf.for %i = %c0 to %c4 step %c1 { %p = arith.divsi %i, %c2 : index %q = arith.remsi %i, %c2 : index", "}"),
        (
            "%p = arith.constant 0 : index scf.for %i = %c0 to %c2 step %c1 iter_args(%q = %c0) -> index {",
            "%next = arith.addi %q, %c1 : index scf.yield %next : index }",
        ),
        ("affine.for %once = 0 to 1 { affine.for %p = 0 to 2 { affine.for %q = 0 to 2 {", "} } }"),
    ],
    ids=["coalesced", "counter", "one trip"],
)
def test_a_loop_that_updates_each_element_once_gives_no_licence_to_reorder(start, end):
    def adding(first, second, third):
        return f"""func.func @f(%a: memref<2x2xf32>, %x: f32, %y: f32) {{
          {" ".join(f"%c{n} = arith.constant {n} : index" for n in range(5))}
          {start}
          %old = memref.load %a[%p, %q] : memref<2x2xf32>
          %sum = arith.addf {first}, {second} : f32
          %new = arith.addf %sum, {third} : f32
          memref.store %new, %a[%p, %q] : memref<2x2xf32>
          {end} return
        }}"""

    assert verdict(adding("%old", "%x", "%y"), adding("%x", "%y", "%old")).status == "different"


def test_a_store_that_data_guards():
    def clamped(predicate, loop):
        return f"""func.func @f(%a: {M}, %limit: f32) {{
          {loop} {{
            %x = affine.load %a[%i] : {M}
            %over = arith.cmpf {predicate}, %x, %limit : f32
            scf.if %over {{ affine.store %limit, %a[%i] : {M} }}
          }}
          return
        }}"""

    before, loop = clamped("ogt", "affine.for %i = 0 to 4"), "affine.parallel (%i) = (0) to (4)"
    assert verdict(before, clamped("ogt", loop)).basis == "proved"
    assert verdict(before, clamped("ugt", loop)).status == "different"


BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
LOWERINGS = [
    ["--convert-linalg-to-affine-loops", "--affine-loop-tile=tile-size=5"],
    ["--convert-linalg-to-parallel-loops"],
    [
        "--buffer-results-to-out-params=modify-public-functions",
        "--buffer-deallocation-pipeline",
        "--convert-linalg-to-loops",
    ],
]


@needs_mlir
@pytest.mark.parametrize("lowering", LOWERINGS)
@pytest.mark.parametrize("name", ["matmul_odd", "conv", "softmax"])
def test_what_mlir_lowers_is_proved(name, lowering):
    text = (ROOT / f"recipes/payloads/{name}.mlir").read_text()
    lowered = mlir_opt(text, BUFFERIZE, *lowering)
    assert verdict(text, lowered).basis == "proved"
    assert verdict(text, lowered.replace("arith.addf", "arith.subf")).status == "different"


def test_a_sum_of_constants_may_be_folded_in_any_order():
    def folded(number):
        return f"func.func @f() -> tensor<f32> {{ %r = arith.constant dense<{number}> : tensor<f32> return %r : tensor<f32> }}"

    before = """func.func @f() -> tensor<f32> {
      %terms = arith.constant dense<[16777216.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]> : tensor<9xf32>
      %zero = arith.constant dense<0.0> : tensor<f32>
      %r = linalg.reduce { arith.addf } ins(%terms : tensor<9xf32>) outs(%zero : tensor<f32>) dimensions = [0]
      return %r : tensor<f32>
    }"""
    assert verdict(before, folded("16777216.0")).basis == "proved"
    assert verdict(before, folded("16777218.0")).status == "equal"
    assert verdict(before, folded("16780000.0")).status == "different"


def test_a_loop_is_batched_at_a_known_index_though_it_was_not_at_an_unknown_one():
    text = """func.func @f(%a: memref<100xf32>, %b: memref<1xf32>, %at: index) {
      affine.for %i = 0 to 100 {
        %x = affine.load %a[%i] : memref<100xf32>
        memref.store %x, %b[%at] : memref<1xf32>
      }
      return
    }"""
    function = Inventory(entry_function(td.parse_module(text), "f"))
    program, domain = function.program(), Fingerprints(laws_for(function, function, function), "0")
    *memrefs, unknown = coded_inputs(function, {}, domain)
    counts = []
    for index in (unknown, np.asarray(0)):
        blocks = []
        program.fingerprint([*memrefs, index], Options(domain=domain, progress=partial(blocks.append, None)))
        counts.append(len(blocks))
    assert counts[0] > 100 > 10 * counts[1]
