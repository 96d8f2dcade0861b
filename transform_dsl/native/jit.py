"""This machine as LLVM sees it, and the step from LLVM IR text to code that runs."""

from __future__ import annotations

import weakref
from functools import cache
from typing import Any, NamedTuple

from transform_dsl.errors import Bug, missing_extra

try:
    import llvmlite.binding as llvm
except ModuleNotFoundError as missing:
    raise missing_extra("native", "compiling to native code") from missing


class Target(NamedTuple):
    """A processor to generate code for."""

    triple: str
    cpu: str
    features: str  # "+avx2,-avx512f,..."

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def lanes(self) -> int:
        """How many 32-bit elements a vector register holds."""
        return 16 if self.has("avx512f") else 8 if self.has("avx") else 4

    def machine(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=self.features, opt=2, jit=True)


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


class MachineCode:
    """Compiled LLVM IR. Its addresses are valid while it lives."""

    def __init__(self, text: str, target: Target) -> None:
        machine, context = target.machine(), llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(_optimized(text, machine, context), machine)
        # Left to the cycle collector, the context might go before the engine, whose code lives in it.
        weakref.finalize(self, _close_in_order, self._engine, context).atexit = False
        self._engine.finalize_object()

    def address_of(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def _close_in_order(*resources: Any) -> None:
    for resource in resources:
        resource.close()


def assembly_of(text: str, target: Target) -> str:
    with target.machine() as machine, llvm.create_context() as context, _optimized(text, machine, context) as module:
        return str(machine.emit_assembly(module))
