"""Facts about this processor, for reports and recipes. Only `cpu_name` needs llvmlite."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Literal

Isa = Literal["avx512", "avx2", "neon", "sse"]

_REGISTER_BYTES = {"avx512": 32 * 64, "avx2": 16 * 32, "neon": 32 * 16, "sse": 16 * 16}
_target_isa: ContextVar[Isa | None] = ContextVar("target_isa", default=None)


def vector_isa() -> Isa:
    """The widest family of vector instructions that this processor has, or the one of `scheduling_for`."""
    return _target_isa.get() or _own_isa()


@contextmanager
def scheduling_for(isa: Isa) -> Iterator[None]:
    """Within this, recipes size their tiles for a processor with those vector instructions."""
    token = _target_isa.set(isa)
    try:
        yield
    finally:
        _target_isa.reset(token)


@cache
def _own_isa() -> Isa:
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
