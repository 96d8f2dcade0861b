"""The checker sees what a faulty transform could leave behind."""

import pytest
from support import ops_named
from support.links import check

from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import BadInput
from transform_dsl.ir import F16
from transform_dsl.rewrite import Rewriter

TEXT = """
func.func @f(%x: f32, %c: i1) -> f32 {
  %a = arith.negf %x : f32
  scf.if %c {
    %b = math.exp %a : f32
  }
  %d = math.log %a : f32
  return %d : f32
}
func.func @g(%y: f32) { return }
"""


def one(module, name):
    return ops_named(module, name)[0]


def use_a_later_value(module):
    Rewriter().set_operand(one(module, "arith.negf"), 0, one(module, "math.log").result)


def use_an_inner_value(module):
    Rewriter().set_operand(one(module, "math.log"), 0, one(module, "math.exp").result)


def use_another_functions_value(module):
    Rewriter().set_operand(one(module, "math.log"), 0, module.lookup("g").body.arguments[0])


def erase_a_used_op(module):
    one(module, "arith.negf").destroy()


def bypass_the_use_list(module):
    one(module, "math.log").operands[0] = module.lookup("f").body.arguments[0]


def leave_an_op_outside(module):
    lanewise("math.sin", one(module, "arith.negf").result)


def erase_a_terminator(module):
    one(module, "scf.yield").destroy()


def change_a_type(module):
    one(module, "math.exp").result.type = F16


def repeat_a_symbol(module):
    Rewriter().update(module.lookup("g"), symbol="f")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (use_a_later_value, "not defined before it"),
        (use_an_inner_value, "not defined before it"),
        (use_another_functions_value, "not defined before it"),
        (erase_a_used_op, "not defined before it"),
        (bypass_the_use_list, "uses wrongly list math.log"),
        (leave_an_op_outside, "in no block"),
        (erase_a_terminator, "does not end with scf.yield"),
        (change_a_type, "needs the types"),
        (repeat_a_symbol, "@f is defined again"),
    ],
)
def test_damage_is_seen(damage, message):
    module = parse_module(TEXT)
    check(module)
    check(one(module, "scf.if"))
    damage(module)
    with pytest.raises(BadInput, match=message):
        check(module)


def test_a_rule_about_an_ops_place_is_checked_even_if_an_equal_op_passed():
    declaration = "func.func private @g(f32)\n"
    with pytest.raises(BadInput, match="directly inside a module"):
        parse_module(f"{declaration}func.func @f() {{\n{declaration}func.return\n}}")
