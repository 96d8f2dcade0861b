"""The code of a kernel depends only on the function and the target."""

import subprocess
import sys

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.native import abi
from transform_dsl.native.codegen.entry import generate


def test_the_code_is_the_same_in_every_process_and_needs_neither_llvmlite_nor_the_executor():
    text = """func.func @f(%x: tensor<2xi32>) -> tensor<2xi32> {
      %weights = arith.constant dense<[1, 2]> : tensor<2xi32>
      %r = arith.muli %x, %weights : tensor<2xi32>
      return %r : tensor<2xi32>
    }"""
    program = """import sys
from transform_dsl import parse_module
from transform_dsl.dialects.func import entry_function
from transform_dsl.native.abi import Target
from transform_dsl.native.codegen.entry import generate
print(generate(entry_function(parse_module(sys.argv[1])), Target("aarch64", "generic", ""), 2, "f").text, end="")
assert not {"llvmlite", "transform_dsl.execute"} & set(sys.modules)"""
    here = generate(entry_function(td.parse_module(text)), abi.Target("aarch64", "generic", ""), 2, "f")
    assert len(here.constants) == 1
    assert subprocess.check_output([sys.executable, "-c", program, text], text=True) == here.text
