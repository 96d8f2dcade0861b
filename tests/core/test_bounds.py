import gc
import itertools
import weakref

from hypothesis import given
from hypothesis import strategies as st

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Extent, Term, expression, extents
from transform_dsl.dialects.affine import Affine
from transform_dsl.dialects.linalg import fill
from transform_dsl.dialects.scf import For
from transform_dsl.ir import F32, INDEX, AffineMap, Binary, Block, Const, Dim, TensorType
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.sizes import emit_value

expressions = st.recursive(
    st.builds(Dim, st.integers(0, 1)) | st.builds(Const, st.integers(-9, 9)),
    lambda inner: (
        st.builds(Binary, st.sampled_from(["+", "+", "min", "max"]), inner, inner)
        | st.builds(Binary, st.just("*"), inner, st.builds(Const, st.integers(-4, 4)))
        | st.builds(Binary, st.sampled_from(["floordiv", "ceildiv", "mod"]), inner, st.builds(Const, st.integers(1, 6)))
    ),
    max_leaves=6,
)
ranges = st.builds(range, st.integers(-5, 5), st.integers(6, 20), st.integers(1, 5))


def loop(rw, lower, upper, step):
    op = rw.add(For(*(emit_value(rw, size) for size in (lower, upper, step)), [], Block([INDEX])))
    return rw.at_end(op.body), Term(op.induction)


@given(expressions, ranges, ranges)
def test_what_is_proved_holds_at_every_point(expr, rows, columns):
    rw, row = loop(Rewriter().at_end(Block()), rows.start, rows.stop, rows.step)
    _, column = loop(rw, columns.start, columns.stop, columns.step)
    size = expr.substitute(lambda leaf: (row, column)[leaf.position])
    values = [expr.evaluate(point) for point in itertools.product(rows, columns)]
    assert values == [expr.simplified().evaluate(point) for point in itertools.product(rows, columns)]
    assert bounds.lower_bound(size) <= min(values)
    assert bounds.upper_bound(size) >= max(values)
    for factor in range(2, 7):
        assert not bounds.is_multiple(size, factor) or all(value % factor == 0 for value in values)


@given(expressions, expressions)
def test_equal_sizes_are_one_object(a, b):
    assert a + b is b + a
    assert a + b - b is a.simplified() is a.simplified().substitute(lambda leaf: leaf)


def test_a_size_does_not_keep_its_ir_alive():
    _, i = loop(Rewriter().at_end(Block()), 0, 9, 4)
    size = weakref.ref(bounds.minimum(4, 9 - i))
    del _, i
    gc.collect()
    assert size() is None


def test_a_min_is_emitted_once_for_all_the_places_that_it_dominates():
    outside = Rewriter().at_end(Block([INDEX]))
    rw, i = loop(outside, 0, 9, 4)
    size = bounds.minimum(4, 9 - i)
    first, _ = loop(rw, 0, 2, 1)
    second, _ = loop(rw, 0, 2, 1)
    assert emit_value(first, size) is not emit_value(second, size)
    value = emit_value(rw, size)
    assert expression(value) is size
    assert emit_value(loop(rw, 0, 2, 1)[0], size * 2).owner.operands == [value]


def test_an_existing_size_is_reused_whether_or_not_it_was_traced_before():
    rw, i = loop(Rewriter().at_end(Block()), 0, 9, 4)
    written = rw.emit(Affine("affine.min", AffineMap(1, (9 - Dim(0), Const(4))), [i.value]))
    assert emit_value(rw, bounds.minimum(4, 9 - i)) is written


def test_tiles_of_a_peeled_loop_are_full_and_those_of_its_remainder_are_short():
    block = Block([TensorType((None,), F32)])
    rw, (n,) = Rewriter().at_end(block), extents(block.arguments[0])
    _, i = loop(rw, 0, n - n % 4, 4)
    assert bounds.minimum(4, n - i) == Const(4)
    _, i = loop(rw, n - n % 4, n, 4)
    assert bounds.upper_bound(bounds.minimum(4, n - i)) == 3


def test_a_chain_that_uses_each_index_twice_stays_small():
    block = Block([INDEX])
    rw, value = Rewriter().at_end(block), block.arguments[0]
    for _ in range(40):
        value = rw.emit(Affine("affine.apply", AffineMap(1, (Dim(0) // 2 + Dim(0) % 3,)), [value]))
    assert expression(value).node_count <= 96


def test_a_size_is_traced_through_any_number_of_ops_and_anew_after_an_edit():
    block = Block([TensorType((None,), F32)] * 2 + [F32])
    (first, second, scalar), rw = block.arguments, Rewriter().at_end(block)
    chain = [rw.add(fill(scalar, first))]
    for _ in range(5000):
        chain.append(rw.add(fill(scalar, chain[-1].result)))
    assert extents(chain[-1].result) == [Extent(first, 0)]
    rw.set_operand(chain[20], 1, second)
    assert extents(chain[-1].result) == [Extent(second, 0)]
    assert extents(chain[19].result) == [Extent(first, 0)]
