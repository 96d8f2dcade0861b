import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native import workloads
from native.agreement import assert_agrees, compiled

import transform_dsl as td
from transform_dsl.execute import CannotRun, Fault
from transform_dsl.native.abi import Field
from transform_dsl.native.runtime import results, workspace

ADD = """func.func @f(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %r = arith.addf %a, %b : tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}"""
SQUARES_BELOW_100 = """func.func @f(%a: tensor<?xi32>) -> tensor<?xi32> {
  %c0 = arith.constant 0 : index
  %limit = arith.constant 100 : i32
  %squares = arith.muli %a, %a : tensor<?xi32>
  %n = tensor.dim %a, %c0 : tensor<?xi32>
  %r = scf.forall (%i) in (%n) shared_outs(%out = %a) -> (tensor<?xi32>) {
    %x = tensor.extract %squares[%i] : tensor<?xi32>
    %small = arith.cmpi slt, %x, %limit : i32
    cf.assert %small, "too large: {0} \\22 %n"
    %one = tensor.from_elements %x : tensor<1xi32>
    scf.forall.in_parallel { tensor.parallel_insert_slice %one into %out[%i] [1] [1] : tensor<1xi32> into tensor<?xi32> }
  }
  return %r : tensor<?xi32>
}"""
A = np.arange(6, dtype="f4").reshape(2, 3)


@pytest.fixture(scope="module")
def add():
    return compiled(ADD)


@pytest.fixture(scope="module")
def squares():
    return compiled(SQUARES_BELOW_100, threads=3)


@pytest.mark.parametrize(
    "given",
    [A.tolist(), np.asfortranarray(A), np.repeat(A, 2, 1)[:, ::2], pickle.loads(pickle.dumps(A)), np.ma.array(A)],
)
def test_arguments_in_any_layout(add, given):
    assert add(A, given).tolist() == (2 * A).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([A], "takes 2 arguments"), ([A, A, A], "takes 2"), ([A, A.astype("f8")], "holds float64"), ([A, A.T], r"shape \(3, 2\)"),
     ([A, A.astype(">f4")], "holds >f4"), ([A, None], "holds object")],
)  # fmt: skip
def test_bad_arguments(add, arguments, message):
    with pytest.raises(td.BadInput, match=message):
        add(*arguments)


def test_out(add, squares):
    out = np.empty_like(A)
    assert add(A, A, out=out) is out
    assert out.tolist() == (2 * A).tolist()
    out = np.empty(2, "i4")
    assert squares([2, 3], out=out) is out
    assert out.tolist() == [4, 9]
    with pytest.raises(td.BadInput, match=r"has shape \(2,\), not \(3,\)"):
        squares([1, 2, 3], out=out)


@pytest.mark.parametrize(
    ("out", "message"),
    [(A, "shares memory"), (np.empty((3, 2), "f4"), "has shape"), (np.empty((2, 3)), "not an array of float32"),
     (np.empty((3, 2), "f4").T, "C-contiguous"), (np.frombuffer(bytes(24), "f4").reshape(2, 3), "writable"), ((), "has 0")],
)  # fmt: skip
def test_bad_out(add, out, message):
    with pytest.raises(td.BadInput, match=message):
        add(A, A, out=out)


