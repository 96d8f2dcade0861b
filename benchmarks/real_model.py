"""A whole model from PyTorch, through torch-mlir: `python benchmarks/real_model.py [resnet18|bert]...`

It needs `pip install torch torch-mlir`. The models have their full size and seeded random weights. Each is read,
scheduled by a recipe on every convolution or matmul, verified, and run on both back ends against PyTorch.
Times are CPU seconds on one thread.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch_mlir import fx

import transform_dsl as td

# The shipped `mlp` schedules every linalg.matmul, and vectorizes the tiles that the steps before it made.
CONVOLUTIONS = """version: 1
params:
  filters: {default: 16, by_cpu: {avx512: 64, sse: 8}}
steps:
  - match: {op: linalg.conv_2d_nchw_fchw, as: convs, dims: [n, f, h, w, c, kh, kw]}
  - pack: {target: convs, sizes: {f: $filters}}
  - fold_packs: {}
  - fuse: {target: convs, sizes: {f: 1, h: 1}, loop: forall, stop_at: [tensor.pad, linalg.generic]}
  - tile: {target: convs, sizes: {w: 7, c: 1, kh: 1, kw: 1}}
  - include: {file: mlp}
"""
ATTENTION = """version: 1
steps:
  - match: {op: linalg.batch_matmul, as: heads, dims: [b, m, n, k]}
  - tile: {target: heads, sizes: {b: 1, m: 4, n: 32, k: 1}}
  - include: {file: mlp}
"""


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.main = nn.Sequential(*normed(before, after, 3, stride), nn.ReLU(), *normed(after, after, 3, 1))
        self.shortcut = nn.Sequential(*normed(before, after, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.main(image) + self.shortcut(image))


def normed(before: int, after: int, window: int, stride: int) -> list[nn.Module]:
    convolution, norm = nn.Conv2d(before, after, window, stride, window // 2, bias=False), nn.BatchNorm2d(after)
    nn.init.kaiming_normal_(convolution.weight)
    for statistic in (norm.weight, norm.running_var):
        nn.init.uniform_(statistic, 0.5, 1.5)
    for statistic in (norm.bias, norm.running_mean):
        nn.init.normal_(statistic, std=0.1)
    return [convolution, norm]


def resnet18() -> tuple[nn.Module, torch.Tensor]:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [*normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head), torch.randn(1, 3, 224, 224)


def bert() -> tuple[nn.Module, torch.Tensor]:
    """One layer of BERT-base, on 128 tokens."""
    layer = nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", layer_norm_eps=1e-12, batch_first=True)
    return layer, torch.randn(1, 128, 768)


MODELS = {"resnet18": (resnet18, CONVOLUTIONS), "bert": (bert, ATTENTION)}


def timed(label: str, call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    start = time.process_time()
    result = call(*arguments, **named)
    print(f"| {label} | {time.process_time() - start:.3f} s |", flush=True)
    return result


def measure(name: str) -> None:
    make, recipe = MODELS[name]
    torch.manual_seed(0)
    model, example = make()
    text = str(fx.export_and_import(model.eval(), example, output_type="linalg-on-tensors"))
    print(f"\n| {name}, {len(text) / 1e6:.0f} MB of MLIR | Time |\n|---|--:|")
    module = timed("read", td.parse_module, text)
    scheduled = timed("apply", td.apply, td.parse_recipe(recipe), module, verify="none").module
    timed("print", str, scheduled)
    verdict = timed("verify", td.verify, module, scheduled)
    assert verdict.basis == "proved", verdict
    plain, kernel = td.compile(module), timed("compile", td.compile, scheduled)
    runners = {
        "PyTorch": torch.no_grad()(lambda x: model(torch.from_numpy(x)).numpy()),
        "NumPy back end": lambda x: td.run(scheduled, x),
        "native, with no recipe": plain,
        "native": kernel,
    }
    results = []
    for label, run in runners.items():
        run(example.numpy())  # the first call allocates
        results.append(timed(f"run: {label}", run, example.numpy()))
    error = np.abs(np.subtract(results, results[0])).max() / np.abs(results[0]).max()
    print(f"\nGreatest difference from PyTorch: {error:.1e} of its greatest value.")
    assert error < 1e-4


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or MODELS:
        measure(name)
