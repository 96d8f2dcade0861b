"""Schedules stay batched and small, and races are seen."""

import tracemalloc
from itertools import count

import numpy as np
import pytest
from support import only_function

import transform_dsl as td
from transform_dsl.execute import Fault, Options, run_function

A, B, C = "tensor<100x150xf32>", "tensor<150x90xf32>", "tensor<100x90xf32>"
MATMUL = f"""func.func @f(%a: {A}, %b: {B}, %c: {C}) -> {C} {{
  %r = linalg.matmul ins(%a, %b : {A}, {B}) outs(%c : {C}) -> {C}
  return %r : {C}
}}"""


def counted(module, inputs, **options):
    """The results, and how many times a block was run."""
    blocks = count()
    results = run_function(only_function(module), inputs, Options(progress=blocks.__next__, **options))
    return [result.values for result in results], next(blocks)


@pytest.mark.parametrize(
    "steps",
    [
        "tile: {target: mm, sizes: [4, 6, 1]}",
        "tile: {target: mm, sizes: [3, 4, 4], order: [2, 0, 1]}",
        "tile: {target: mm, sizes: [3, 4], loop: forall}; tile: {target: mm, sizes: [0, 0, 1]}",
        "tile: {target: mm, sizes: [3, 4, 4]}; vectorize: {}",
        "tile: {target: mm, sizes: [3, 4, 1]}; pad: {target: mm, copy_back: copy}; vectorize: {}",
        "tile: {target: mm, sizes: [2, 6, 1], loops: [i, j, k]}; unroll: {target: k, factor: 3}",
        "tile: {target: mm, sizes: [2, 6, 2]}; vectorize: {}; match: {op: vector.contract, as: v}; unroll_vector: {target: v, shape: [1, 3, 1]}",
        "pack: {target: mm, sizes: [4, 4, 2]}; match: {op: linalg.unpack, as: out}; fuse: {target: out, sizes: [3, 3]}",
        "to_loops: {target: mm}",
    ],
)
def test_schedules_of_thousands_of_iterations_run_few_blocks(steps):
    lines = ["match: {op: linalg.matmul, as: mm}", *steps.split("; ")]
    recipe = td.parse_recipe("version: 1\nsteps:\n" + "".join(f"  - {line}\n" for line in lines))
    module = td.apply(recipe, td.parse_module(MATMUL), verify="none").module
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(100, 150), (150, 90), (100, 90)])
    (result,), blocks = counted(module, [a, b, c])
    np.testing.assert_array_equal(result, a @ b + c)
    assert blocks < 60


