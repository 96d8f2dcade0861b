"""Compiles LLVM IR text to a position-independent object file, or to assembly."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from transform_dsl.errors import Bug, missing_extra
from transform_dsl.native.abi import Target

try:
    import llvmlite.binding as llvm
except ModuleNotFoundError as missing:
    raise missing_extra("native", "compiling to native code") from missing

__all__ = ["assembly_of", "host_target", "linked_object_code", "llvm", "object_code", "target_machine", "trial"]

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

_SHORT_LANES = re.compile(r" x (?:i16|half)>")


@cache
def host_target() -> Target:
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def object_code(text: str, target: Target) -> bytes:
    return bytes(_compiled([text], target, llvm.TargetMachine.emit_object))


def linked_object_code(texts: Sequence[str], target: Target, exported: Collection[str]) -> bytes:
    """One object file for several LLVM modules. Only the `exported` symbols are visible outside it."""
    return bytes(_compiled(texts, target, llvm.TargetMachine.emit_object, exported))


def assembly_of(text: str, target: Target) -> str:
    return str(_compiled([text], target, llvm.TargetMachine.emit_assembly))


def _compiled(texts: Sequence[str], target: Target, emit: Any, exported: Collection[str] | None = None) -> Any:
    with llvm.create_context() as context, _parsed(texts[0], context) as module:
        for text in texts[1:]:
            module.link_in(_parsed(text, context))
        for symbol in () if exported is None else (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in (exported or ()):
                symbol.linkage = "internal"
        machine = target_machine(target)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        if target.optimize:
            _optimize(module, machine)
            if target.has("avx2") and _SHORT_LANES.search(texts[0]) and _aborts_llvm(module, target):
                machine = target_machine(target._replace(optimize=False))
        return emit(machine, module)


def _parsed(text: str, context: Any) -> Any:
    try:
        module = llvm.parse_assembly(text, context)
        module.verify()
    except RuntimeError as error:
        raise Bug(f"LLVM rejects the generated code: {error}") from None
    return module


def target_machine(target: Target) -> Any:
    make = llvm.Target.from_triple(target.triple).create_target_machine
    return make(target.cpu, target.features, opt=2 if target.optimize else 0, reloc="pic", codemodel="small")


def _optimize(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.slp_vectorization = False  # the recipe decides these
    passes = llvm.create_pass_builder(machine, options)
    pruning = llvm.create_new_module_pass_manager()
    pruning.add_aggressive_dce_pass()  # ragged tiles leave many unused lanes, which would slow the full pipeline
    for manager in (pruning, passes.getModulePassManager()):
        manager.run(module, passes)
        llvm.NewPassManager._dispose(manager)  # its own `close` frees nothing, which leaks 100 kB a kernel
        manager.detach()


def _aborts_llvm(module: Any, target: Target) -> bool:
    """LLVM 22 aborts on a few blends of 16-bit lanes, in X86FixupInstTuning. Only a trial in another process tells."""
    return trial(__file__, target, module.as_bitcode()).returncode == -signal.SIGABRT


def trial(script: str, target: Target, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run a file of this package in a process of its own, where LLVM may abort. Its arguments name the target."""
    command = [sys.executable, "-P", script, target.triple, target.cpu, target.features]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    return subprocess.run(command, input=data, env=environment, capture_output=True)


if __name__ == "__main__":  # the trial of `_aborts_llvm`
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    bitcode = llvm.parse_bitcode(sys.stdin.buffer.read())
    target_machine(Target(sys.argv[1], sys.argv[2], sys.argv[3])).emit_object(bitcode)
