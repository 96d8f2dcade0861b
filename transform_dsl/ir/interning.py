"""Immutable objects of which equal ones are the same object, so that comparing and hashing them is cheap."""

from __future__ import annotations

from collections.abc import Hashable
from threading import RLock
from typing import Any, Self
from weakref import WeakValueDictionary

_LASTING: dict[Hashable, Any] = {}  # types, maps and numbers, which are few and small; MLIR keeps them too
_WHILE_USED: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()  # whatever may hold on to IR
_lock = RLock()


class Interned:
    """A subclass lists its fields in `__match_args__`, and its `__new__` calls `lasting` or `while_used`."""

    __slots__ = ("__weakref__",)
    __match_args__: tuple[str, ...] = ()

    @classmethod
    def lasting(cls, *fields: Hashable) -> Self:
        key = cls, *fields
        found: Self = _LASTING.get(key) or _LASTING.setdefault(key, cls._make(fields))
        return found

    @classmethod
    def while_used(cls, key: Hashable, *fields: object) -> Self:
        """The key must not keep the fields alive."""
        with _lock:
            found: Self | None = _WHILE_USED.get(key)
            if found is None:
                found = _WHILE_USED[key] = cls._make(fields)
        return found

    @classmethod
    def _make(cls, fields: tuple[object, ...]) -> Self:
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
