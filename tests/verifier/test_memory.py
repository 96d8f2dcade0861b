"""The memory that a proof takes, in multiples of the codes of its largest tensor."""

import tracemalloc

import pytest

import transform_dsl as td

ROWS, COLUMNS = 2048, 1024
MATRIX, ROW, COLUMN = f"tensor<{ROWS}x{COLUMNS}xi32>", f"tensor<{COLUMNS}xi32>", f"tensor<{ROWS}xi32>"


@pytest.mark.parametrize(
    "op",
    [
        f"linalg.matvec ins(%a, %x : {MATRIX}, {ROW}) outs(%y : {COLUMN}) -> {COLUMN}",
        f"linalg.reduce {{ arith.addi }} ins(%a : {MATRIX}) outs(%y : {COLUMN}) dimensions = [1]",
        f"linalg.reduce {{ arith.maxsi }} ins(%a : {MATRIX}) outs(%y : {COLUMN}) dimensions = [1]",
    ],
    ids=["contraction", "sum", "maximum"],
)
def test_a_reduction_is_proved_without_a_copy_of_its_terms(op, tmp_path):
    before = td.parse_module(f"""func.func @f(%a: {MATRIX}, %x: {ROW}, %y: {COLUMN}) -> {COLUMN} {{
      %r = {op}
      return %r : {COLUMN}
    }}""")
    path = tmp_path / "tile.yaml"
    path.write_text(f"version: 1\nsteps:\n- match: {{op: {op.split()[0]}, as: m}}\n- tile: {{target: m, sizes: [32]}}")
    after = td.apply(td.load_recipe(path), before, verify="none").module
    td.verify(before, after)  # so that imports do not count
    tracemalloc.start()
    try:
        assert td.verify(before, after).basis == "proved"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 < peak / (8 * ROWS * COLUMNS) < 1.6
