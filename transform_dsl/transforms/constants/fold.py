"""Replacing ops whose operands are all constant by constants.

One pass in program order works out the values. Only those that another op still needs become constants, so a chain of
transposes, reshapes and packs copies its data once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from transform_dsl.dialects import tensor
from transform_dsl.dialects.arith import Constant
from transform_dsl.dialects.linalg import Pack, Structured, is_fill
from transform_dsl.dialects.misc import Poison
from transform_dsl.ir import Op, TensorType, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.tensors import emit_cast
from transform_dsl.transforms.constants.arrays import Bits, NotConstant, attribute_of, compact
from transform_dsl.transforms.constants.evaluate import evaluate, needed

_MOST_GROWTH = 8  # Winograd's filters are up to 64/9 times the size of a 3x3 kernel
_PADDING_GROWTH = 1 << 22  # a pack is there to be read in tiles, so its padding is worth more room


def fold_constants(scope: Op, rw: Rewriter, wanted: Callable[[Op], bool] = lambda op: True, growth: int = 0) -> int:
    """Fold the `wanted` ops in the scope, and give their number.

    A broadcast may add `growth` elements to a constant. Any other op may also multiply its size by `_MOST_GROWTH`.
    """
    folder = _Folder(rw, wanted, growth)
    with np.errstate(all="ignore"):
        for op in folder.ops_in(scope):
            folder.visit(op)
    folder.finish()
    return len(folder.folded)


class _Folder:
    def __init__(self, rw: Rewriter, wanted: Callable[[Op], bool], growth: int) -> None:
        self.rw, self.wanted, self.growth = rw, wanted, growth
        self.known: dict[Value, Bits] = {}
        self.folded: dict[Op, None] = {}  # the ops to erase
        self.pending: set[Value] = set()  # their results that are not constants yet
        self.visited_uses: Counter[Value] = Counter()

    def ops_in(self, scope: Op) -> Iterator[Op]:
        for op in (op for block in scope.regions for op in block):
            yield op
            if op.regions and op not in self.folded and not op.has_implicit_body:
                yield from self.ops_in(op)

    def visit(self, op: Op) -> None:
        is_folded = self._evaluate(op)
        for value in [value for inner in op.walk() for value in inner.operands] if is_folded else list(op.operands):
            self.visited_uses[value] += 1
            if not is_folded:
                self._settle(value)
            elif value in self.pending and self.visited_uses[value] == len(value.uses):
                self.pending.remove(value)
                del self.known[value]

    def _is_known(self, value: Value) -> bool:
        if value not in self.known and isinstance(value.owner, Constant | Poison):  # it may be outside the scope
            try:
                (self.known[value],) = evaluate(value.owner, {}, 0)
            except NotConstant:
                return False
        return value in self.known

    def _evaluate(self, op: Op) -> bool:
        """Note the op's results if they are known. Gives whether constants will replace the op."""
        is_filler = isinstance(op, tensor.Empty) or is_fill(op)
        if not op.results or isinstance(op, Constant | Poison) or not (is_filler or self.wanted(op)):
            return False
        if op.regions and not isinstance(op, Structured | tensor.Generate | tensor.Pad):
            return False
        if any(isinstance(result.type, TensorType) and result.type.encoding for result in op.results):
            return False
        if not all(map(self._is_known, sources := needed(op))):
            return False
        growth = max(self.growth, _PADDING_GROWTH) if isinstance(op, Pack) else self.growth
        most = _MOST_GROWTH * sum(compact(self.known[value]).size for value in set(sources)) + growth
        try:
            results = evaluate(op, self.known, most)
        except NotConstant:
            return False
        self.known.update(zip(op.results, results))
        if is_filler or not all(self._is_worth_a_constant(op, bits, sources, most) for bits in results):
            return False
        self.folded[op] = None
        self.pending.update(op.results)
        return True

    def _is_worth_a_constant(self, op: Op, bits: Bits, sources: list[Value], most: int) -> bool:
        """A large broadcast stays an op, and so does what is made of fills alone, since that can be fused."""
        if (distinct := compact(bits).size) > 1:
            return bits.size <= min(most, 2 * distinct + self.growth)
        if isinstance(op, tensor.NewTensor | tensor.FromElements) or not isinstance(op.results[0].type, TensorType):
            return True
        tensors = (value for value in sources if isinstance(value.type, TensorType))
        return any(isinstance(value.owner, Constant) or value in self.pending for value in tensors)

    def _settle(self, value: Value) -> None:
        """If the value's op is folded, give its users a constant."""
        if value not in self.pending:
            return
        self.pending.remove(value)
        op, bits, type = value.owner, self.known.pop(value), value.type
        assert isinstance(op, Op)
        rw = self.rw.before(op)
        constant = rw.add(
            Constant(attribute_of(bits, type if type.is_static else TensorType(bits.shape, type.element)))
        )
        if (result := emit_cast(rw, constant.result, type)) is not constant.result:
            self.known[result] = bits
        rw.replace_uses(value, result)
        rw.follow(op, constant)

    def finish(self) -> None:
        for op in reversed(self.folded):
            if op.parent is not None:
                needs = op.needs()
                self.rw.erase(op)
                self.rw.erase_dead(needs)
