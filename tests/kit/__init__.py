"""Random programs, random recipes for them, and judges of the results: the executor, native code and MLIR.

    cases = kit.judged(kit.THEMES["reshapes"], range(40))
    cases.assert_sound(fuse_reshapes=15)  # no judge objects, and the step changed at least 15 programs

`kit.program` gives just a program. With `judges=()`, the cases hold scheduled programs that nothing has judged.
"""

from collections import Counter

from support import HAS_MLIR

from kit import bufferized_judge, mlir_judge
from kit.cases import Case, Theme, program, run_case, some
from kit.families import all_themes
from kit.isolation import Died, isolated_map

__all__ = ["JUDGES", "THEMES", "Case", "Cases", "Theme", "judged", "program", "run_case", "some"]

# The executor runs the case's own inputs; the verifier picks its own. "mlir-opt" reads the result; "mlir" also runs it.
# For "bufferized", MLIR bufferizes the result, and the verifier compares that with the payload.
JUDGES = ("executor", "verifier", "native", "mlir-opt", "mlir", "bufferized")
THEMES = all_themes()


class Cases(list):
    @property
    def scheduled(self):
        """The cases that a step changed, and that no judge has failed."""
        return Cases(case for case in self if case.result and not case.failure)

    @property
    def counts(self):
        return sum((case.counts for case in self), Counter())

    def changed(self, step):
        """How many programs the step changed."""
        return sum(step in case.changed_by for case in self)

    def assert_sound(self, **floors):
        """No case failed, and each of these steps changed at least so many programs."""
        for case in self:
            rerun = f"python tests/kit/run.py --themes {case.theme} --seeds {case.seed}"
            assert not case.failure, "\n".join([*case.failure, f"to save this case: {rerun}"])
        idle = {step: f"{self.changed(step)} < {floor}" for step, floor in floors.items() if self.changed(step) < floor}
        assert not idle, f"these steps changed too few programs: {idle}"


def judged(theme, seeds, judges=("executor", "mlir-opt"), only=()):
    """The cases of these seeds. The judges that need MLIR are left out where it is not installed."""

    def work(seed):
        return run_case(theme, seed, judges, only)

    if "native" in judges:  # wrong machine code may crash, so it runs in a child process
        run_case(theme, 0)  # the child inherits what this imports and caches
        found = zip(seeds, isolated_map(work, seeds))
        cases = Cases(Case(theme.name, seed, failure=(str(c), "")) if isinstance(c, Died) else c for seed, c in found)
    else:
        cases = Cases(map(work, seeds))
    if HAS_MLIR and "mlir" in judges:
        mlir_judge.judge(cases.scheduled)
    elif HAS_MLIR and "mlir-opt" in judges:
        mlir_judge.accept(cases.scheduled)
    if HAS_MLIR and "bufferized" in judges:
        bufferized_judge.judge(cases.scheduled, theme.proved)
    return cases
