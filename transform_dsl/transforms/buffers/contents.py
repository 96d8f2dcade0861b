"""The tensor that each memref holds at one point of a function, and reads and writes of it through views."""

from __future__ import annotations

from transform_dsl.analysis.symbolic import extents
from transform_dsl.analysis.windows import Window
from transform_dsl.dialects import linalg, memref, tensor
from transform_dsl.dialects.interfaces import Alias
from transform_dsl.ir import TensorType, Value, inverse_permutation
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.reshapes import emit_collapse, emit_expand
from transform_dsl.transforms.common.tensors import emit_cast, emit_empty

SAME_ELEMENTS = (memref.Cast, memref.AssumeAlignment)
VIEWS = (*SAME_ELEMENTS, memref.SubView, memref.CollapseShape, memref.ExpandShape, memref.Transpose)


def tensor_type_of(value: Value) -> TensorType:
    return TensorType(value.type.shape, value.type.element)


class Contents:
    """`of_root` has the tensor of each memref that is no view. A view is cut from it, and put back, at each access."""

    def __init__(self) -> None:
        self.of_root: dict[Value, Value] = {}
        self._last_seen: dict[Value, tuple[Value, Value]] = {}  # of a view: its source's tensor, and its own

    def read(self, value: Value, rw: Rewriter) -> Value:
        if not isinstance(view := value.owner, Alias):
            return self.of_root[value]
        whole = self.read(view.source, rw)
        seen_in, part = self._last_seen.get(value, (None, None))
        if part is None or seen_in is not whole or not rw.can_use(part):
            part = emit_cast(rw, _emit_part(view, whole, rw), tensor_type_of(value))
            self._last_seen[value] = whole, part
        return part

    def write(self, value: Value, part: Value, rw: Rewriter) -> None:
        if not isinstance(view := value.owner, Alias):
            self.of_root[value] = part
            return
        whole = _emit_whole(view, part, self.read(view.source, rw), rw)
        whole = emit_cast(rw, whole, tensor_type_of(view.source))
        self._last_seen[value] = whole, part
        self.write(view.source, whole, rw)


def _emit_part(view: Alias, whole: Value, rw: Rewriter) -> Value:
    type = tensor_type_of(view.result)
    if isinstance(view, memref.SubView):
        return rw.emit(tensor.ExtractSlice(whole, view.offsets, view.sizes, view.strides, type))
    if isinstance(view, memref.CollapseShape):
        return emit_collapse(rw, whole, view.groups)
    if isinstance(view, memref.ExpandShape):
        return emit_expand(rw, whole, view.groups, view.sizes)
    if isinstance(view, memref.Transpose):
        sizes = extents(whole)
        dest = emit_empty(rw, [sizes[dim] for dim in view.permutation], type.element)
        return rw.emit(linalg.transpose(whole, emit_cast(rw, dest, type), view.permutation))
    return whole


def _emit_whole(view: Alias, part: Value, old: Value, rw: Rewriter) -> Value:
    if isinstance(view, memref.SubView):
        return rw.emit(tensor.InsertSlice(part, old, view.offsets, view.sizes, view.strides))
    if isinstance(view, memref.CollapseShape):
        return emit_expand(rw, part, view.groups, extents(old))
    if isinstance(view, memref.ExpandShape):
        return emit_collapse(rw, part, view.groups)
    if isinstance(view, memref.Transpose):
        return rw.emit(linalg.transpose(part, old, inverse_permutation(view.permutation)))
    return part


def window_of(value: Value) -> tuple[Value, Window]:
    """The memref that a chain of subviews and casts starts from, and the window of it that the value is."""
    slices = []
    while isinstance(view := value.owner, (memref.SubView, *SAME_ELEMENTS)):
        slices += [view] * isinstance(view, memref.SubView)
        value = view.source
    window, kept = Window.whole(value), list(range(value.type.rank))
    for view in reversed(slices):
        assert isinstance(view, memref.SubView)
        window, kept = window.compose(Window.of(view), kept), [kept[dim] for dim in view.kept_dims]
    return value, window
