"""What a running step can ask of the interpreter."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from transform_dsl.dialects.builtin import Module
from transform_dsl.errors import BadInput, Refused
from transform_dsl.ir import I64, Attribute, Op, Scalar, Value
from transform_dsl.recipe import limits
from transform_dsl.recipe.report import StepRecord
from transform_dsl.syntax import attribute_text

if TYPE_CHECKING:
    from transform_dsl.rewrite import Rewriter


class TrackedOp:
    """An op that some handle holds. Once the op has been replaced or copied, this stands for its successors."""

    __slots__ = ("erased_by", "op", "successors")

    def __init__(self, op: Op) -> None:
        self.op = op
        self.successors: tuple[TrackedOp, ...] = ()
        self.erased_by: StepRecord | None = None


Entry: TypeAlias = "Op | Value | Attribute | int"  # what a handle can hold; an int stands for an i64


class Datum(TrackedOp):
    """An SSA value or an attribute that some handle holds. Its `op` defines the value, or is the module."""

    __slots__ = ("entry",)

    def __init__(self, entry: Value | Attribute, op: Op) -> None:
        super().__init__(op)
        self.entry = entry


def as_attribute(entry: Any) -> Any:
    """The entry as a handle holds it."""
    return Scalar.of(entry, I64) if type(entry) is int else entry


def entries_text(entries: Sequence[Entry]) -> str:
    """As in "linalg.matmul", "a tensor<4xf32>" or "4, 8"."""

    def text(entry: Entry) -> str:
        if isinstance(entry, Op | Value):
            return entry.name if isinstance(entry, Op) else f"a value of type {entry.type}"
        return attribute_text(as_attribute(entry)).removesuffix(" : i64")

    return ", ".join([*map(text, entries[:16]), *["..."] * (len(entries) > 16)])


class Binding(NamedTuple):
    """What a handle's name stands for."""

    tracked: Sequence[TrackedOp]
    maker: StepRecord
    made_at: int  # how many steps had started by then


def check_handle_size(size: int) -> None:
    if size > limits.HANDLE_OPS:
        raise BadInput(f"a handle may hold at most {limits.HANDLE_OPS:,} ops", fix="merge with 'unique: true'")


class StepContext(Protocol):
    module: Module
    rw: Rewriter

    @property
    def handles(self) -> MutableMapping[str, Binding]:
        """The handles in scope, by name."""

    @property
    def record(self) -> StepRecord:
        """The running step's entry in the report."""

    def binding(self, tracked: Sequence[TrackedOp]) -> Binding:
        """A handle that the running step makes."""

    def track(self, op: Op) -> TrackedOp:
        """Start to follow the op through later edits."""

    def current_ops(self, tracked: TrackedOp) -> list[Op]:
        """The ops that it stands for now; none if it was erased."""

    def held(self, handle: str, may_be_empty: bool = True) -> list[TrackedOp]:
        """The handle's ops, SSA values or attributes. Raises `NoEffect` if it has none, and may not be empty."""

    def require_ops(self, handle: str) -> list[TrackedOp]:
        """The handle's ops. Raises `NoEffect` if it has none."""

    def name_dims(self, op: Op, positions: Mapping[str, int]) -> None: ...

    def name_roles(self, op: Op, kinds: Sequence[str]) -> None:
        """Name the op's loops by their roles, as the first of these kinds that it is. Names that it has stay."""

    def run_steps(self, steps: Sequence[Any], where: str, handles: Mapping[str, Binding]) -> Mapping[str, Binding]:
        """Run nested steps in a scope of their own, which starts with `handles`. Gives that scope's own handles.

        `where` goes in the notes of their errors, before the location of the running step.
        """

    def try_steps(self, steps: Sequence[Any], handles: Mapping[str, Binding]) -> Mapping[str, Binding] | None:
        """As `run_steps`, for steps that only test. It gives None if one fails, and reports only their notes."""

    def run_included(self, params: Mapping[str, Any], inputs: Mapping[str, Binding]) -> Mapping[str, Binding]:
        """Run what the running `include` step names, and give its handles."""

    def atomic(self) -> AbstractContextManager[None]:
        """If the body fails, the IR and the ops of handles go back to what they were."""

    def can_recover(self, refusal: Refused) -> bool:
        """Whether `optional` and `alternatives` may go on after the refusal."""
