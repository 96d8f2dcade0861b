"""Sizes, offsets and steps near the ends of their types give the right value or an error, and never a stray access."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from native.agreement import compiled, function

import transform_dsl as td
from transform_dsl.execute import CannotRun, Fault

MAX, MIN = 2**63 - 1, -(2**63)
EDGES = [MIN, MIN + 1, -(2**62), -7, -1, 0, 1, 3, 10, 2**62, MAX - 1, MAX]
DATA = np.arange(1, 6, dtype="f4")


def wrapped(number, bits=64):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize("unsigned", ["", "unsigned"])
@pytest.mark.parametrize(("type", "bits"), [("index", 64), ("i64", 64), ("i8", 8)])
def test_a_loop_runs_the_right_iterations(type, bits, unsigned):
    body = f"""%r0, %r1 = scf.for {unsigned} %i = %a to %b step %s iter_args(%n = %c0, %last = %a) -> (index, {type}) : {type} {{
      %m = arith.addi %n, %c1 : index
      scf.yield %m, %i : index, {type}
    }}"""
    kernel = compiled(function(f"%a: {type}, %b: {type}, %s: {type}", body, "index", type))
    edges = [n >> 64 - bits if abs(n) > 100 else n for n in EDGES]
    for given in itertools.product(edges, repeat=3):
        lower, upper, step = (n % 2**bits if unsigned else n for n in given)
        if step <= 0:
            with pytest.raises(Fault, match=f"has the step {step}, which is not positive"):
                kernel(*given)
        elif (trips := max(-((lower - upper) // step), 0)) > MAX:
            with pytest.raises(CannotRun, match=r"scf.for computes .* overflows"):
                kernel(*given)
        elif trips < 1000:
            assert list(kernel(*given)) == [trips, wrapped(lower + max(trips - 1, 0) * step, bits)], given


@pytest.mark.parametrize("threads", [1, 2])
def test_a_forall_with_huge_bounds(threads):
    body = """%r0 = scf.forall (%i, %j) = (%a, 0) to (%b, %n) step (%s, 1) shared_outs(%o = %t) -> tensor<?xf32> {
      %d = arith.subi %i, %a : index
      %k = arith.divui %d, %s : index
      %one = tensor.from_elements %pad : tensor<1xf32>
      scf.forall.in_parallel { tensor.parallel_insert_slice %one into %o[%k] [1] [1] : tensor<1xf32> into tensor<?xf32> }
    }"""
    arguments = "%t: tensor<?xf32>, %a: index, %b: index, %s: index, %n: index"
    kernel = compiled(function(arguments, body, "tensor<?xf32>"), threads)
    assert kernel(DATA, MIN, MAX, 2**62, 1).tolist() == [-9, -9, -9, -9, 5]
    assert kernel(DATA, 0, 10, MAX, 1).tolist() == [-9, 2, 3, 4, 5]
    assert kernel(DATA, MAX, MIN, 1, 1).tolist() == kernel(DATA, 0, MAX, 1, 0).tolist() == DATA.tolist()
    with pytest.raises((Fault, CannotRun), match=r"out of bounds|overflows"):
        kernel(DATA, 0, 2**62, 1, 4 if threads > 1 else 1)


@pytest.mark.parametrize(
    ("op", "text", "exact"),
    [("apply", "a ceildiv 4", lambda a, b: -(-a // 4)),
     ("apply", "(a + b) floordiv 3", lambda a, b: (a + b) // 3),
     ("apply", "(a - b) mod 7", lambda a, b: (a - b) % 7),
     ("apply", "a ceildiv b", lambda a, b: -(-a // b) if b > 0 else None),
     ("apply", "a mod b", lambda a, b: a % b if b > 0 else None),
     ("min", "a - b, 4", lambda a, b: min(a - b, 4)),
     ("max", "a * 4 + b, -1", lambda a, b: max(a * 4 + b, -1))],
    ids=lambda part: part if isinstance(part, str) else "",
)  # fmt: skip
def test_affine_arithmetic_is_exact(op, text, exact):
    index = f"%r0 = affine.{op} affine_map<(a)[b] -> ({text})>(%a)[%b]"
    value = compiled(function("%a: index, %b: index", index, "index"))
    access = index.replace("%r0", "%i") + " %r0 = tensor.extract %t[%i] : tensor<5xf32>"
    element = compiled(function("%a: index, %b: index, %t: tensor<5xf32>", access, "f32"))
    for a, b in itertools.product(EDGES, repeat=2):
        got, want = value(a, b), exact(a, b)
        if want is not None:
            assert got == wrapped(want), (a, b)
            assert _element_or_none(element, a, b, DATA) == (DATA[want] if 0 <= want < 5 else None), (a, b)


def _element_or_none(kernel, *arguments):
    try:
        return kernel(*arguments)
    except Fault as fault:
        return None if fault.kind == "bounds" else fault


def test_arith_on_indices_wraps_before_it_is_checked():
    body = f"""%n = tensor.dim %t, %c0 : tensor<?xf32>
    %big = arith.constant {2**62} : index
    %i = arith.muli %n, %big : index
    %r0 = tensor.extract %t[%i] : tensor<?xf32>"""
    kernel = compiled(function("%t: tensor<?xf32>", body, "f32"))
    assert [_element_or_none(kernel, DATA[:n]) for n in (1, 2, 3, 4)] == [None, None, None, 1]


def _then_read(body, type, *indices):
    return f"{body} %r0 = tensor.extract %x[{', '.join(indices or ['%c0'])}] : {type}"


VECTOR, MATRIX = "tensor<?xf32>", "tensor<?x?xf32>"
HUGE_SIZES = {
    "pad": (_then_read(f"%x = tensor.pad %t low[%a] high[%b] {{ ^bb0(%i: index): tensor.yield %pad : f32 }} : {VECTOR} to {VECTOR}", VECTOR),
            lambda a, b: a >= 0 <= b and (1 if a == 0 else -9)),
    "splat": (_then_read(f"%x = tensor.splat %pad[%a, %b] : {MATRIX}", MATRIX, "%c0", "%c0"), lambda a, b: a > 0 < b and -9),
    "generate": (_then_read(f"%x = tensor.generate %a, %b {{ ^bb0(%i: index, %j: index): tensor.yield %pad : f32 }} : {MATRIX}", MATRIX, "%c0", "%c0"),
                 lambda a, b: a > 0 < b and -9),
    "concat": (_then_read(f"""%e = tensor.empty(%a) : {VECTOR} %f = tensor.empty(%b) : {VECTOR}
                          %x = tensor.concat dim(0) %t, %e, %f : ({VECTOR}, {VECTOR}, {VECTOR}) -> {VECTOR}""", VECTOR), lambda a, b: a >= 0 <= b and 1),
    "collapse": (_then_read(f"""%e = tensor.empty(%a, %b) : {MATRIX} %f = tensor.collapse_shape %e [[0, 1]] : {MATRIX} into {VECTOR}
                            %x = tensor.insert %pad into %f[%c0] : {VECTOR}""", VECTOR), lambda a, b: a > 0 < b and -9),
    "expand": (_then_read(f"%x = tensor.expand_shape %t [[0, 1]] output_shape [%a, %b] : {VECTOR} into {MATRIX}", MATRIX, "%c0", "%c0"),
               lambda a, b: a > 0 and a * b == 5 and 1),
    "reshape": (_then_read(f"%s = tensor.from_elements %a, %b : tensor<2xindex> %x = tensor.reshape %t(%s) : ({VECTOR}, tensor<2xindex>) -> {MATRIX}", MATRIX, "%c0", "%c0"),
                lambda a, b: a > 0 and a * b == 5 and 1),
    "slice": (_then_read(f"%x = tensor.extract_slice %t[1] [%a] [%b] : {VECTOR} to {VECTOR}", VECTOR), lambda a, b: a > 0 and 0 <= 1 + (a - 1) * b < 5 and 2),
    "pack": (_then_read(f"""%e = tensor.empty(%a, %b) : {MATRIX}
                        %x = linalg.pack %t padding_value(%pad : f32) inner_dims_pos = [0] inner_tiles = [%b] into %e : {VECTOR} -> {MATRIX}""", MATRIX, "%c0", "%c0"),
             lambda a, b: b > 0 and a * b >= 5 and 1),
    "transfer": ("""%m = vector.create_mask %b : vector<4xi1> %v = vector.transfer_read %t[%a], %pad, %m : tensor<?xf32>, vector<4xf32>
                 %r0 = vector.extract %v[0] : f32 from vector<4xf32>""", lambda a, b: -9 if b <= 0 or a >= 5 else a >= 0 and a + 1),
}  # fmt: skip


@pytest.mark.parametrize("name", HUGE_SIZES)
def test_a_size_gives_the_right_value_or_an_error(name):
    """`expected` gives False where the program is invalid. A valid one may be refused only if it is huge."""
    body, expected = HUGE_SIZES[name]
    kernel = compiled(function("%t: tensor<?xf32>, %a: index, %b: index", body, "f32"))
    inverse_of_three = wrapped(5 * pow(3, -1, 2**64))  # times 3, it wraps around to 5
    for a, b in itertools.product([*EDGES, 5, inverse_of_three], repeat=2):
        try:
            got = kernel(DATA, a, b)
        except (Fault, CannotRun):
            assert not expected(a, b) or max(a, b) > 10, (a, b)
        else:
            assert got == expected(a, b) is not False, (a, b)


def test_an_empty_tensor_with_a_huge_dim_takes_no_time():
    body = f"%x = tensor.splat %pad[%a, %b] : {MATRIX} %y = math.exp %x : {MATRIX} %r0 = tensor.dim %y, %c0 : {MATRIX}"
    assert compiled(function("%a: index, %b: index", body, "index"))(MAX, 0) == MAX


def test_an_argument_with_a_huge_dim_is_refused():
    kernel = compiled(function(f"%t: {MATRIX}", f"%r0 = tensor.dim %t, %c1 : {MATRIX}", "index"))
    assert kernel(np.empty((0, 2**48), "f4")) == 2**48
    with pytest.raises(CannotRun, match=f"has the size {2**60}"):
        kernel(np.empty((0, 2**60), "f4"))


def test_a_basis_must_be_positive():
    body = "%r0, %r1 = affine.delinearize_index %a into (%b) : index, index"
    kernel = compiled(function("%a: index, %b: index", body, "index", "index"))
    assert list(kernel(MAX, MAX - 1)) == [1, 1]
    with pytest.raises(Fault, match="has the basis 0"):
        kernel(7, 0)


def test_a_carried_tensor_whose_size_wraps_around():
    body = f"""%n = tensor.dim %t, %c0 : {VECTOR}
    %r0 = scf.for %i = %c0 to %c1 step %c1 iter_args(%x = %t) -> {VECTOR} {{
      %big = arith.constant {2**62} : index
      %product = arith.muli %n, %big : index
      %m = affine.apply affine_map<(p) -> (p floordiv {2**62})>(%product)
      %y = tensor.splat %pad[%m] : {VECTOR}
      scf.yield %y : {VECTOR}
    }}"""
    kernel = compiled(function(f"%t: {VECTOR}", body, VECTOR))
    assert kernel(DATA[:1]).tolist() == kernel(DATA).tolist() == [-9]


CUBE = "tensor<?x?x?xf32>"
MISMATCHES = {
    "pack": ([MATRIX, CUBE], "linalg.pack %a inner_dims_pos = [1] inner_tiles = [%n] into %b : A -> B"),
    "padded pack": ([MATRIX, "tensor<?x2x?xf32>"], "linalg.pack %a padding_value(%pad : f32) inner_dims_pos = [1] inner_tiles = [%n] into %b : A -> B"),
    "spare tiles": ([VECTOR, MATRIX], "linalg.pack %a padding_value(%pad : f32) inner_dims_pos = [0] inner_tiles = [%n] into %b : A -> B"),
    "spare tiles of one": ([VECTOR, "tensor<?x1xf32>"], "linalg.pack %a padding_value(%pad : f32) inner_dims_pos = [0] inner_tiles = [1] into %b : A -> B"),
    "unpack": ([CUBE, MATRIX], "linalg.unpack %a inner_dims_pos = [1] inner_tiles = [%n] into %b : A -> B"),
    "one tile": (["tensor<1x?xf32>", VECTOR], "linalg.unpack %a inner_dims_pos = [0] inner_tiles = [%n] into %b : A -> B"),
    "softmax": ([MATRIX, MATRIX], "linalg.softmax dimension(1) ins(%a : A) outs(%b : B) -> B"),
    "lanewise": ([MATRIX, MATRIX], "arith.addf %a, %b : B"),
    "concat": ([MATRIX, MATRIX], "tensor.concat dim(0) %a, %b : (A, B) -> B"),
    "insertion": ([MATRIX, MATRIX], "tensor.insert_slice %a into %b[0, 1] [%n, %c1] [1, 1] : A into B"),
    "convolution": ([VECTOR, VECTOR], "linalg.conv_1d ins(%a, %b : A, B) outs(%b : B) -> B"),
}  # fmt: skip


@pytest.mark.parametrize("name", MISMATCHES)
def test_shapes_are_refused_just_where_the_executor_refuses_them(name):
    (a, b), line = MISMATCHES[name]
    text = function("%a: A, %b: B, %n: index", f"%r0 = {line}", "B").replace("A", a).replace("B", b)
    module = td.parse_module(text)
    kernel, outcomes = compiled(module), set()
    shapes = (
        itertools.product(*([n] if n else [1, 2] if type.rank > 1 else [1, 2, 3] for n in type.shape))
        for type in kernel.function.signature.inputs[:2]
    )
    for *sizes, n in itertools.product(*shapes, [0, 1, 2]):
        inputs = [*(np.arange(np.prod(shape), dtype="f4").reshape(shape) for shape in sizes), n]
        try:
            want = td.run(module, *inputs)
        except Fault:
            outcomes.add("refused")
            with pytest.raises(Fault):
                kernel(*inputs)
        else:
            outcomes.add("ran")
            np.testing.assert_allclose(kernel(*inputs), want, rtol=1e-6, err_msg=str((sizes, n)))
    assert outcomes == {"ran", "refused"}


def test_large_vectors_and_deep_recursion_do_not_overflow_a_small_stack():
    type = "vector<4096xf64>"
    body = f"%r0 = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %a) -> {type} {{ %y = arith.addf %x, %x : {type} scf.yield %y : {type} }}"
    countdown = """%done = arith.cmpi eq, %n, %c0 : index
    %r0 = scf.if %done -> index { scf.yield %c0 : index } else {
      %less = arith.subi %n, %c1 : index
      %rest = func.call @f(%less) : (index) -> index
      %sum = arith.addi %rest, %n : index
      scf.yield %sum : index
    }"""
    program = """import sys, threading, transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.native.kernel import Kernel
from transform_dsl.native.link.objects import host_target
doubling, total = (Kernel(entry_function(td.parse_module(text)), host_target()._replace(optimize=False), 1) for text in sys.argv[1:])
threading.stack_size(1 << 16 if "x86" in host_target().triple else 1 << 17)
threading.Thread(target=lambda: print(doubling([1.0] * 4096).sum(), total(1000))).start()"""
    texts = function(f"%a: {type}", body, type), function("%n: index", countdown, "index")
    assert (
        subprocess.run([sys.executable, "-c", program, *texts], capture_output=True, text=True).stdout
        == "32768.0 500500\n"
    )
