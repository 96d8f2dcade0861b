"""What ops declare about themselves: roles, effects, loops and shape rules."""

import itertools

import numpy as np
import pytest
from support import only_function

import transform_dsl as td
from transform_dsl.analysis import bounds
from transform_dsl.analysis.speculation import can_speculate
from transform_dsl.dialects.arith import lanewise
from transform_dsl.dialects.interfaces import Counted, Range, carry_fed_by, carry_of
from transform_dsl.errors import Bug
from transform_dsl.execute.faults import Fault
from transform_dsl.ir import INDEX, Block, Const, Op, Role, Value
from transform_dsl.ir.effects import MAY_TRAP, Effects
from transform_dsl.ir.fields import operand, region
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.cleanup.licm import licm

LOOP = """
func.func @f(%t: tensor<?xf32>, %x: f32, %n: index) -> (f32, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x, %u = %t) -> (f32, tensor<?xf32>) {
    %d = tensor.dim %u, %c0 : tensor<?xf32>
    %v = tensor.insert %y into %u[%i] : tensor<?xf32>
    scf.yield %x, %v : f32, tensor<?xf32>
  }
  return %r#0, %r#1 : f32, tensor<?xf32>
}"""


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))


def test_uses_know_their_roles():
    loop = only_function(td.parse_module(LOOP)).body.inner_ops[-1]
    dim, insert = loop.body.inner_ops
    assert [use.role for use in loop.operand_uses()] == [Role.INDEX] * 3 + [Role.INIT] * 2
    assert [(use.user, use.role, use.result) for use in loop.carried[1].each_use()] == [
        (dim, Role.SHAPE, None),
        (insert, Role.DEST, insert.result),
    ]
    assert [(use.position, use.result) for use in loop.operand_uses(Role.INIT)] == list(enumerate(loop.results))


def test_a_carry_is_found_from_each_of_its_places():
    function = only_function(td.parse_module(LOOP))
    loop = function.body.inner_ops[-1]
    carry = loop.carries[1]
    assert (carry.init, carry.yielded) == (function.body.arguments[0], loop.body.inner_ops[1].result)
    assert carry_of(loop.body.arguments[2]) == carry_of(loop.results[1]) == carry
    assert carry_fed_by(carry.init_use) == carry_fed_by(*carry.yielded.each_use()) == carry
    assert carry_of(loop.induction) is carry_fed_by(loop.operand_uses()[0]) is None


def test_licm_and_bounds_handle_a_loop_that_they_do_not_know(registry):
    class Repeat(Counted, name="test.repeat"):
        effects = MAY_TRAP
        body: Block = region()
        inductions = property(lambda self: self.body.arguments)

        def loop_ranges(self, size_of):
            return [Range(Const(2), Const(9), Const(3))]

    function = only_function(td.parse_module(LOOP))
    rw, n = Rewriter().at_start(function.body), function.body.arguments[2]
    loop = rw.add(Repeat(Block([INDEX])))
    (induction,) = loop.inductions
    invariant, varying = (rw.at_end(loop.body).add(lanewise("arith.divsi", x, n)) for x in (n, induction))
    assert (bounds.lower_bound(induction), bounds.upper_bound(induction)) == (2, 8)
    assert licm(loop, rw) == 1
    assert (invariant.parent, varying.parent) == (function.body, loop.body)


def test_an_op_must_declare_its_effects(registry):
    with pytest.raises(Bug, match="does not declare its `effects`"):

        class Silent(Op, name="test.silent"):
            pass

    with pytest.raises(Bug, match="bufer"):

        class Misspelt(Op, name="test.store"):
            effects = Effects(writes=("bufer",))
            buffer: Value = operand()


def test_an_op_that_touches_a_buffer_is_neither_dead_nor_speculated(registry):
    class Store(Op, name="test.store"):
        effects = Effects(writes=("buffer",))
        buffer: Value = operand()

    store = Store(only_function(td.parse_module(LOOP)).body.arguments[0])
    assert not store.is_dead and not can_speculate(store)


