"""The NumPy executor. It judges the transforms, so it shares no arithmetic with them.

`rules/` has the meaning of each op, `batching/` turns loops into array axes, and `domains/` says what an element is.
"""

from transform_dsl.execute.clock import Clock
from transform_dsl.execute.domains.numbers import Domain
from transform_dsl.execute.dtypes import checked_arguments, dtype_of
from transform_dsl.execute.faults import CannotRun, Fault
from transform_dsl.execute.machine import Options
from transform_dsl.execute.program import Program, Tracked, run_function

__all__ = [
    "CannotRun",
    "Clock",
    "Domain",
    "Fault",
    "Options",
    "Program",
    "Tracked",
    "checked_arguments",
    "dtype_of",
    "run_function",
]
