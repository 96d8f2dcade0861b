"""Decompositions that are added to torch-mlir's.

It has none for the fused ops that `torch.nn`'s attention layers use for inference.
"""

from __future__ import annotations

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


def decompositions() -> dict[Any, Any]:
    return {
        torch.ops.aten.linear.default: _linear,
        torch.ops.aten._native_multi_head_attention.default: _attention,
        torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
