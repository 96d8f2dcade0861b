"""The example payloads at any size, each with the same computation in NumPy.."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from support import PAYLOADS


class Workload(NamedTuple):
    recipe: str
    text: str
    reference: Callable[..., np.ndarray]


def _resized(name, shapes):
    text = (PAYLOADS / f"{name}.mlir").read_text()
    return re.sub(r"(?<=<)[\dx]+(?=xf32)", lambda found: "x".join(map(str, shapes[found[0]])), text)


def matmul(m, n, k):
    shapes = {"250x123": (m, k), "123x500": (k, n), "250x500": (m, n)}
    return Workload("matmul", _resized("matmul_odd", shapes), np.matmul)


def dense(m, n, k):
    text = _resized("dense", {"256x1024": ("M", "N"), "1024x1024": (k, n), "1024": (n,)})
    text = re.sub(r"(%a: tensor<|%a, %b : tensor<)MxN", rf"\g<1>{m}x{k}", text).replace("MxN", f"{m}x{n}")
    return Workload("dense", text, lambda a, b, bias: np.maximum(a @ b + bias, 0))


def conv(batch, height, width, channels, filters):
    def reference(x, w):
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        columns = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
        return np.maximum(columns.reshape(-1, 9 * channels) @ w.reshape(-1, filters), 0).reshape(*x.shape[:3], -1)

    shapes = {
        "1x56x56x64": (batch, height, width, "F"),
        "1x58x58x64": (batch, height + 2, width + 2, channels),
        "3x3x64x64": (3, 3, channels, filters),
    }
    text = re.sub(r"(%in: tensor<[\dx]+|\} : tensor<[\dx]+)F", rf"\g<1>{channels}", _resized("conv", shapes))
    return Workload("conv2d", text.replace("xFx", f"x{filters}x"), reference)


def softmax(rows, columns):
    def reference(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    return Workload("softmax", _resized("softmax", {"1024x1024": (rows, columns), "1024": (rows,)}), reference)


def layernorm(rows, columns):
    def reference(x, gamma, beta):
        d = x - x.mean(1, keepdims=True)
        return d / np.sqrt((d * d).mean(1, keepdims=True) + 1e-5) * gamma + beta

    text = _resized("layernorm", {"1024x1024": (rows, columns), "1024": (rows,)})
    text = re.sub(r"(%gamma|%beta): tensor<\d+", rf"\1: tensor<{columns}", text)
    text = re.sub(
        r"(%beta : .*)tensor<\d+xf32>, tensor<\d+xf32>\)", rf"\1tensor<{columns}xf32>, tensor<{columns}xf32>)", text
    )
    return Workload("layernorm", text.replace("9.765625e-04", f"{1 / columns:e}"), reference)


def chain(rows, columns):
    def reference(a, b, c):
        t = a * b + c
        u = np.clip(t * 0.5 - a, 0, 6)
        return t / (u * u + 1) + b

    return Workload("elementwise", _resized("chain", {"1024x1024": (rows, columns)}), reference)
