"""CPU time of the fusion and clean-up steps on ever longer programs. It should grow in step with their length.

Usage: python benchmarks/fusion_chain.py [LAYERS]...
"""

import sys
import time
import timeit
from collections.abc import Callable

import transform_dsl as td
from transform_dsl.recipe import run_recipe

FLAT, SQUARE = "tensor<64xf32>", "tensor<8x8xf32>"


def _function(layers: list[str]) -> str:
    """Every layer shares one constant and one empty tensor, as torch-mlir's output does."""
    return f"""func.func @f(%v0: {SQUARE}) -> {SQUARE} {{
      %half = arith.constant 0.5 : f32
      %empty = tensor.empty() : {SQUARE}
      {"".join(layers)}
      return %v{len(layers)} : {SQUARE}
    }}"""


def _scale_and_add(layer: int, source: str) -> str:
    return f"""
      %bias{layer} = arith.constant dense<{[float(layer + column) for column in range(8)]}> : tensor<8xf32>
      %v{layer + 1} = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps =
          [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>]}}
          ins({source}, %bias{layer} : {SQUARE}, tensor<8xf32>) outs(%empty : {SQUARE}) {{
        ^bb0(%x: f32, %bias: f32, %out: f32):
          %scaled = arith.mulf %x, %half : f32
          %sum = arith.addf %scaled, %bias : f32
          linalg.yield %sum : f32
      }} -> {SQUARE}"""


def chain(count: int) -> str:
    """Elementwise ops, each with an operand of its own."""
    return _function([_scale_and_add(layer, f"%v{layer}") for layer in range(count)])


def reshaped_chain(count: int) -> str:
    """The chain, with one reshape at its end that has to pass every layer."""
    cube = "tensor<2x4x8xf32>"
    reshapes = f"""
      %cube = tensor.expand_shape %v{count} [[0, 1], [2]] output_shape [2, 4, 8] : {SQUARE} into {cube}
      %negated = arith.negf %cube : {cube}
      %v{count + 1} = tensor.collapse_shape %negated [[0, 1], [2]] : {cube} into {SQUARE}"""
    return _function([*(_scale_and_add(layer, f"%v{layer}") for layer in range(count)), reshapes])


def untidy_chain(count: int) -> str:
    """Each layer sits in a loop of one trip, with constants, casts and reshapes that cancel."""
    return _function([
        f"""
      %zero{layer} = arith.constant 0 : index
      %one{layer} = arith.constant 1 : index
      %loop{layer} = scf.for %i = %zero{layer} to %one{layer} step %one{layer} iter_args(%t = %v{layer}) -> {SQUARE} {{
        %flat = tensor.collapse_shape %t [[0, 1]] : {SQUARE} into {FLAT}
        %square = tensor.expand_shape %flat [[0, 1]] output_shape [8, 8] : {FLAT} into {SQUARE}
        {_scale_and_add(layer, "%square")}
        scf.yield %v{layer + 1} : {SQUARE}
      }}
      %hidden{layer} = tensor.cast %loop{layer} : {SQUARE} to tensor<?x8xf32>
      %v{layer + 1} = tensor.cast %hidden{layer} : tensor<?x8xf32> to {SQUARE}"""
        for layer in range(count)
    ])  # fmt: skip


CASES: dict[str, Callable[[int], str]] = {
    "fuse_elementwise": chain,
    "fuse_reshapes": reshaped_chain,
    "canonicalize": untidy_chain,
    "cse": untidy_chain,
    "dce": untidy_chain,
    "licm": untidy_chain,
}


def seconds(step: str, text: str) -> float:
    recipe, module = td.parse_recipe(f"version: 1\nsteps: [{step}: {{}}]"), td.parse_module(text)
    # timeit turns the cycle collector off; the command line all but does.
    return timeit.timeit(lambda: run_recipe(recipe, module), timer=time.process_time, number=1)


def main() -> None:
    counts = [int(argument) for argument in sys.argv[1:]] or [100, 1000]
    print(f"{'layers':18}" + "".join(f"{count:>10}" for count in counts))
    for step, program in CASES.items():
        seconds(step, program(2))  # imports the step's modules
        print(f"{step:18}" + "".join(f"{seconds(step, program(count)):9.3f}s" for count in counts), flush=True)


if __name__ == "__main__":
    main()
