"""Immutable objects of which equal ones are the same object, so that comparing and hashing them is cheap."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Self

_LASTING: dict[Any, Any] = {}  # types, maps and numbers, which are few and small; MLIR keeps them too


class Interned:
    """A subclass lists its fields in `__match_args__`. Its `__new__` finds the object in a table, or makes it."""

    __slots__ = ()
    __match_args__: tuple[str, ...] = ()

    @classmethod
    def lasting(cls, *fields: Hashable) -> Self:
        """The object from a table that lasts as long as the process, so the fields must hold no IR."""
        key = cls, fields
        found: Self = _LASTING.get(key) or _LASTING.setdefault(key, cls.make(*fields))
        return found

    @classmethod
    def make(cls, *fields: object) -> Self:
        made = object.__new__(cls)
        for name, value in zip(cls.__match_args__, fields):
            setattr(made, name, value)
        made._derive()
        return made

    def _derive(self) -> None:
        """Set the attributes that follow from the fields."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.__reduce__()[1]))})"
