"""The NumPy executor. It judges the transforms, so it shares no arithmetic with them.

`batch` and `loops` tell how loops become array axes; `rules/` has the meaning of each op.
"""

from transform_dsl.execute.dtypes import checked_arguments, dtype_of
from transform_dsl.execute.faults import CannotRun, Fault
from transform_dsl.execute.machine import Options
from transform_dsl.execute.program import Program, Tracked, run_function

__all__ = ["CannotRun", "Fault", "Options", "Program", "Tracked", "checked_arguments", "dtype_of", "run_function"]
