"""Noticing that a weight has changed, without reading it.

A tensor's version counter misses writes through `.data`. So a weight's storage is marked copy-on-write, with no copy
kept. PyTorch removes that mark, at no cost, before it lets anything write there. Memory that is mapped from a file
cannot be marked, so there the operating system is asked.
"""

from __future__ import annotations

import ctypes
import hashlib
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from transform_dsl.pytorch.extra import torch
from transform_dsl.pytorch.mappings import FilePages, file_pages

Fingerprint = tuple[str, int]


class _Watched(NamedTuple):
    digest: str  # of a storage, as it was when the watch began
    pages: FilePages | None  # None if it is marked

    def is_current(self, tensor: Any) -> bool:
        if self.pages is None:
            return bool(torch._C._is_cow_tensor(tensor))
        return self.pages.start == _start_of(tensor) and self.pages.are_unchanged()


_storages: WeakKeyDictionary[Any, _Watched] = WeakKeyDictionary()


def is_weight(tensor: Any) -> bool:
    """Whether an input of a graph is a parameter or a buffer."""
    return isinstance(tensor, torch.nn.Parameter) or torch._dynamo.utils.get_static_address_type(tensor) is not None


def row_major(tensor: Any) -> Any:
    """The tensor, or a copy if its memory does not hold just its values in order."""
    return tensor if tensor.is_contiguous() and not tensor.is_neg() else tensor.detach().resolve_neg().contiguous()


def memory_of(tensor: Any) -> Any:
    """The bytes of a row-major tensor, in place. Taking them leaves the mark."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.const_data_ptr()) if tensor.nbytes else bytearray()


def _has_other_holders(tensor: Any, storage: Any) -> bool:
    own = 2  # the tensor and `storage`
    return bool(torch._C._storage_Use_Count(storage._cdata) > own or tensor._use_count() > 1)


def _watched(tensor: Any, storage: Any) -> _Watched | None:
    start = _start_of(tensor)
    if not (pages := None if storage.resizable() else file_pages(start, storage.nbytes())):
        if not storage.resizable() or storage.is_shared() or _has_other_holders(tensor, storage):
            return None
        torch._lazy_clone(tensor.detach())
    contents = (ctypes.c_char * storage.nbytes()).from_address(start) if tensor.numel() else b""
    return _Watched(hashlib.sha256(contents).hexdigest(), pages)


def _start_of(tensor: Any) -> int:
    """The address of its storage."""
    return int(tensor.const_data_ptr() - tensor.storage_offset() * tensor.element_size())


def fingerprint(tensor: Any) -> Fingerprint | None:
    """Stands for the values of a tensor of known shape and strides. None if they could change unnoticed.

    That is so for memory that PyTorch shares with NumPy or another process, and for memory that another tensor holds
    before it is marked: that one may be behind a DLPack view, whose writes PyTorch does not see.
    """
    storage = tensor.untyped_storage()
    watched = _storages.get(storage)
    if not (watched and watched.is_current(tensor)):
        _storages.pop(storage, None)
        if not (watched := _watched(tensor, storage)):
            return None
        _storages[storage] = watched
    return watched.digest, tensor.storage_offset()
