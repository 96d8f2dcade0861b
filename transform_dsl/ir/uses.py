"""A use of a value as an operand."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from transform_dsl.errors import Bug
from transform_dsl.ir.fields import OperandField, Role

if TYPE_CHECKING:
    from transform_dsl.ir.core import Op, Value


class Use(NamedTuple):
    """One operand of one op."""

    user: Op
    operand: int  # its index among all the user's operands

    @property
    def value(self) -> Value:
        return self.user.operands[self.operand]

    @property
    def role(self) -> Role:
        return self._place()[0].operand_role

    @property
    def position(self) -> int:
        """Its index within its field: 0 for the first output of a linalg op, or the first init of a loop."""
        return self._place()[1]

    @property
    def result(self) -> Value | None:
        """The result that starts from it, if it is a destination or a loop's init."""
        field, position = self._place()
        is_updated = field.operand_role in (Role.DEST, Role.INIT) and self.user.results
        return self.user.results[position] if is_updated else None

    def _place(self) -> tuple[OperandField, int]:
        user, position = self
        for field, size in zip(user.operand_fields, user.segments):
            if position < size:
                return field, position
            position -= size
        raise Bug(f"{user.name} has no operand {self.operand}")
