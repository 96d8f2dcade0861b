"""`torch`, imported on first use, so that every module of this package can be imported without the extra."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from transform_dsl.errors import missing_extra


def require_extra(purpose: str) -> None:
    if not (find_spec("torch") and find_spec("torch_mlir")):
        raise missing_extra("torch", purpose)


class _Torch:
    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(import_module("torch"), name))


torch: Any = _Torch()
