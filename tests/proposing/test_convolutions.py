"""The recipes that are proposed for convolutional networks."""

import re

import numpy as np
import pytest

import transform_dsl as td
from transform_dsl.dialects.linalg import Relayout, Structured
from transform_dsl.native.host import scheduling_for


def network(size, channels, *layers):
    """Each layer is (filters, window, stride), with its padding and a ReLU. No filters make it depthwise."""
    lines, value = ["%zero = arith.constant 0.0 : f32"], "%x"
    image = f"tensor<1x{channels}x{size}x{size}xf32>"
    arguments = [f"%x: {image}"]
    for n, (filters, window, stride) in enumerate(layers):
        if border := window // 2:
            padded = f"tensor<1x{channels}x{size + 2 * border}x{size + 2 * border}xf32>"
            lines.append(f"""%p{n} = tensor.pad {value} low[0, 0, {border}, {border}] high[0, 0, {border}, {border}] {{
              ^bb0(%a: index, %b: index, %c: index, %d: index): tensor.yield %zero : f32 }} : {image} to {padded}""")
            value, image = f"%p{n}", padded
        op = "conv_2d_nchw_fchw" if filters else "depthwise_conv_2d_nchw_chw"
        weights = f"tensor<{f'{filters}x' * bool(filters)}{channels}x{window}x{window}xf32>"
        channels, size = filters or channels, -(-size // stride)
        result = f"tensor<1x{channels}x{size}x{size}xf32>"
        arguments.append(f"%w{n}: {weights}")
        lines.append(f"""%e{n} = tensor.empty() : {result}
          %z{n} = linalg.fill ins(%zero : f32) outs(%e{n} : {result}) -> {result}
          %c{n} = linalg.{op} {{strides = dense<{stride}> : vector<2xi64>}}
            ins({value}, %w{n} : {image}, {weights}) outs(%z{n} : {result}) -> {result}
          %r{n} = linalg.max ins(%c{n}, %z{n} : {result}, {result}) outs(%e{n} : {result}) -> {result}""")
        value, image = f"%r{n}", result
    body = "\n".join(lines)
    return td.parse_module(f"func.func @f({', '.join(arguments)}) -> {image} {{ {body}\nreturn {value} : {image} }}")


def proposed(module, isa="avx2"):
    with scheduling_for(isa):
        recipe = td.propose(module)
        result = td.apply(recipe, module)
    assert "Left out" not in recipe.to_yaml()
    assert result.verdict.basis == "proved"
    assert not result.module.find(Structured) + result.module.find(Relayout)
    return recipe.to_yaml(), result.module


def accumulators(module):
    return set(re.findall(r"vector\.contract .* into vector<(\w+)xf32>", str(module)))


@pytest.mark.parametrize(("isa", "tile"), [("avx2", "6x16"), ("avx512", "12x32"), ("neon", "12x8")])
def test_each_layer_writes_the_padded_image_of_the_next(isa, tile):
    _, module = proposed(network(12, 32, (32, 1, 1), (0, 3, 1), (32, 3, 1)), isa)
    assert "tensor.pad" not in str(module)
    assert accumulators(module) == {tile}


def test_the_last_column_of_a_narrow_image_takes_tiles_of_several_rows():
    text, module = proposed(network(14, 16, (32, 3, 2), (32, 3, 1)))
    assert "sequence: narrow" in text
    assert accumulators(module) == {"6x16", "4x16"}


def test_the_block_is_no_wider_than_the_layers():
    text, _ = proposed(network(14, 16, (16, 3, 1)), "avx512")
    assert "block: {vectors: 1}" in text


def test_layers_of_one_kind_share_their_steps():
    few, many = (td.propose(network(12, 16, *[(16, 3, 1)] * count)) for count in (2, 5))
    assert len(few.steps) == len(many.steps)


def test_the_kernel_fills_the_borders_on_two_threads():
    pytest.importorskip("llvmlite")
    module = network(17, 3, (24, 3, 1), (0, 5, 2), (16, 3, 1))
    random = np.random.default_rng(0)
    shapes = [(1, 3, 17, 17), (24, 3, 3, 3), (24, 5, 5), (16, 24, 3, 3)]
    inputs = [random.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
    kernel = td.compile(td.apply(td.propose(module), module, verify="none").module, threads=2)
    kernel(*(3 * each for each in inputs))  # leaves other numbers in the scratch memory
    np.testing.assert_array_equal(kernel(*inputs), td.run(module, *inputs))


def test_an_image_of_one_column_takes_tiles_of_several_rows():
    text = """func.func @f(%x: tensor<1x16x26x1xf32>, %w: tensor<16x16x3x1xf32>, %y: OUT) -> OUT {
      %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x16x26x1xf32>, tensor<16x16x3x1xf32>) outs(%y : OUT) -> OUT
      return %r : OUT }"""
    assert accumulators(proposed(td.parse_module(text.replace("OUT", "tensor<1x16x24x1xf32>")))[1]) == {"6x16"}


def test_an_upsampling_and_a_concat_stay_in_blocks():
    text = """func.func @f(%x: SMALL, %skip: HALF, %w: tensor<16x32x1x1xf32>, %y: HALF) -> HALF {
      %two = arith.constant 2 : index
      %up = linalg.generic {indexing_maps = [affine_map<(a, b, c, d) -> (a, b, c, d)>], iterator_types = [PARALLEL]} outs(%y : HALF) {
      ^bb0(%old: f32):
        %n = linalg.index 0 : index  %c = linalg.index 1 : index  %i = linalg.index 2 : index  %j = linalg.index 3 : index
        %row = arith.divui %i, %two : index  %col = arith.divui %j, %two : index
        %r = tensor.extract %x[%n, %c, %row, %col] : SMALL
        linalg.yield %r : f32 } -> HALF
      %all = tensor.concat dim(1) %up, %skip : (HALF, HALF) -> tensor<1x32x24x24xf32>
      %r = linalg.conv_2d_nchw_fchw ins(%all, %w : tensor<1x32x24x24xf32>, tensor<16x32x1x1xf32>) outs(%y : HALF) -> HALF
      return %r : HALF }""".replace("PARALLEL", ", ".join(['"parallel"'] * 4))
    module = td.parse_module(text.replace("SMALL", "tensor<1x16x12x12xf32>").replace("HALF", "tensor<1x16x24x24xf32>"))
    assert "vector.gather" not in str(proposed(module)[1])
