"""A kernel is a plain C function, which runs with no Python."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.native import abi
from transform_dsl.native.codegen.entry import generate
from transform_dsl.native.link.objects import host_target, object_code
from transform_dsl.native.runtime.library import runtime_object

MATRIX = "tensor<?x?xf32>"
MATMUL = f"""func.func @f(%a: {MATRIX}, %b: {MATRIX}, %c: {MATRIX}) -> {MATRIX} {{
  %r = linalg.matmul ins(%a, %b : {MATRIX}, {MATRIX}) outs(%c : {MATRIX}) -> {MATRIX}
  return %r : {MATRIX}
}}"""


def output_of(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(not (shutil.which("cc") and shutil.which("nm")), reason="needs cc and nm")
def test_a_c_program_runs_a_threaded_matmul_of_dynamic_size(tmp_path):
    module = td.apply(td.load_recipe("matmul"), td.parse_module(MATMUL), verify="none").module
    generated = generate(entry_function(module), host_target(), 3, "matmul")
    (tmp_path / "kernel.o").write_bytes(object_code(generated.text, host_target()))
    (tmp_path / "runtime.o").write_bytes(runtime_object(host_target()))
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{Path(abi.__file__).parent}", f"-DSLOT_COUNT={generated.slot_count}"]
    output_of("cc", *flags, Path(__file__).with_name("matmul.c"), "kernel.o", "runtime.o", "-lpthread", cwd=tmp_path)

    large, mismatched, small, summary = output_of("./a.out", cwd=tmp_path).splitlines()
    assert (large, small, summary) == ("301x203 0", "1x5 0", "threaded, released")
    word, status, recorded = mismatched.split()
    assert (word, status) == ("failed", recorded)
    assert generated.checks[int(status) - 1].kind in ("shape", "bounds", "assertion")
    needed = {name.lstrip("_") for name in output_of("nm", "-u", "kernel.o", cwd=tmp_path).split()} - {"U"}
    assert needed <= {"memcpy", "memmove", "memset"}
    assert "Py" not in output_of("nm", "-u", "runtime.o", cwd=tmp_path)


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
    assert output_of(sys.executable, "-c", program, text, cwd=None) == here.text
