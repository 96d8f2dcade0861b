"""What running an op can do besides giving its results. Every op class declares its `effects`."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Traps(Enum):
    """When an op can fail at run time, for example by going out of bounds or dividing by zero."""

    NEVER = auto()
    IF_UNMET = auto()  # only if one of its `requirements` is not met, or an op inside it traps
    MAYBE = auto()


class Effects(NamedTuple):
    """The op's own effects, without those of the ops inside it.

    `reads` and `writes` name operand fields. They count only for the operands there that are memrefs.
    """

    traps: Traps = Traps.MAYBE
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()  # freeing a buffer counts as writing it
    allocates: bool = False  # it may be removed if unused, but two of them are never merged
    is_opaque: bool = False  # it may do anything, such as stop the program


SAFE = Effects(Traps.NEVER)
CHECKED = Effects(Traps.IF_UNMET)
MAY_TRAP = Effects(Traps.MAYBE)
OPAQUE = Effects(is_opaque=True)
