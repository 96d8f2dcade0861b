"""This machine as LLVM sees it, and the step from LLVM IR text to code that runs."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import weakref
from functools import cache
from typing import Any, NamedTuple

from transform_dsl.errors import BadInput, Bug, missing_extra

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

    @property
    def has_f16(self) -> bool:
        """Whether it converts between f16 and f32. Every AArch64 processor does."""
        return self.has("f16c") or not self.triple.startswith("x86")

    def machine(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, self.effort, reloc="pic", codemodel="small")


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
    """LLVM IR, compiled and loaded into this process. The addresses of its `functions` are valid while it lives."""

    def __init__(self, text: str, target: Target, *functions: str) -> None:
        with llvm.create_context() as context:
            module, machine = _prepared(text, target, context)
            with machine, module:
                library = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module)).add_current_process()
        for function in functions:
            library.export_symbol(function)
        linker = llvm.create_lljit_compiler(use_jit_link=True)
        try:
            self._loaded = library.link(linker, "kernel")
        except RuntimeError as error:
            cause = f"the machine code cannot be loaded into this process: {error}"
            raise BadInput(cause, fix="run it with the numpy backend") from None
        # Left to the cycle collector, the linker might go before the code that it holds.
        weakref.finalize(self, _close_in_order, self._loaded, linker).atexit = False

    def address_of(self, function: str) -> int:
        return int(self._loaded[function])


def _close_in_order(*handles: Any) -> None:
    for handle in handles:
        handle.close()


def assembly_of(text: str, target: Target) -> str:
    with llvm.create_context() as context:
        module, machine = _prepared(text, target, context)
        with machine, module:
            return str(machine.emit_assembly(module))


if __name__ == "__main__":  # the trial of `_aborts_llvm`
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    host_target()
    Target(sys.argv[1], sys.argv[2], sys.argv[3]).machine().emit_object(llvm.parse_bitcode(sys.stdin.buffer.read()))
