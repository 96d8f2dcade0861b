"""Holds native code to the executor."""

import numpy as np

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.execute import dtype_of, run_function
from transform_dsl.native.kernel import Kernel
from transform_dsl.native.link.objects import host_target


def narrower_targets():
    """This processor, and on x86-64 the older ones whose code it can run."""
    host = host_target()
    older = [("haswell", "+avx,+avx2,+fma,+f16c", "avx512f"), ("x86-64", "", "sse4.1")]
    return [host, *(host._replace(cpu=cpu, features=features) for cpu, features, newer in older if host.has(newer))]


def function(arguments, body, *types):
    """The body's results are %r0, %r1 and so on."""
    returned = ", ".join(f"%r{i}" for i in range(len(types)))
    return f"""func.func @f({arguments}) -> ({", ".join(types)}) {{
      {" ".join(f"%c{n} = arith.constant {n} : index" for n in range(4))}
      %pad = arith.constant -9.0 : f32
      {body}
      return {returned} : {", ".join(types)}
    }}"""


def compiled(module, threads=1, target=None):
    module = td.parse_module(module) if isinstance(module, str) else module
    return Kernel(entry_function(module), target or host_target(), threads)


def small_integers(func, dynamic_size=5):
    """Inputs on which the order of a sum does not matter."""
    rng, types = np.random.default_rng(0), func.signature.inputs
    shapes = ([dynamic_size if size is None else size for size in type.shape] for type in types)
    return [np.asarray(rng.integers(-4, 5, shape)).astype(dtype_of(type.element)) for shape, type in zip(shapes, types)]


def assert_agrees(module, *inputs, threads=1, target=None, rtol=0):
    """The kernel gives every element that the executor defines, and leaves its inputs alone."""
    kernel = compiled(module, threads, target)
    inputs = [np.asarray(array) for array in inputs] or small_integers(kernel.function)
    before = [array.tobytes() for array in inputs]
    results = kernel(*inputs)
    assert [array.tobytes() for array in inputs] == before
    results = results if isinstance(results, tuple) else [results]
    for got, (want, undefined) in zip(results, run_function(kernel.function, inputs), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        defined = np.ones(want.shape, bool) if undefined is None else ~undefined
        if want.dtype.kind in "ib":
            np.testing.assert_array_equal(got[defined], want[defined])
        else:
            np.testing.assert_allclose(got[defined].astype("f8"), want[defined].astype("f8"), rtol, rtol / 16)
    return kernel
