"""Transform scripts that sit beside a payload."""

import pytest

from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import BadInput
from transform_dsl.syntax import script_ops

PAYLOAD = "func.func @f() {\n  return\n}\n"
SEQUENCE = """transform.named_sequence @main(%root: !op {transform.readonly}) -> (!transform.op<"a.b">)
    attributes {note = "}"} {
  %0 = transform.structured.match ops{["linalg.matmul"]} in %root : (!op) -> !op  // }
  transform.yield
}
"""
GENERIC_SEQUENCE = (
    '"transform.sequence"() <{mode = 1 : i32}> ({\n^bb0(%r: !op):\n  "transform.yield"() : () -> ()\n}) : () -> ()\n'
)
ALIAS = "!op = !transform.any_op\n"
MODULE = "module attributes {transform.with_named_sequence} {\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{PAYLOAD}{MODULE}{SEQUENCE}}}",
        f"{MODULE}{SEQUENCE}{SEQUENCE}}}\n{PAYLOAD}",
        f"{SEQUENCE}{PAYLOAD}{GENERIC_SEQUENCE}",
        f"module {{\n{GENERIC_SEQUENCE}{PAYLOAD}module {{ module {{ {SEQUENCE} }} {SEQUENCE} }} }}",
    ],
)
def test_a_script_is_passed_over(text):
    assert str(parse_module(ALIAS + text)) == str(parse_module(PAYLOAD))


def test_a_module_with_functions_stays():
    module = parse_module(f"{ALIAS}{MODULE}{SEQUENCE}{PAYLOAD}}}")
    assert [op.name for op in module.body] == ["func.func"]
    assert list(module.attrs) == ["transform.with_named_sequence"]


def test_a_script_inside_a_function_is_refused():
    with pytest.raises(BadInput, match="must be directly inside a module"):
        parse_module(f"func.func @f() {{\n{SEQUENCE}func.return\n}}")


def test_script_ops_passes_over_any_payload():
    text = f"{ALIAS}func.func @g(%m: memref<4xf32>) {{ other.op }}\n{MODULE}{SEQUENCE}}}\n{GENERIC_SEQUENCE}"
    found = [(parser.location().line, parser.name(), str(parser.aliases["!op"].text)) for parser in script_ops(text)]
    assert found == [
        (4, "transform.named_sequence", "!transform.any_op"),
        (10, "transform.sequence", "!transform.any_op"),
    ]
