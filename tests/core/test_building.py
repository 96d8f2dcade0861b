import numpy as np
import pytest
from support import mlir_opt, needs_mlir, ops_named

import transform_dsl as td

rng = np.random.default_rng(0)


def arrays(*shapes):
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(
    ("subscripts", "shapes", "op"),
    [
        ("mk,kn->mn", [(3, 4), (4, 5)], "linalg.matmul"),
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)], "linalg.batch_matmul"),
        ("ij,j->i", [(3, 4), (4,)], "linalg.matvec"),
        ("mk,nk->mn", [(3, 4), (5, 4)], "linalg.generic"),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)], "linalg.generic"),
        ("ii->", [(3, 3)], "linalg.generic"),
    ],
)
def test_einsum_is_numpys(subscripts, shapes, op):
    module = td.build(lambda *xs: td.einsum(subscripts, *xs), *shapes)
    inputs = arrays(*shapes)
    assert len(ops_named(module, op)) == 1
    np.testing.assert_allclose(td.run(module, *inputs), np.einsum(subscripts, *inputs), atol=1e-5)


def test_elementwise_broadcasts_and_takes_ufuncs():
    def formula(x, y, z):
        return np.maximum(1 - np.exp(-x) * y, 0.25) / (2 + abs(z))

    module = td.build(lambda *xs: td.elementwise(formula, *xs), (None, 4), (4,), (None, 1))
    inputs = arrays((3, 4), (4,), (3, 1))
    np.testing.assert_allclose(td.run(module, *inputs), formula(*inputs), rtol=1e-5)


def test_conv2d_strides_and_pads():
    module = td.build(lambda x, w: td.conv2d(x, w, stride=2, padding=1), (1, 6, 7, 2), (3, 3, 2, 4))
    x, w = arrays((1, 6, 7, 2), (3, 3, 2, 4))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    np.testing.assert_allclose(td.run(module, x, w), np.einsum("nhwcij,ijcf->nhwf", windows[:, ::2, ::2], w), atol=1e-5)


@needs_mlir
def test_mlir_reads_what_is_built():
    def layer(x, w, b):
        return td.elementwise(lambda y, c: np.maximum(y + c, 0), td.conv2d(x, w, dilation=2), b)

    assert "linalg.conv_2d_nhwc_hwcf" in mlir_opt(td.build(layer, (None, 9, None, 2), (3, 3, 2, 4), (4,), dtype="i32"))


@pytest.mark.parametrize(
    ("function", "dtype", "cause"),
    [
        (lambda a, b: td.einsum("mk,kn->mn", a, b), "f32", "linalg.matmul"),
        (lambda a, b: td.einsum("mk,kn", a, b), "f32", "cannot read the subscripts"),
        (lambda a, b: td.elementwise(lambda x: x if x > 0 else 0, a), "f32", "cannot branch"),
        (lambda a, b: td.elementwise(lambda x: x * 0.5, a), "i32", "0.5 is not an i32"),
        (lambda a, b: td.elementwise(np.exp, a), "i8", "cannot use exp on i8"),
        (lambda a, b: td.elementwise(np.add.reduce, a), "f32", "cannot use add.reduce"),
        (lambda a, b: a @ 2, "f32", "a traced tensor"),
        (lambda a, b: td.elementwise(lambda x: x / 2, a), "i32", "cannot use divide on i32"),
        (lambda a, b: None, "f32", "a traced tensor"),
        (lambda a, b: a, "float32", "not a dtype"),
    ],
)
def test_mistakes_are_named(function, dtype, cause):
    with pytest.raises(td.BadInput, match=cause):
        td.build(function, (3, 4), (5, 6), dtype=dtype)
