import numpy as np
import pytest
from support import applied, needs_mlir, ops_named, recipe, refusal, run_with_mlir

import transform_dsl as td
from transform_dsl.analysis.contraction import is_contraction, is_convolution
from transform_dsl.dialects.linalg.interpolation import matrices

MATCH = "match: {kind: convolution, as: conv}"


def convolution(name, image, filter, result, attributes="", types=("f32",) * 3, scalars=""):
    a, b, c = (f"tensor<{shape}x{element}>" for shape, element in zip((image, filter, result), types))
    extra, extra_types = (", %x, %y", ", i32, i32") if scalars else ("", "")
    return f"""func.func @f(%a: {a}, %b: {b}, %c: {c}{scalars}) -> {c} {{
      %r = linalg.{name} {{{attributes}}} ins(%a, %b{extra} : {a}, {b}{extra_types}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


def steps(strides, dilations):
    return f"strides = dense<{strides}> : tensor<2xi64>, dilations = dense<{dilations}> : tensor<2xi64>"


def result_of(text, *steps):
    return td.apply(td.parse_recipe(recipe(MATCH, *steps)), td.parse_module(text))


def normal_inputs(text):
    (function,) = ops_named(td.parse_module(text), "func.func")
    rng = np.random.default_rng(0)
    return [rng.standard_normal(each.shape).astype(np.float32) for each in function.signature.inputs]


QUANTIZED = {"types": ("i8", "i8", "i32"), "scalars": ", %x: i32, %y: i32"}
UNFOLDED = [
    (convolution("conv_2d_nhwc_hwcf", "2x9x8x3", "3x2x3x4", "2x3x5x4", steps([2, 1], [2, 3])), "2x15x18"),
    (convolution("conv_2d_nchw_fchw", "2x3x9x8", "4x3x3x2", "2x4x3x5", steps([2, 1], [2, 3])), "2x18x15"),
    (convolution("conv_1d_nwc_wcf", "2x7x3", "3x3x4", "2x5x4"), "2x5x9"),
    (convolution("conv_3d_ncdhw_fcdhw", "1x2x4x4x4", "3x2x2x2x2", "1x3x3x3x3"), "1x16x27"),
    (convolution("conv_2d_ngchw_gfchw", "1x2x3x5x5", "2x4x3x3x3", "1x2x4x3x3"), "1x2x27x9"),
    (convolution("depthwise_conv_2d_nhwc_hwc", "1x5x6x4", "3x3x4", "1x3x4x4"), "1x9x12x4"),
    (convolution("conv_2d", "5x6", "2x3", "4x4"), "6x16"),
]


@pytest.mark.parametrize("flat", ["false", "true"])
@pytest.mark.parametrize(("text", "windows"), UNFOLDED, ids=lambda value: value[-40:] * (len(value) < 20))
def test_im2col_is_a_proved_contraction(text, windows, flat):
    result = result_of(text, f"im2col: {{target: conv, flat: {flat}}}", "expect: {target: conv, kind: contraction}")
    (product,) = filter(is_contraction, result.module.walk())
    assert str(product.inputs[0].type) == f"tensor<{windows}xf32>"
    assert result.verdict.basis == "proved"


def test_im2col_keeps_zero_points():
    text = convolution("conv_2d_nhwc_hwcf_q", "1x4x4x2", "2x2x2x3", "1x3x3x3", **QUANTIZED)
    assert not any(map(is_convolution, applied(recipe(MATCH, "im2col: {target: conv}"), text).walk()))


@pytest.mark.parametrize("flat", ["false", "true"])
def test_im2col_takes_dynamic_sizes(flat):
    text = convolution("conv_2d_nhwc_hwcf", "1x?x4x2", "3x2x2x?", "1x?x3x?", steps([2, 1], 1))
    assert "at each proved" in str(result_of(text, f"im2col: {{target: conv, flat: {flat}}}").verdict)


def test_a_flat_gather_fuses_into_any_tile():
    fuse = "fuse: {target: mm, sizes: {m: 4, k: 5}}"
    module = result_of(UNFOLDED[0][0], "im2col: {target: conv, flat: true, as: mm}", fuse).module
    assert "2x15x18" not in str(module)


@pytest.mark.parametrize(("window", "count"), [(2, 2), (3, 3), (3, 5), (5, 5), (3, 7), (5, 7)])
def test_the_matrices_slide_a_window_exactly(window, count):
    image, filter, output = map(np.array, matrices(window, (0, 1, -1, 2, -2, 0.5, -0.5)[:count]))
    rng = np.random.default_rng(count)
    d, g = (rng.integers(-9, 10, size).astype(object) for size in (count + 1, window))
    assert list(output @ ((filter @ g) * (image @ d))) == list(np.correlate(d, g))


@pytest.mark.parametrize(
    ("text", "tile", "products"),
    [
        (convolution("conv_2d_nhwc_hwcf", "2x11x8x3", "3x3x3x5", "2x9x6x5"), 4, "6x6x2x3x2x5"),
        (convolution("conv_2d_nchw_fchw", "2x3x11x8", "5x3x3x3", "2x5x9x6"), 2, "4x4x2x5x3x5"),
        (convolution("conv_2d_nhwc_fhwc", "1x9x8x3", "5x3x3x3", "1x7x6x5"), 6, "8x8x1x2x1x5"),
        (convolution("conv_2d_nhwc_hwcf", "1x9x8x3", "5x5x3x2", "1x5x4x2"), 4, "8x8x1x2x1x2"),
        (convolution("conv_2d_nhwc_hwcf", "1x5x8x3", "1x3x3x2", "1x3x6x2", steps([2, 1], 1)), 4, "6x1x3x2x2"),
        (convolution("conv_2d_nhwc_hwcf", "1x8x5x3", "3x1x3x2", "1x6x5x2"), 4, "6x1x2x5x2"),
        (convolution("conv_3d_ndhwc_dhwcf", "1x4x4x4x2", "3x3x3x2x2", "1x2x2x2x2"), 2, "4x4x4x1x1x1x1x2"),
        (convolution("conv_2d_ngchw_gfchw", "1x2x3x6x6", "2x4x3x3x3", "1x2x4x4x4"), 4, "6x6x2x1x1x1x4"),
        (convolution("conv_2d_nhwc_hwcf", "1x6x6x8", "3x3x8x2", "1x4x4x2", types=("f16",) * 3), 4, "6x6x1x1x1x2"),
        (convolution("conv_2d_nhwc_hwcf", "1x?x6x2", "3x3x2x2", "1x?x4x2"), 4, "6x6x1x?x1x2"),
    ],
    ids=lambda value: value * (len(value) < 20) if isinstance(value, str) else value,
)
def test_winograd_multiplies_transformed_tiles(text, tile, products):
    result = result_of(text, f"winograd: {{target: conv, tile: {tile}}}")
    (product,) = filter(is_contraction, result.module.walk())
    assert str(product.result.type) == f"tensor<{products}xf32>"
    assert 0 < result.verdict.error < (1e-2 if "f16" in text else 1e-4)


def test_winograd_reads_no_more_of_the_image_than_the_convolution():
    text = convolution("conv_2d_nhwc_hwcf", "1x6x7x2", "3x3x2x2", "1x3x3x2")
    inputs = normal_inputs(text)
    inputs[0][:, 5:] = inputs[0][:, :, 5:] = np.nan
    actual = td.run(result_of(text, "winograd: {target: conv}").module, *inputs)
    np.testing.assert_allclose(actual, td.run(td.parse_module(text), *inputs), atol=1e-4, equal_nan=False)


def test_the_image_transform_shares_its_partial_sums():
    text = convolution("conv_1d_nwc_wcf", "1x6x2", "3x2x2", "1x4x2")
    (product,) = filter(is_contraction, result_of(text, "winograd: {target: conv}").module.walk())
    names = [op.name for op in product.inputs[0].producer.body]
    assert names.count("arith.addf") + names.count("arith.subf") == 12  # and 16 without sharing


def test_winograd_on_blocked_channels_folds_vectorizes_and_compiles():
    weights = np.random.default_rng(1).standard_normal((3, 3, 8, 8)).astype(np.float32)
    text = convolution("conv_2d_nhwc_hwcf", "1x10x10x8", "3x3x8x8", "1x8x8x8").replace("%b: tensor<3x3x8x8xf32>, ", "")
    constant = f'%b = arith.constant dense<"0x{weights.tobytes().hex()}"> : tensor<3x3x8x8xf32>'
    text = text.replace("%r =", f"{constant}\n%r =")
    result = result_of(
        text,
        "pack: {target: conv, sizes: {filters: 4, channels: 4}}",
        "winograd: {target: conv, image: image, output: output}",
        "fold_constants: {}",
        "match: {target: image, index: -1, as: patches}",
        "fuse: {target: patches, sizes: {rows: 1, cols: 1, channels: 1}}",
        "tile: {target: conv, sizes: {window_rows: 1, window_cols: 1}}",
        "tile: {target: output, sizes: {rows: 1}}",
        "vectorize: {}",
    )
    assert "dense<" in (printed := str(result.module)) and "3x3x" not in printed and "linalg.generic" not in printed
    assert [each.verdict.basis for each in result.verdict.functions[0].stretches] == ["proved", "tested", "proved"]
    inputs = normal_inputs(text)
    np.testing.assert_allclose(td.compile(result.module)(*inputs), td.run(td.parse_module(text), *inputs), atol=1e-3)


@pytest.mark.parametrize(
    ("text", "fields", "message"),
    [
        (UNFOLDED[0][0], "tile: 2", "a stride and a dilation of 1"),
        (convolution("conv_2d", "5x6", "2x3", "4x4", types=("i32",) * 3), "tile: 2", "float products"),
        (convolution("conv_2d", "4x4", "1x1", "4x4"), "tile: 2", "no products to save"),
        (convolution("conv_2d", "8x8", "5x5", "4x4"), "tile: 6", "use a tile of at most 4"),
        (convolution("conv_2d", "8x8", "?x3", "4x6"), "tile: 2", "window of linalg.conv_2d is dynamic"),
        (convolution("conv_2d", "6x6", "3x3", "4x4"), "fmr: F_4_3", "need a linalg.conv_2d_nhwc_fhwc"),
        (convolution("conv_2d_nhwc_fhwc", "1x6x6x2", "2x3x3x2", "1x4x4x2"), "fmr: F_2_5", "a window of 5 or 1"),
        (UNFOLDED[0][0], "fmr: F_2_5, tile: 2", "just one of"),
    ],
    ids=lambda value: value * (len(value) < 40),
)
def test_winograd_refuses(text, fields, message):
    assert message in refusal(recipe(MATCH, f"winograd: {{target: conv, {fields}}}"), text)


@pytest.mark.parametrize("step", ["im2col", "winograd"])
def test_a_pooling_is_refused(step):
    text = convolution("pooling_nhwc_sum", "1x6x6x2", "3x3", "1x4x4x2")
    assert "is not a convolution" in refusal(recipe("match: {kind: pooling, as: op}", f"{step}: {{target: op}}"), text)


BY_MLIRS_OPS = [
    ("F_2_3", convolution("conv_2d_nhwc_fhwc", "2x7x6x3", "2x3x3x3", "2x5x4x2")),
    ("F_4_3", convolution("conv_2d_nhwc_fhwc", "2x10x7x3", "2x3x3x3", "2x8x5x2")),
    ("F_2_5", convolution("conv_2d_nhwc_fhwc", "1x7x8x3", "2x5x5x3", "1x3x4x2")),
    ("F_4_3", convolution("conv_2d_nhwc_fhwc", "2x3x9x3", "2x1x3x3", "2x3x7x2")),
]


@pytest.mark.parametrize(("fmr", "text"), BY_MLIRS_OPS, ids=range(len(BY_MLIRS_OPS)))
def test_mlirs_ops_print_decompose_and_compile(fmr, text):
    module = td.parse_module(str(result_of(text, f"winograd: {{target: conv, fmr: {fmr}}}").module))
    names = ", ".join(f"linalg.winograd_{part}_transform" for part in ("filter", "input", "output"))
    decompose = recipe(f"match: {{op: [{names}], count: 3, as: parts}}", "decompose_winograd: {target: parts}")
    result = td.apply(td.parse_recipe(decompose), module)
    assert result.verdict.basis == "proved" and "linalg.winograd" not in str(result.module)
    inputs = normal_inputs(text)
    np.testing.assert_allclose(td.compile(module)(*inputs), td.run(td.parse_module(text), *inputs), atol=1e-3)


@needs_mlir
@pytest.mark.parametrize(("fmr", "text"), BY_MLIRS_OPS[:3], ids=range(3))
def test_each_of_mlirs_ops_computes_what_mlir_does(fmr, text):
    module = result_of(text, f"winograd: {{target: conv, fmr: {fmr}}}").module
    for op in (op for op in module.walk() if op.name.startswith("linalg.winograd")):
        source, dest = op.source.type, op.dest.type
        alone = f"""func.func @f(%a: {source}, %b: {dest}) -> {dest} {{
          %r = {op.name} fmr({fmr}) ins(%a : {source}) outs(%b : {dest}) -> {dest}
          return %r : {dest}
        }}"""
        inputs = normal_inputs(alone)
        (expected,) = run_with_mlir(alone, *inputs)
        np.testing.assert_allclose(td.run(td.parse_module(alone), *inputs), expected, rtol=1e-4, atol=1e-3)
