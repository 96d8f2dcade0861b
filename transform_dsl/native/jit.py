"""This machine as LLVM sees it, and the step from LLVM IR text to code that runs."""

from __future__ import annotations

import os
import re
import resource
import signal
import subprocess
import sys
import weakref
from functools import cache
from typing import Any, NamedTuple

from transform_dsl.errors import Bug, missing_extra

try:
    import llvmlite.binding as llvm
except ModuleNotFoundError as missing:
    raise missing_extra("native", "compiling to native code") from missing

_SHORT_LANES = re.compile(r" x (?:i16|half)>")


class Target(NamedTuple):
    """A processor to generate code for."""

    triple: str
    cpu: str
    features: str  # "+avx2,-avx512f,..."
    effort: int = 2  # of code generation, as in -O2

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector register holds."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    def machine(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=self.features, opt=self.effort, jit=True)


@cache
def host_target() -> Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _optimized(text: str, machine: Any, context: Any) -> Any:
    """The LLVM module of the text, after LLVM's own passes."""
    try:
        module = llvm.parse_assembly(text, context)
        module.verify()
    except RuntimeError as error:
        raise Bug(f"LLVM rejects the generated code: {error}") from None
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.slp_vectorization = False  # the recipe decides these
    passes = llvm.create_pass_builder(machine, options)
    pruning = llvm.create_new_module_pass_manager()
    pruning.add_aggressive_dce_pass()  # edge tiles leave many unused lanes, which the full pipeline would first polish
    for manager in (pruning, passes.getModulePassManager()):
        manager.run(module, passes)
        llvm.NewPassManager._dispose(manager)  # its own `close` frees nothing, which leaks 100 kB a kernel
        manager.detach()
    return module


def _prepared(text: str, target: Target, context: Any) -> tuple[Any, Any]:
    """The optimized module, and the machine to generate its code with."""
    machine = target.machine()
    module = _optimized(text, machine, context)
    if target.has("avx2") and _SHORT_LANES.search(text) and _aborts_llvm(module, target):
        machine = target._replace(effort=0).machine()
    return module, machine


def _aborts_llvm(module: Any, target: Target) -> bool:
    """LLVM 22 aborts on a few blends of 16-bit lanes, in X86FixupInstTuning. Only a trial in another process tells."""
    command = [sys.executable, "-P", __file__, target.triple, target.cpu, target.features]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    trial = subprocess.run(command, input=module.as_bitcode(), env=environment, capture_output=True)
    return trial.returncode == -signal.SIGABRT


class MachineCode:
    """Compiled LLVM IR. Its addresses are valid while it lives."""

    def __init__(self, text: str, target: Target) -> None:
        context = llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(*_prepared(text, target, context))
        # Left to the cycle collector, the context might go before the engine, whose code lives in it.
        weakref.finalize(self, _close_in_order, self._engine, context).atexit = False
        self._engine.finalize_object()

    def address_of(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def _close_in_order(*handles: Any) -> None:
    for handle in handles:
        handle.close()


def assembly_of(text: str, target: Target) -> str:
    with llvm.create_context() as context:
        module, machine = _prepared(text, target, context)
        with machine, module:
            return str(machine.emit_assembly(module))


if __name__ == "__main__":  # the trial of `_aborts_llvm`
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    host_target()
    Target(sys.argv[1], sys.argv[2], sys.argv[3]).machine().emit_object(llvm.parse_bitcode(sys.stdin.buffer.read()))
