"""Facts about this processor, for reports and recipes. Only `cpu_name` needs llvmlite."""

from __future__ import annotations

from functools import cache
from typing import Literal

Isa = Literal["avx512", "avx2", "neon", "sse"]

_REGISTER_BYTES = {"avx512": 32 * 64, "avx2": 16 * 32, "neon": 32 * 16, "sse": 16 * 16}


@cache
def vector_isa() -> Isa:
    """The widest family of vector instructions that the processor has."""
    import numpy as np

    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    names = {*extensions.get("baseline", []), *extensions.get("found", [])}
    if names & {"AVX512F", "X86_V4"}:
        return "avx512"
    if names & {"AVX2", "X86_V3"}:
        return "avx2"
    return "neon" if "NEON" in names else "sse"


def vector_register_bytes() -> int:
    """The size of all the vector registers together."""
    return _REGISTER_BYTES[vector_isa()]


def cpu_name() -> str:
    """LLVM's name for the processor."""
    from transform_dsl.native.link.objects import host_target

    return host_target().cpu
