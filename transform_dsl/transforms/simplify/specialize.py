"""Finding the named linalg op that a structured op amounts to. Every row of the table of named ops is tried."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations, repeat

from transform_dsl.analysis.contraction import has_plain_maps
from transform_dsl.dialects.arith import Arith, uniform_constant
from transform_dsl.dialects.linalg import TRANSPOSE, Structured, fill
from transform_dsl.dialects.linalg.formulas import Formula, Parameter, body_of, formula
from transform_dsl.dialects.linalg.named import ARITIES, DEFINITIONS, HAVE_BODIES, Options, loop_nest
from transform_dsl.errors import BadInput, Refused
from transform_dsl.ir import I64, AffineMap, Block, Dense, Dim, Opaque, Scalar, TensorType, Value, inverse_permutation
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.tiling.structured import StructuredTiling

_UNSIGNED: Options = (("cast", Opaque("#linalg.type_fn<cast_unsigned>")),)
_KINDS: list[Options] = [(("kind", Opaque(f"#linalg.elementwise_kind<{kind}>")),) for kind in ARITIES]
_ANY_MAPS = ("linalg.matmul", "linalg.batch_matmul", "linalg.contract", "linalg.elementwise")

# Each name, and whether the op states its own maps. The names that say more come first.
_CANDIDATES = [
    *((name, False) for name in DEFINITIONS if name not in (*HAVE_BODIES, *_ANY_MAPS[2:])),
    *((name, True) for name in _ANY_MAPS),
    ("linalg.reduce", False),
]
_MOST_REORDERED_INPUTS = 3


def specialize(op: Structured, rw: Rewriter) -> Structured:
    """The named op that replaces a generic. A named op stays."""
    if not op.is_generic:
        return op
    if named := try_specialize(op, rw):
        return named
    fix = "`simplify` or `fold_unit_dims` may help; or set 'optional: true'"
    raise Refused(f"no named linalg op has the indexing maps and the body of this {op.name}", op, fix)


def try_specialize(op: Structured, rw: Rewriter, preferred: str | None = None) -> Structured | None:
    """Replace a generic by a named op, if there is one. `preferred` is the name to try first."""
    if not op.is_pure or op.index_ops or not op.outputs or any(m.projected_dims is None for m in op.output_maps):
        return None
    rw = rw.before(op)
    for named, loops in _named_forms(op, preferred) if op.inputs else _fill_form(op, rw):
        named.attrs = op.attrs
        rw.map_loops(op, rw.add(named), loops)
        rw.replace(op, named)
        return named
    return None


def _fill_form(op: Structured, rw: Rewriter) -> Iterator[tuple[Structured, Sequence[int | None]]]:
    value, *others = op.body.yielded
    if others or op.reduction_dims or not op.maps[0].is_permutation:
        return
    if value.block is not op.body:
        yield fill(value, op.outputs[0]), op.maps[0].positions
    elif (number := uniform_constant(value)) is not None:
        yield fill(rw.constant(number, number.type), op.outputs[0]), op.maps[0].positions


def _named_forms(op: Structured, preferred: str | None) -> Iterator[tuple[Structured, Sequence[int | None]]]:
    """Detached ops that equal `op`, each with the loop of `op` that each of its loops is."""
    count = op.input_count
    for name, own_maps in [(preferred, False), *_CANDIDATES] if preferred else _CANDIDATES:
        if not _may_be(op, name, own_maps):
            continue
        is_reordered = count <= _MOST_REORDERED_INPUTS and name not in HAVE_BODIES
        for inputs in permutations(range(count)) if is_reordered else [range(count)]:
            order = [*inputs, *range(count, len(op.operands))]
            loops = _loop_order(op, name, own_maps, order)
            if loops is not None and _may_reorder(op, loops) and (named := _built(op, name, order, loops)):
                yield named, loops


def _may_reorder(op: Structured, loops: Sequence[int]) -> bool:
    try:
        StructuredTiling(op).check_order(loops)
    except Refused:
        return False
    return True


def _may_be(op: Structured, name: str, own_maps: bool) -> bool:
    if name == "linalg.reduce":
        return bool(op.reduction_dims)
    if name == TRANSPOSE and op.loop_count < 2:  # that is a copy, and MLIR cannot read a transpose of rank 0
        return False
    if name == "linalg.batch_matmul" and len({indexing.positions[:1] for indexing in op.maps}) > 1:
        return False
    return DEFINITIONS[name].input_count in (None, op.input_count) and (not own_maps or has_plain_maps(op))


def _loop_order(op: Structured, name: str, own_maps: bool, order: Sequence[int]) -> list[int] | None:
    """For each loop of the named op, the loop of `op` that indexes the same operand dims."""
    maps = [op.maps[position] for position in order]
    if own_maps or not DEFINITIONS[name].einsum:
        leading = maps[0 if name == "linalg.reduce" else -1].projected_dims or ()
        return list(dict.fromkeys([*leading, *range(op.loop_count)]))
    usual = loop_nest(name, (0,), ()).maps
    if [len(indexing.results) for indexing in usual] != [len(indexing.results) for indexing in maps]:
        return None
    pairs = {pair for both in zip(usual, maps) for pair in zip(*(indexing.positions for indexing in both))}
    loops = [old for _, old in sorted((new, old) for new, old in pairs if new is not None and old is not None)]
    return loops if len(loops) == usual[0].dim_count and sorted(loops) == list(range(op.loop_count)) else None


def _built(op: Structured, name: str, order: Sequence[int], loops: Sequence[int]) -> Structured | None:
    """The op under that name, with its operands and loops in those orders, if it is valid and computes the same."""
    if (found := (op.body.clone({}), ()) if name in HAVE_BODIES else _named_body(op, name, order)) is None:
        return None
    body, options = found
    renamed = AffineMap.projection(op.loop_count, inverse_permutation(loops))
    maps = [op.maps[position].after(renamed) for position in order]
    if "strides" in DEFINITIONS[name].options:
        options += _window_steps(name, maps[0])
    inputs = [op.operands[position] for position in order[: op.input_count]]
    named = Structured(name, inputs, op.outputs, maps, [op.iterators[loop] for loop in loops], body, options)
    try:
        named.verify()
    except BadInput:
        named.destroy()
        return None
    return named


def _named_body(op: Structured, name: str, order: Sequence[int]) -> tuple[Block, Options] | None:
    """The body and the options with which the named op computes what the body of `op` does."""
    if len(op.outputs) != 1:
        return None
    arguments = [op.body.arguments[position] for position in order]
    elements, keys = tuple([argument.type.element for argument in arguments]), DEFINITIONS[name].options
    for options in _KINDS if "kind" in keys else [(), _UNSIGNED] if "cast" in keys else [()]:
        try:
            expected = formula(name, elements, options)
        except BadInput:
            continue
        if _computes(arguments, op.body.yielded[0], expected):
            return body_of(expected, elements, op.location), options
    return None


def _computes(arguments: Sequence[Value], value: Value, expected: Formula) -> bool:
    """Whether the value is that formula of the arguments, with the operands of commutative ops in either order."""
    if isinstance(expected, Parameter):
        return value is arguments[expected.position]
    if isinstance(expected, Scalar):
        return uniform_constant(value) == expected
    op = value.owner
    if not isinstance(op, Arith) or (op.name, op.type) != (expected.name, expected.type) or op.rounding:
        return False
    orders = [op.operands, op.operands[::-1]] if op.scalar.kind else [op.operands]
    return any(all(map(_computes, repeat(arguments), inputs, expected.inputs)) for inputs in orders)


def _window_steps(name: str, image: AffineMap) -> Options:
    """The dilations and strides: the factors of the window's and of the output's loops in the image's indices."""
    usual = loop_nest(name, (0,), ())
    steps: dict[str, list[int]] = {"reduction": [], "parallel": []}
    for expected, index in zip(usual.maps[0].results, image.results):
        for loop in expected.dims if len(expected.dims) > 1 else ():
            steps[usual.iterators[loop]].append(max(index.linear().terms.get(Dim(loop), 1), 1))
    return tuple(
        (key, Dense(TensorType((len(factors),), I64), b"".join(n.to_bytes(8, "little") for n in factors)))
        for key, factors in zip(("dilations", "strides"), steps.values())
    )