class Foreign:
    """An array of another library, which offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_arrays_are_read_and_filled_in_place(add, squares):
    memory = np.zeros_like(A)
    out = Foreign(memory)
    assert add(Foreign(A), Foreign(np.asfortranarray(A)), out=out) is out
    assert memory.tolist() == (2 * A).tolist()
    assert squares(Foreign(np.array([2, 3], "i4"))).tolist() == [4, 9]
    with pytest.raises(td.BadInput, match="shares memory"):
        add(Foreign(memory), A, out=out)
    with pytest.raises(td.BadInput, match="holds float64"):
        add(A, Foreign(A.astype("f8")))
    memory.flags.writeable = False
    with pytest.raises(td.BadInput, match="writable"):
        add(A, A, out=out)


def test_unsigned_arrays_serve_for_integers_of_their_width():
    kernel, out = compiled(ADD.replace("f32", "i8").replace("addf", "maxui")), np.empty((2, 3), "u1")
    assert kernel(np.full((2, 3), 200, "u1"), A.astype("u1"), out=out).tolist() == [[200] * 3] * 2
    with pytest.raises(td.BadInput, match="holds uint16"):
        kernel(A.astype("u2"), A.astype("u1"))


def test_a_failed_assert_is_an_error_and_the_kernel_goes_on_working(squares):
    with pytest.raises(Fault, match=r'<string>:9:5: cf.assert .*too large: \{0\} " %n'):
        squares([1] * 500 + [10])
    assert squares([-3, 9]).tolist() == [9, 81]
    assert "too large" not in squares.llvm_ir


def test_scratch_memory_is_kept_between_calls_and_freed_with_the_kernel():
    kernel = compiled(SQUARES_BELOW_100)
    runtime = kernel._idle[0].runtime
    limit = runtime[Field.MEMORY_LEFT]
    for _ in range(3):
        with pytest.raises(Fault):
            kernel(np.full(1000, 10, "i4"))
    result = weakref.ref(kernel(np.ones(1000, "i4")))
    assert result() is None
    assert 4000 <= limit - runtime[Field.MEMORY_LEFT] < 8000
    gc.collect()  # the errors above refer to it
    del kernel
    assert runtime[Field.MEMORY_LEFT] == limit


def test_kernels_in_reference_cycles_are_collected():
    kernels = [compiled(ADD) for _ in range(3)]
    kernels.append(kernels)
    first = weakref.ref(kernels[0])
    del kernels
    gc.collect()
    assert first() is None


def test_calls_from_several_threads():
    workload = workloads.softmax(40, 700)
    kernel = td.compile(
        td.apply(td.load_recipe("softmax"), td.parse_module(workload.text), verify="none").module, threads=2
    )
    inputs = np.random.default_rng(0).standard_normal((64, 40, 700), "f4")
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(kernel, inputs)), list(map(workload.reference, inputs)), rtol=1e-5)


def test_the_first_kernels_of_a_process_can_be_compiled_on_several_threads():
    program = """import gc, sys, threading, transform_dsl as td
from concurrent.futures import ThreadPoolExecutor
from transform_dsl.native.link import services
loaded, together = services._loaded, threading.Barrier(4, timeout=60)
services._loaded = lambda *args: (together.wait(), loaded(*args))[1]  # all four load it
module = td.parse_module(sys.argv[1])
with ThreadPoolExecutor(4) as pool:
    kernels = list(pool.map(td.compile, [module] * 4))
