"""The processors that a library can be built for, and how it finds out at run time what its processor has."""

from __future__ import annotations

import re
import sys
from functools import cache
from typing import NamedTuple

from transform_dsl.errors import BadInput
from transform_dsl.native.abi import Target
from transform_dsl.native.host import Isa
from transform_dsl.native.link.objects import host_target, llvm, target_machine, trial


class Word(NamedTuple):
    """The arguments of `td_feature_bits`, in x86_64.ll and aarch64.ll."""

    leaf: int
    subleaf: int = 0
    register: int = 0


class Architecture(NamedTuple):
    """`bits` has every optional feature that LLVM uses unasked, with the bit that shows it, in the order of testing."""

    baseline: str  # the processor that has none of them
    bits: dict[Word, str]
    unused: str = ""  # features that would tie a library to few processors and gain it nothing


_EAX, _EBX, _ECX, _EDX = range(4)
ARCHITECTURES = {
    "x86_64": Architecture(
        "x86-64",
        {
            # Bit 27 says that XCR0 can be read.
            Word(1, 0, _ECX): "sse3:0 ssse3:9 fma:12 sse4.1:19 sse4.2:20 movbe:22 popcnt:23 avx:27 avx:28 f16c:29",
            Word(0): "avx:1 avx:2 avx512f:5 avx512f:6 avx512f:7",
            Word(7, 0, _EBX): "bmi:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512ifma:21 avx512cd:28 avx512bw:30 "
            "avx512vl:31",
            Word(7, 0, _ECX): "avx512vbmi:1 avx512vbmi2:6 gfni:8 avx512vnni:11 avx512bitalg:12 avx512vpopcntdq:14",
            Word(7, 0, _EDX): "avx512fp16:23",
            Word(7, 1, _EAX): "avxvnni:4 avx512bf16:5 avxifma:23",
            Word(7, 1, _EDX): "avxvnniint8:4 avxneconvert:5 avxvnniint16:10",
            Word(0x80000001, 0, _ECX): "lzcnt:5",
        },
        "sse4a tbm avx10.2 avx10.2-256 egpr ndd push2pop2 ppx ccmp nf cf zu",
    ),
    "aarch64": Architecture(
        "generic",
        {
            Word(16): "neon:1 lse:8 fullfp16:10 rdm:12 complxnum:14 rcpc:15 sha3:17 dotprod:20 sve:22 fp16fml:23 "
            "rcpc-immo:26",
            Word(26): "sve2:1 fptoint:8 i8mm:13 bf16:14 cssc:34 sve2p1:36 mops:43 hbc:44 rcpc3:46 lse128:47",
        },
        "sme faminmax cmpbr cpa fprcvt lsfe sve-b16b16 sve2p2",
    ),
}


def architecture_of(target: Target) -> str:
    return target.triple.partition("-")[0].replace("arm64", "aarch64")


def isa_of(target: Target) -> Isa:
    if architecture_of(target) == "aarch64":
        return "neon"
    return "avx512" if target.has("avx512f") else "avx2" if target.has("avx2") else "sse"


def needed_bits(target: Target) -> dict[Word, int]:
    """The bits that a processor must have set in each word to run the target's code."""
    words = ARCHITECTURES[architecture_of(target)].bits.items()
    masks = {word: sum(1 << bit for name, bit in _pairs(bits) if target.has(name)) for word, bits in words}
    return {word: mask for word, mask in masks.items() if mask}


def needed_features(target: Target) -> list[str]:
    return [name for name in _tested(ARCHITECTURES[architecture_of(target)]) if target.has(name)]


@cache
def library_target(cpu: str | None) -> Target:
    """Linux on the processor that LLVM knows by that name, or by default on this one."""
    host, is_host = host_target(), cpu in (None, "native")
    name = host.cpu if cpu is None or is_host else cpu
    own_first = sorted(ARCHITECTURES, key=lambda each: each != architecture_of(host))
    for architecture in own_first if re.fullmatch(r"(?!help$)\w[\w.-]{0,63}", name, re.ASCII) else ():
        target = Target(f"{architecture}-unknown-linux-gnu", name, host.features if is_host else "")
        answer = trial(__file__, target)
        if answer.returncode == 0 and b"not a recognized processor" not in answer.stderr:
            unknown = re.findall(r"'\+(\S+)' is not a recognized feature", answer.stderr.decode())
            unused = ARCHITECTURES[architecture].unused.split()
            present = [feature for feature in answer.stdout.decode().split() if feature not in unknown]
            changes = [f"-{feature}" for feature in present if feature in unused]
            kept = [each for each in target.features.split(",") if each.startswith("-")]
            features = [*(f"+{feature}" for feature in present if feature not in unused), *kept, *changes]
            return target._replace(features=",".join(features))
    fix = "give a name that clang takes for -march, such as x86-64-v3, skylake-avx512 or znver4, or for -mcpu, such as"
    raise BadInput(f"LLVM knows no x86-64 or AArch64 processor {name!r}", fix=f"{fix} cortex-a72 or neoverse-n1")


def _pairs(bits: str) -> list[tuple[str, int]]:
    return [(name, int(bit)) for name, bit in re.findall(r"(\S+):(\d+)", bits)]


def _tested(architecture: Architecture) -> list[str]:
    return list(dict.fromkeys(name for bits in architecture.bits.values() for name, _ in _pairs(bits)))


def _present_features(target: Target) -> list[str]:
    """llvmlite cannot list a processor's features. But LLVM inlines a function only into one that has all of its."""
    architecture = ARCHITECTURES[architecture_of(target)]
    names = [*_tested(architecture), *architecture.unused.split()]
    lines = ["declare void @effect()"]
    for number, name in enumerate(names):
        features = f"{target.features},+{name}".lstrip(",")
        lines.append(f'define void @callee{number}() "target-features"="{features}" {{ call void @effect() ret void }}')
        lines.append(f"define void @caller{number}() {{ call void @callee{number}() ret void }}")
    module, machine = llvm.parse_assembly("\n".join(lines)), target_machine(target)
    module.triple = machine.triple
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    machine.emit_object(module)  # it aborts for a 32-bit processor
    return [name for number, name in enumerate(names) if "@effect" in str(module.get_function(f"caller{number}"))]


if __name__ == "__main__":  # the trial of `library_target`
    print(*_present_features(Target(sys.argv[1], sys.argv[2], sys.argv[3])))
