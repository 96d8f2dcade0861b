"""The step that takes a payload on memrefs to tensors, where all other steps work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from transform_dsl.dialects.func import Func
from transform_dsl.errors import Refused, counted
from transform_dsl.recipe.declare import Done, Example, Step, option
from transform_dsl.recipe.declare.kinds import Scope

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter


class ToTensors(Step, name="to_tensors", group="Buffers", effect="may edit"):
    """Rewrite a function on memrefs as one on tensors, behind the same signature.

    It reads each memref argument with `bufferization.to_tensor`, and writes back those that change with
    `bufferization.materialize_in_destination`. Distinct memref arguments are taken not to overlap. Handles to linalg
    ops, transfers and loops stay valid. A function on tensors stays as it is. [Memrefs](memrefs.md) has the rules.
    """

    target: Scope = option("The functions.")

    example = Example("matmul_memrefs", "- to_tensors: {}")

    def apply(self, rw: Rewriter) -> Done:
        from transform_dsl.transforms.buffers.to_tensors import to_tensors

        if not isinstance(self.target, Func):
            raise Refused(
                f"{self.target.name} is not a function", self.target, "leave 'target' out, or match func.func"
            )
        return Done(f"{counted(to_tensors(self.target, rw), 'op')} on memrefs")