def peak_memory(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_iteration_space_runs_in_chunks():
    t = "tensor<128x128xf64>"
    module = td.parse_module(f"""func.func @f(%a: {t}, %c: {t}) -> {t} {{
      %r = linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"], indexing_maps = [
          affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>]}}
          ins(%a, %a : {t}, {t}) outs(%c : {t}) {{
      ^bb0(%x: f64, %y: f64, %acc: f64):
        %path = arith.addf %x, %y : f64
        %best = arith.minimumf %acc, %path : f64
        linalg.yield %best : f64
      }} -> {t}
      return %r : {t}
    }}""")
    a, c = np.random.default_rng(0).random((2, 128, 128))
    ((result,), _), peak = peak_memory(lambda: counted(module, [a, c], memory_budget=4 << 20))
    np.testing.assert_array_equal(result, np.minimum(c, (a[:, :, None] + a).min(1)))
    assert peak < 4 << 20


def test_a_recurrence_updates_one_buffer_in_place():
    t = "tensor<1000000xi32>"
    module = td.parse_module(f"""func.func @f(%x: {t}) -> {t} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = arith.constant 50 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> {t} {{
        %next = arith.addi %i, %c1 : index
        %a = tensor.extract %t[%i] : {t}
        %b = tensor.extract %t[%next] : {t}
        %sum = arith.addi %a, %b : i32
        %u = tensor.insert %sum into %t[%next] : {t}
        scf.yield %u : {t}
      }}
      return %r : {t}
    }}""")
    x = np.ones(1_000_000, np.int32)
    ((result,), _), peak = peak_memory(lambda: counted(module, [x]))
    assert result[:52].tolist() == [*range(1, 52), 1]
    assert peak < 1.5 * x.nbytes and (x == 1).all()


@pytest.mark.parametrize("order", ["shuffled", "ascending"])
def test_argmax(order):
    x, values, places = "tensor<3x2000xf32>", "tensor<3xf32>", "tensor<3xindex>"
    module = td.parse_module(f"""func.func @f(%x: {x}, %m: {values}, %p: {places}) -> {places} {{
      %r:2 = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
          affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]}}
          ins(%x : {x}) outs(%m, %p : {values}, {places}) {{
      ^bb0(%e: f32, %best: f32, %place: index):
        %j = linalg.index 1 : index
        %is_better = arith.cmpf ogt, %e, %best : f32
        %new_best = arith.maximumf %e, %best : f32
        %new_place = arith.select %is_better, %j, %place : index
        linalg.yield %new_best, %new_place : f32, index
      }} -> ({values}, {places})
      return %r#1 : {places}
    }}""")
    x = np.random.default_rng(0).integers(0, 500, (3, 2000)).astype(np.float32)
    x = np.sort(x) if order == "ascending" else x
    (result,), blocks = counted(module, [x, np.full(3, -1, np.float32), np.zeros(3, np.int64)])
    np.testing.assert_array_equal(result, x.argmax(1))
    assert blocks < 30


def test_reading_ahead_of_a_write_is_no_fault(run):
    text = """func.func @f(%x: tensor<4xi32>) -> tensor<4xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %twelve = arith.constant 12 : i32
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> tensor<4xi32> {
        %next = arith.addi %i, %c1 : index
        %a = tensor.extract %t[%i] : tensor<4xi32>
        %q = arith.divsi %twelve, %a : i32
        %u = tensor.insert %q into %t[%next] : tensor<4xi32>
        scf.yield %u : tensor<4xi32>
      }
      return %r : tensor<4xi32>
    }"""
    assert run(text, [3, 0, 0, 0]) == [3, 4, 3, 4]


def forall(read, written):
    return f"""func.func @f(%x: tensor<8xi32>) -> tensor<8xi32> {{
      %r = scf.forall (%i, %j) in (2, 2) shared_outs(%t = %x) -> tensor<8xi32> {{
        %from = affine.apply affine_map<(i, j) -> ({read})>(%i, %j)
        %to = affine.apply affine_map<(i, j) -> ({written})>(%i, %j)
        %s = tensor.extract_slice %t[%from] [1] [1] : tensor<8xi32> to tensor<1xi32>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %s into %t[%to] [1] [1] : tensor<1xi32> into tensor<8xi32>
        }}
      }}
      return %r : tensor<8xi32>
    }}"""


@pytest.mark.parametrize("batching", [True, False])
@pytest.mark.parametrize(
    ("read", "written", "message"),
    [
        (
            "7",
            "i",
            r"iteration \[0, 1\] writes elements of result 0 that iteration \[0, 0\] writes|\[0, 0\] writes .* \[0, 1\] writes",
        ),
        ("7", "i + j", "writes elements"),
        ("2 * i + j + 1", "2 * i + j", r"iteration \[0, 0\] reads elements of result 0 that iteration \[0, 1\] writes"),
        ("0", "2 * i + j", "reads elements"),
    ],
)
def test_a_racing_forall_is_a_fault(run, read, written, message, batching):
    with pytest.raises(Fault, match=message) as caught:
        run(forall(read, written), list(range(8)), batching=batching)
    assert (caught.value.kind, caught.value.op.name) == ("race", "scf.forall")


@pytest.mark.parametrize("batching", [True, False])
def test_a_private_copy_of_the_shared_tensor_is_no_race(run, batching):
    text = """func.func @f(%x: tensor<3xi32>, %y: tensor<1xi32>) -> tensor<3xi32> {
      %r = scf.forall (%i) in (2) shared_outs(%t = %x) -> tensor<3xi32> {
        %copy = scf.forall (%j) in (1) shared_outs(%u = %t) -> tensor<3xi32> {
          scf.forall.in_parallel { tensor.parallel_insert_slice %y into %u[2] [1] [1] : tensor<1xi32> into tensor<3xi32> }
        }
        %s = tensor.extract_slice %copy[2] [1] [1] : tensor<3xi32> to tensor<1xi32>
        scf.forall.in_parallel { tensor.parallel_insert_slice %s into %t[%i] [1] [1] : tensor<1xi32> into tensor<3xi32> }
      }
      return %r : tensor<3xi32>
    }"""
    assert run(text, [1, 2, 3], [9], batching=batching) == [9, 9, 3]


@pytest.mark.parametrize("batching", [True, False])
def test_interleaved_windows_and_shared_reads_are_no_race(run, batching):
    assert run(forall("7", "i + 2 * j"), list(range(8)), batching=batching) == [7, 7, 7, 7, 4, 5, 6, 7]
