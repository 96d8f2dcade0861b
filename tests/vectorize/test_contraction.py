import pytest
from support import PAYLOADS

import transform_dsl as td
from transform_dsl.analysis import contraction
from transform_dsl.dialects.linalg import Structured

KINDS = ["contraction", "convolution", "pooling", "elementwise", "reduction"]


def kinds(op):
    return [kind for kind in KINDS if getattr(contraction, f"is_{kind}")(op)]


def structured(payload, name):
    return next(op for op in td.load_module(PAYLOADS / payload).find(Structured) if op.name == name)


@pytest.mark.parametrize(
    ("payload", "name", "expected"),
    [
        ("dense.mlir", "linalg.matmul", ["contraction", "reduction"]),
        ("dense.mlir", "linalg.generic", ["elementwise"]),
        ("conv.mlir", "linalg.conv_2d_nhwc_hwcf", ["convolution", "reduction"]),
        ("torch/conv_block.mlir", "linalg.pooling_nchw_max", ["pooling", "reduction"]),
        ("softmax.mlir", "linalg.generic", ["reduction"]),
    ],
)
def test_kinds(payload, name, expected):
    assert kinds(structured(payload, name)) == expected


def test_the_roles_of_a_batched_matmul():
    assert contraction.loop_roles(structured("torch/attention.mlir", "linalg.batch_matmul")) == ((0,), (1,), (2,), (3,))
