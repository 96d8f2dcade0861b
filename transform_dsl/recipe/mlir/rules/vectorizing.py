"""Which ops MLIR's vectorizer takes. Ours takes more."""

from __future__ import annotations

import re
from collections.abc import Sequence

from transform_dsl.analysis.contraction import is_convolution
from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.linalg import GENERIC, Pack, Relayout, Softmax, Structured
from transform_dsl.ir import Const, Dim, Op
from transform_dsl.recipe.declare import NoEffect, listed
from transform_dsl.recipe.mlir.rules.handles import AppliedOp, requires, rule
from transform_dsl.recipe.upstream import ISOLATED_OPS

ONE_DIM_WINDOWS = re.compile(r"linalg\.(conv_1d\w*|depthwise_conv_1d_nwc_wc|pooling_n(wc|cw)_\w+)")


@requires("structured.vectorize", silenceable=True)
def vectorize(op: AppliedOp, target: Op) -> str | None:
    return _problem(op, target, listed(op.fields.get("sizes")))


@rule("structured.vectorize_children_and_apply_patterns")
def vectorize_children(op: AppliedOp) -> None:
    op.require(lambda _, t: None if t.name in ISOLATED_OPS else f"needs a function, not {t.name}", silenceable=False)
    kinds = Structured | Softmax | Relayout | tensor.Pad | tensor.Generate
    candidates = [inner for scope in op.ops() for inner in scope.walk() if isinstance(inner, kinds)]
    takes_pads = op.kept.get("vectorize_padding", False)
    chosen = [c for c in candidates if (takes_pads and isinstance(c, tensor.Pad)) or not _problem(op, c, ())]
    if not chosen:
        raise NoEffect("MLIR vectorizes none of the ops")
    op.application.apply(target=chosen)
    op.rules.dead_producers.clear()
    for left in [inner for inner in chosen if inner.parent is not None]:
        raise op.refusal(f"vectorizes {left.name}, which the step cannot: see the notes", left)


def _problem(op: AppliedOp, target: Op, sizes: Sequence[int]) -> str | None:
    """Why MLIR does not vectorize the target, if it does not."""
    if not isinstance(target, Structured | Relayout | tensor.Pad):
        return f"cannot be applied to {target.name}"
    shapes = [value.type.shape for value in (*target.operands, *target.results)]
    if not sizes and (isinstance(target, tensor.Pad) or any(None in shape for shape in shapes)):
        return f"needs vector_sizes for this {target.name}"
    if isinstance(target, Pack) and sizes and len(sizes) != target.source.type.rank:
        return f"needs {target.source.type.rank} vector_sizes for this {target.name}"
    if not isinstance(target, Structured):
        return None
    if any(0 in shape for shape in shapes):
        return f"cannot be applied to an empty {target.name}"
    if sizes and (len(sizes) != target.loop_count or any(s < (n or 0) for s, n in zip(sizes, target.loop_shape))):
        return f"needs a vector size for each loop of {target.name}, no less than its extent, and has {list(sizes)}"
    for inner in target.body.inner_ops:
        if isinstance(inner, tensor.Extract) and len(inner.indices) != 1 and not op.kept.get("vectorize_nd_extract"):
            return f"needs vectorize_nd_extract for a tensor.extract with {len(inner.indices)} indices"
        if inner.regions:
            return f"cannot be applied to a body that holds {inner.name}"
    return None if ONE_DIM_WINDOWS.fullmatch(target.name) else _indexing_problem(op, target)


def _indexing_problem(op: AppliedOp, target: Structured) -> str | None:
    for indexing in target.maps:
        indices = [index for index in indexing.results if index != Const(0)]
        if not all(isinstance(index, Dim) for index in indices) or len(set(indices)) < len(indices):
            if target.name == GENERIC and is_convolution(target):
                raise op.refusal("takes only some generic convolutions, and it is not known which", target)
            return f"cannot be applied to {target.name}, which indexes an operand by {indexing}"
    for output, indexing in enumerate(target.output_maps):
        combiner, init = target.body.yielded[output].producer, target.output_arguments[output]
        combines = isinstance(combiner, Arith) and combiner.scalar.kind and init in combiner.operands
        if len(indexing.dims) < target.loop_count and not (target.reduction_dims and combines):
            return f"needs result {output} of {target.name} to be reduced by one associative op"
    return None