gc.collect()
print([kernel([2, 3]).tolist() for kernel in kernels])"""
    printed = subprocess.run([sys.executable, "-c", program, SQUARES_BELOW_100], capture_output=True, text=True)
    assert printed.stdout == f"{[[4, 9]] * 4}\n", printed.stderr


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_can_call_a_threaded_kernel(squares):
    squares(np.ones(99, "i4"))
    if (child := os.fork()) == 0:
        totals = {int(squares(np.full(9, 2, "i4")).sum()) for _ in range(300)}
        has_pool = not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) == 3
        os._exit(totals.pop() if has_pool and len(totals) == 1 else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 36


def test_scalars_vectors_and_several_results():
    kernel = compiled("""func.func @f(%i: index, %v: vector<2xi1>) -> (vector<2xi1>, index, vector<2xi1>) {
      return %v, %i, %v : vector<2xi1>, index, vector<2xi1>
    }""")
    assert [result.tolist() for result in kernel(7, [True, False])] == [[True, False], 7, [True, False]]
    assert compiled("func.func @f() { return }")() == ()


def test_recursion():
    kernel = assert_agrees(
        """func.func @f(%n: i32, %t: tensor<?xi32>) -> (tensor<?xi32>, i32) {
          %one = arith.constant 1 : i32
          %done = arith.cmpi eq, %n, %one : i32
          %r:2 = scf.if %done -> (tensor<?xi32>, i32) { scf.yield %t, %one : tensor<?xi32>, i32 } else {
            %m = arith.subi %n, %one : i32
            %s:2 = func.call @f(%m, %t) : (i32, tensor<?xi32>) -> (tensor<?xi32>, i32)
            %longer = tensor.concat dim(0) %s#0, %t : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
            %product = arith.muli %n, %s#1 : i32
            scf.yield %longer, %product : tensor<?xi32>, i32
          }
          return %r#0, %r#1 : tensor<?xi32>, i32
        }""",
        np.int32(5),
        np.array([1, 2], "i4"),
    )
    with pytest.raises(CannotRun, match="nests calls more than 1000 deep"):
        kernel(0, [1])


def test_a_check_that_fails_in_a_callee_is_reported_and_frees_its_memory():
    kernel = compiled(
        """func.func @f(%t: tensor<?xi32>, %depth: index) -> tensor<?xi32> {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %n = tensor.dim %t, %c0 : tensor<?xi32>
          %done = arith.cmpi eq, %depth, %c0 : index
          %r = scf.if %done -> tensor<?xi32> { scf.yield %t : tensor<?xi32> } else {
            %less = arith.subi %depth, %c1 : index
            %m = arith.subi %n, %c1 : index
            %tail = tensor.extract_slice %t[1] [%m] [1] : tensor<?xi32> to tensor<?xi32>
            %u = scf.forall (%i) in (%m) shared_outs(%out = %tail) -> tensor<?xi32> {
              %rest = func.call @f(%tail, %less) : (tensor<?xi32>, index) -> tensor<?xi32>
              %one = tensor.extract_slice %rest[0] [1] [1] : tensor<?xi32> to tensor<1xi32>
              scf.forall.in_parallel { tensor.parallel_insert_slice %one into %out[%i] [1] [1] : tensor<1xi32> into tensor<?xi32> }
            }
            scf.yield %u : tensor<?xi32>
          }
          return %r : tensor<?xi32>
        }""",
        threads=2,
    )
    data, runtime = np.arange(5, dtype="i4"), kernel._idle[0].runtime
    limit = runtime[Field.MEMORY_LEFT]
    for _ in range(50):
        assert kernel(data, 3).tolist() == [3] * 4
        with pytest.raises(
            Fault, match=r"12:\d+: tensor.extract_slice reaches out of bounds in dim 0, which has size 0"
        ):
            kernel(data, 5)
    assert limit - runtime[Field.MEMORY_LEFT] < 1000


def test_users_names_and_weights_stay_out_of_the_llvm_ir():
    weights = np.arange(50_000, dtype="f4")
    kernel = compiled(f"""func.func @"free) {{"(%malloc: tensor<50000xf32>) -> tensor<50000xf32> {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<50000xf32>
      %r = arith.addf %malloc, %w : tensor<50000xf32>
      return %r : tensor<50000xf32>
    }}""")
    assert (kernel(weights) == 2 * weights).all()
    assert len(kernel.llvm_ir) < 10_000
    assert "malloc" not in kernel.llvm_ir


@pytest.mark.parametrize(
    ("text", "threads", "message"),
    [(ADD, 0, "cannot run on 0 threads"),
     (ADD.replace("tensor<2x3", "vector<999x999"), 1, "998,001 lanes"),
     (f"func.func @f(%unused: vector<{2**40}xf32>) {{ return }}", 1, "lanes"),
     ("func.func private @g() func.func @f() { call @g() : () -> () return }", 1, "@g has no body"),
     ("func.func @f() -> tensor<2xf32> { %w = arith.constant dense_resource<gone> : tensor<2xf32> return %w : tensor<2xf32> }", 1, "no data")],
)  # fmt: skip
def test_what_cannot_be_compiled(text, threads, message):
    with pytest.raises(td.BadInput, match=message):
        td.compile(td.parse_module(text), threads=threads)


def test_a_missing_llvmlite_says_what_to_install():
    program = f"import sys, transform_dsl as td; sys.modules['llvmlite'] = None; td.compile(td.parse_module({ADD!r}))"
    assert (
        "pip install '.[native]'"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )


def test_temporaries_are_limited_in_sum(monkeypatch):
    monkeypatch.setattr(workspace, "memory_limit", lambda: 6 << 20)
    kernel = compiled("""func.func @f(%n: index, %x: f32) -> f32 {
      %c0 = arith.constant 0 : index
      %a = tensor.splat %x[%n] : tensor<?xf32>
      %b = math.sqrt %a : tensor<?xf32>
      %c = arith.addf %a, %b : tensor<?xf32>
      %r = tensor.extract %c[%c0] : tensor<?xf32>
      return %r : f32
    }""")
    with pytest.raises(CannotRun, match="4,194,304 bytes does not fit"):
        kernel(1 << 20, 4)
    assert kernel(1 << 17, 4) == 6


@pytest.mark.parametrize("size", ["?", 1 << 20])
def test_results_are_limited_in_sum(monkeypatch, size):
    monkeypatch.setattr(results, "memory_limit", lambda: 6 << 20)
    type, data = f"tensor<{size}xf32>", np.ones(1 << 20, "f4")
    assert compiled(f"func.func @f(%t: {type}) -> {type} {{ return %t : {type} }}")(data).all()
    with pytest.raises(CannotRun, match="does not fit in memory"):
        compiled(f"func.func @f(%t: {type}) -> ({type}, {type}) {{ return %t, %t : {type}, {type} }}")(data)


def test_a_huge_static_result_is_an_error():
    type = f"tensor<{2**62}x4xf32>"
    with pytest.raises(CannotRun, match="does not fit in memory"):
        compiled(f"func.func @f() -> {type} {{ %r = tensor.empty() : {type} return %r : {type} }}")()