T, M = "tensor<?xf32>", "tensor<?x?xf32>"
# The types of the arguments %a, %b, ..., an op on them, and its result type. %x is an f32.
RULED_OPS = [
    ([T, "index", "index"], f"tensor.extract_slice %a[%b] [%c] [2] : {T} to {T}", T),
    ([T, T, "index", "index"], f"tensor.insert_slice %a into %b[%c] [%d] [1] : {T} into {T}", T),
    ([T, "index"], f"tensor.extract %a[%b] : {T}", "f32"),
    ([T, "index"], f"tensor.insert %x into %a[%b] : {T}", T),
    ([T, "index"], f"tensor.dim %a, %b : {T}", "index"),
    (["index"], f"tensor.splat %x[%a] : {T}", T),
    ([T], f"tensor.cast %a : {T} to tensor<2xf32>", "tensor<2xf32>"),
    ([T], f"tensor.collapse_shape %a [] : {T} into tensor<f32>", "tensor<f32>"),
    ([M], f"tensor.collapse_shape %a [[0, 1]] : {M} into {T}", T),
    ([T, "index", "index"], f"tensor.expand_shape %a [[0, 1]] output_shape [%b, %c] : {T} into {M}", M),
    ([M, M], f"tensor.concat dim(0) %a, %b : ({M}, {M}) -> {M}", M),
    ([T, "index"], f"tensor.pad %a low[%b] high[1] {{ ^bb0(%i: index): tensor.yield %x : f32 }} : {T} to {T}", T),
    ([T, T], f"arith.addf %a, %b : {T}", T),
    ([M, T, T], f"linalg.matvec ins(%a, %b : {M}, {T}) outs(%c : {T}) -> {T}", T),
    ([T, T, T], f"linalg.conv_1d ins(%a, %b : {T}, {T}) outs(%c : {T}) -> {T}", T),
    ([T, T], f"linalg.softmax dimension(0) ins(%a : {T}) outs(%b : {T}) -> {T}", T),
    ([T, M, "index"], f"linalg.pack %a inner_dims_pos = [0] inner_tiles = [%c] into %b : {T} -> {M}", M),
    ([M, T, "index"], f"linalg.unpack %a inner_dims_pos = [0] inner_tiles = [%c] into %b : {M} -> {T}", T),
    ([T, "index"], f"vector.transfer_read %a[%b], %x {{in_bounds = [true]}} : {T}, vector<2xf32>", "vector<2xf32>"),
    (["index", "index"], "affine.apply affine_map<()[s0, s1] -> (s0 floordiv s1)>()[%a, %b]", "index"),
]


def _choices(type):
    if type == "index":
        return [-1, 0, 1, 2]
    return [
        np.ones(shape, np.float32)
        for shape in itertools.product(range(4 - type.count("?") + 1), repeat=type.count("?"))
    ]


@pytest.mark.parametrize(("types", "text", "result"), RULED_OPS, ids=[text.split()[0] for _, text, _ in RULED_OPS])
def test_shape_rules_agree_with_the_executor(types, text, result):
    arguments = ", ".join(f"%{name}: {type}" for name, type in zip("abcd", types))
    module = td.parse_module(f"func.func @f({arguments}, %x: f32) -> {result} {{ %r = {text} return %r : {result} }}")
    op = only_function(module).body.first

    def size_of(size, dim=None):
        if isinstance(size, int):
            return Const(size)
        if size.owner is op:
            static = size.type.shape[dim]
            return op.result_size(size, dim, size_of) if static is None else Const(static)
        return Const(given[size.index] if dim is None else given[size.index].shape[dim])

    def is_met(needed):
        try:
            slack = needed.slack.evaluate(())
        except ZeroDivisionError:
            return False
        return slack == 0 if needed.exact else slack >= 0

    runs = 0
    for given in itertools.product(*map(_choices, types)):
        unmet = [needed for needed in op.requirements(size_of) if not is_met(needed)]
        try:
            found = td.run(module, *given, 1.0)
        except Fault:
            assert unmet, given
            continue
        runs += 1
        assert not [needed for needed in unmet if needed.is_necessary and Const(0) not in needed.unless_zero], given
        assert np.shape(found) == tuple(size_of(op.result, dim).value for dim in range(op.result.type.rank))
    assert runs
