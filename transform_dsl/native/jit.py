"""This machine as LLVM sees it, and the step from LLVM IR text to code that runs."""

from __future__ import annotations

from functools import cache, cached_property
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


def optimized(text: str, machine: Any) -> Any:
    """The LLVM module of the text, after LLVM's own passes."""
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise Bug(f"LLVM rejects the generated code: {error}") from None
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.slp_vectorization = False  # the recipe decides these
    passes = llvm.create_pass_builder(machine, options)
    pruning = llvm.create_new_module_pass_manager()
    pruning.add_aggressive_dce_pass()  # edge tiles leave many unused lanes, which the full pipeline would first polish
    pruning.run(module, passes)
    passes.getModulePassManager().run(module, passes)
    return module


class MachineCode:
    """Compiled LLVM IR. Its addresses are valid while it lives."""

    def __init__(self, text: str, target: Target) -> None:
        self.text, self.target = text, target
        machine = target.machine()
        self._engine = llvm.create_mcjit_compiler(optimized(text, machine), machine)
        self._engine.finalize_object()

    def address_of(self, function: str) -> int:
        return int(self._engine.get_function_address(function))

    @cached_property
    def assembly(self) -> str:
        machine = self.target.machine()
        return str(machine.emit_assembly(optimized(self.text, machine)))
