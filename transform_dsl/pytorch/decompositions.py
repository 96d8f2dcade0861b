"""Decompositions that are added to torch-mlir's.

It has none for the fused ops that `torch.nn`'s attention layers use for inference. And its clamps, maxima and
minima drop a NaN that PyTorch's keep. It divides integers as floats, and bytes as if they had a sign. For some
pools and transposed convolutions, it does most of its work on zeros.
"""

from __future__ import annotations

import math
import operator
from functools import partial
from itertools import chain
from typing import Any

from transform_dsl.pytorch.extra import torch

_KEY_PADDING = 1  # the `mask_type` of a mask of shape (batch, keys)


def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """One matmul. For an input that is not contiguous, PyTorch's own would broadcast the weight to a batch of them."""
    rows, shape = x.reshape(x.shape[:-1].numel(), x.shape[-1]), (*x.shape[:-1], *weight.shape[:-1])
    matrix = torch.atleast_2d(weight).t()
    if bias is not None and bias.dim() == 1:
        return torch.addmm(bias, rows, matrix).reshape(shape)
    product = torch.mm(rows, matrix).reshape(shape)
    return product if bias is None else product + bias


def _attention(
    query: Any, key: Any, value: Any, width: int, heads: int, qkv_weight: Any, qkv_bias: Any, weight: Any, bias: Any,
    mask: Any = None, need_weights: bool = True, average_weights: bool = True, mask_type: int | None = None,
) -> tuple[Any, Any]:  # fmt: skip
    q, k, v = (
        torch.nn.functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    scores = (q * (width // heads) ** -0.5) @ k.transpose(2, 3)
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool(), -torch.inf)
    shares = scores.softmax(-1)
    mixed = torch.nn.functional.linear((shares @ v).transpose(1, 2).flatten(2), weight, bias)
    return mixed, shares.mean(1) if average_weights else shares


def _encoder_layer(
    x: Any, width: int, heads: int, qkv_weight: Any, qkv_bias: Any, weight: Any, bias: Any, use_gelu: bool,
    norm_first: bool, epsilon: float, gain1: Any, shift1: Any, gain2: Any, shift2: Any, weight1: Any, bias1: Any,
    weight2: Any, bias2: Any, mask: Any = None, mask_type: int | None = None,
) -> Any:  # fmt: skip
    def attend(y: Any) -> Any:
        return _attention(y, y, y, width, heads, qkv_weight, qkv_bias, weight, bias, mask, mask_type=mask_type)[0]

    def feed_forward(y: Any) -> Any:
        activation = torch.nn.functional.gelu if use_gelu else torch.nn.functional.relu
        return torch.nn.functional.linear(activation(torch.nn.functional.linear(y, weight1, bias1)), weight2, bias2)

    for block, gain, shift in ((attend, gain1, shift1), (feed_forward, gain2, shift2)):
        if norm_first:
            x = x + block(torch.nn.functional.layer_norm(x, (width,), gain, shift, epsilon))
        else:
            x = torch.nn.functional.layer_norm(x + block(x), (width,), gain, shift, epsilon)
    return x


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """The bounds are numbers or tensors."""
    if not any(torch.result_type(x, bound).is_floating_point for bound in (min, max) if bound is not None):
        return NotImplemented
    for bound, is_past in ((min, torch.lt), (max, torch.gt)):
        if isinstance(bound, torch.Tensor):
            x = torch.where(is_past(x, bound) | (bound != bound), bound, x)
        elif bound is not None:
            x = torch.where(is_past(x, bound) if bound == bound else x == x, bound, x)
    return x


def _hardtanh(x: Any, min_val: float = -1, max_val: float = 1) -> Any:
    """Unlike a clamp, it leaves integers integers."""
    return _clamp(x, min_val, max_val) if x.is_floating_point() else NotImplemented


def _extreme(sign: int, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The greatest of `sign * x` along a dim or among all, and its first index. A NaN beats every number."""
    if not (x.is_floating_point() and x.dim()):
        return NotImplemented
    rows = (x.flatten() if dim is None else x.movedim(dim, -1)) * sign
    top, length = rows.amax(-1, keepdim=True), rows.shape[-1]
    index = length - torch.where((rows == top) | (rows != rows), length - torch.arange(length), 0).amax(-1)
    kept = [1 if dim is None or each == dim % x.dim() else size for each, size in enumerate(x.shape)]
    shape = kept if keepdim else index.shape
    return (top * sign).reshape(shape), index.reshape(shape)


def _extreme_index(sign: int, *arguments: Any, **named: Any) -> Any:
    found = _extreme(sign, *arguments, **named)
    return found if found is NotImplemented else found[1]


def _divided(x: Any, y: Any, rounding_mode: str | None, part: int = 0) -> Any:
    """The quotient of integers, or as part 1 their remainder. Each operand is a number or a tensor."""
    dtype = torch.result_type(x, y)
    if rounding_mode is None or dtype.is_floating_point or dtype.is_complex:
        return NotImplemented
    if (rounding_mode, part) == ("trunc", 0) and dtype.is_signed and getattr(y, "dtype", None) == x.dtype:
        return NotImplemented  # the one that torch-mlir gets right
    x, y = (it.to(dtype) if isinstance(it, torch.Tensor) else torch.full((), it, dtype=dtype) for it in (x, y))
    if not dtype.is_signed:
        x, y = x.int(), y.int()
    quotient = torch.div(x, y, rounding_mode="trunc")
    rest = x - quotient * y
    if rounding_mode == "floor":
        is_above = (rest != 0) & ((rest < 0) != (y < 0))
        quotient, rest = torch.where(is_above, quotient - 1, quotient), torch.where(is_above, rest + y, rest)
    return (quotient, rest)[part].to(dtype)


def _average_pool(x: Any, kernel: Any, stride: Any = (), padding: Any = (0,), ceil: bool = False, *rest: Any) -> Any:
    """A window that is larger than the image is cut to it. torch-mlir would pad the image to the window."""
    kernel, stride, padding = ([*sizes, *sizes][:2] for sizes in (kernel, stride or kernel, padding))
    cut = [min(size, extent + 2 * edge) for size, extent, edge in zip(kernel, x.shape[-2:], padding)]
    if cut == kernel:
        return NotImplemented
    # A dim that is cut has one window, and torch-mlir would also pad it by a stride.
    stride = [step if new == old else new for step, new, old in zip(stride, cut, kernel)]
    return torch.nn.functional.avg_pool2d(x, cut, stride, padding, ceil, *rest)


def _convolution(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int
) -> Any:
    """A transposed one with strides is a plain one, with a set of filters for each position within a stride.

    torch-mlir would spread the image out with zeros. A window must be whole strides: a zero weight would add NaNs.
    """
    (channels, filters, *window), (batch, _, *image), rank = weight.shape, x.shape, weight.dim() - 2
    stride, padding, extra = ([*sizes] * (rank // len(sizes)) for sizes in (stride, padding, extra))
    if not transposed or max(stride) == 1 or max(dilation) > 1 or groups > 1 or any(map(operator.mod, window, stride)):
        return NotImplemented
    taps, crops, borders = [*map(operator.floordiv, window, stride)], [], list[int]()
    for extent, size, step, edge, more in zip(image, window, stride, padding, extra):
        crops.append(slice(edge, end := (extent - 1) * step + size - edge + more))
        borders[:0] = size // step - 1, max(0, -(-end // step) - extent)
    weight = weight.reshape(channels, filters, *chain(*zip(taps, stride)))
    weight = weight.permute(*range(3, 2 + 2 * rank, 2), 1, 0, *range(2, 2 + 2 * rank, 2)).reshape(-1, channels, *taps)
    weight, bias = weight.flip([*range(2, 2 + rank)]), None if bias is None else bias.repeat(math.prod(stride))
    ones, zeros = [1] * rank, [0] * rank
    y = torch.convolution(torch.nn.functional.pad(x, borders), weight, bias, ones, zeros, ones, False, zeros, 1)
    steps, woven = y.shape[2:], chain(*((rank + 2 + axis, 1 + axis) for axis in range(rank)))
    y = y.reshape(batch, *stride, filters, *steps).permute(0, rank + 1, *woven)
    return y.reshape(batch, filters, *map(operator.mul, steps, stride))[..., *crops].contiguous()


def decompositions() -> dict[Any, Any]:
    aten = torch.ops.aten
    return {
        **dict.fromkeys([aten.clamp.default, aten.clamp.Tensor], _clamp),
        **dict.fromkeys([aten.clamp_min.default, aten.clamp_min.Tensor, aten.maximum.default], _clamp),
        **dict.fromkeys(
            [aten.clamp_max.default, aten.clamp_max.Tensor, aten.minimum.default], lambda x, max: _clamp(x, None, max)
        ),
        aten.hardtanh.default: _hardtanh,
        aten.relu6.default: lambda x: _clamp(x, 0, 6),
        aten.hardsigmoid.default: lambda x: _clamp(x + 3, 0, 6) / 6,
        aten.max.dim: partial(_extreme, 1),
        aten.min.dim: partial(_extreme, -1),
        aten.argmax.default: partial(_extreme_index, 1),
        aten.argmin.default: partial(_extreme_index, -1),
        **dict.fromkeys([aten.div.Tensor_mode, aten.div.Scalar_mode], _divided),
        **dict.fromkeys([aten.floor_divide.default, aten.floor_divide.Scalar], lambda x, y: _divided(x, y, "floor")),
        **dict.fromkeys([aten.fmod.Tensor, aten.fmod.Scalar], lambda x, y: _divided(x, y, "trunc", 1)),
        **dict.fromkeys(
            [aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor],
            lambda x, y: _divided(x, y, "floor", 1),
        ),
        aten.avg_pool2d.default: _average_pool,
        aten.convolution.default: _convolution,
        aten.linear.default: _linear,
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
