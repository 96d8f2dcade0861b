import numpy as np
import pytest
from layout.checks import names
from layout.programs import Program
from support import PAYLOADS, ops_named, recipe

import transform_dsl as td
from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.transforms.constants import evaluate


def folded(text, fields=""):
    result = td.apply(td.parse_recipe(recipe(f"fold_constants: {{{fields}}}")), td.parse_module(text))
    assert result.verdict.basis == "proved", result.verdict
    return result.module


def constant(p, values, element=None):
    values = np.asarray(values)
    return p.emit(f"arith.constant dense<{str(values.tolist()).lower()}> : TYPE", values.shape, element)


def weights(p, *shape):
    return constant(p, np.random.default_rng(len(p.lines)).normal(size=shape).round(3))


_LEFT_ALONE = "erf erfc fpowi fma clampf ipowi ctlz cttz ctpop isfinite isinf isnan isnormal select"


@pytest.mark.parametrize("element", ["f32", "f16", "bf16", "i8", "i64"])
def test_every_op_gives_the_executors_bits(element):
    if element == "bf16":
        pytest.importorskip("ml_dtypes")
    p, is_float, results = Program(element), "f" in element, []
    left = constant(p, [0.3, 0.5, 0.9, 0.0] if is_float else [-128, -7, 100, 0])
    right, large = (
        constant(p, [2.5, -0.1, 0.9, 3.0] if is_float else [3, 2, 7, 1]),
        constant(p, [1.5, 2.5]) if is_float else None,
    )
    for op in SCALAR_OPS.values():
        if (op.signature.takes == "float") != is_float or op.is_cast or op.word in _LEFT_ALONE.split():
            continue
        if op.word.startswith("cmp"):
            tests = ["olt", "uge", "une", "ord"] if is_float else ["slt", "ult", "eq"]
            results += [p.emit(f"{op.name} {t}, {left.name}, {right.name} : {left.type}", (4,), "i1") for t in tests]
        else:
            inputs = [large] if op.word in ("acosh", "round", "roundeven") else [left, right][: op.signature.arity]
            results.append(p.emit(f"{op.name} {', '.join(v.name for v in inputs)} : TYPE", inputs[0].sizes))
    assert {op.name for op in folded(p.text(*results)).walk()[2:-1]} == {"arith.constant"}


@pytest.mark.parametrize(
    "cast, source, target, values",
    [
        ("extsi", "i1", "i32", [True, False]),
        ("extui", "i8", "i32", [-1, 5]),
        ("trunci", "i32", "i4", [-9, 300]),
        ("sitofp", "i32", "f16", [-2049, 70000]),
        ("uitofp", "i8", "f32", [-1, 3]),
        ("fptosi", "f32", "i8", [-127.9, 3.7]),
        ("truncf", "f64", "f16", [1.00048828125001, 65520.0]),
        ("extf", "f16", "f64", [0.1, -0.0]),
        ("bitcast", "f32", "i32", [1.0, -2.0]),
    ],
)
def test_casts(cast, source, target, values):
    p = Program(source)
    x = constant(p, values)
    assert not ops_named(
        folded(p.text(p.emit(f"arith.{cast} {x.name} : {x.type} to TYPE", (2,), target))), f"arith.{cast}"
    )


@pytest.mark.parametrize(
    "element, op, left, right",
    [("f32", "divf", [0.0, 1.0], [0.0, 1.0]), ("i32", "divsi", [1, 2], [1, 0]), ("i8", "shli", [1, 2], [1, 8])],
)
def test_an_undefined_result_or_a_nan_is_left(element, op, left, right):
    p = Program(element)
    text = p.text(p.emit(f"arith.{op} {constant(p, left).name}, {constant(p, right).name} : TYPE", (2,)))
    module = td.apply(td.parse_recipe(recipe("fold_constants: {}")), td.parse_module(text), verify="none").module
    assert ops_named(module, f"arith.{op}")


def test_a_chain_becomes_one_constant_block_by_block(monkeypatch):
    monkeypatch.setattr(evaluate, "BLOCK", 8)
    p = Program()
    scaled = p.generic("ij,i->ij", "%r = arith.mulf %x, %y : T", weights(p, 6, 5), weights(p, 6), p.empty(6, 5))
    moved = p.pad(p.slice(p.transpose(scaled, [1, 0]), [1, 0], [4, 6]), [1, 0], [0, 0], 3)
    module = folded(p.text(p.pack(p.expand(moved, 1, (2, 3)), {0: 2}, (2, 0, 1), 0)))
    assert [str(op.result.type) for op in module.walk()[2:-1]] == ["tensor<3x3x2x2xf32>"]


@pytest.mark.parametrize("growth, expected", [(0, "broadcast"), (60, "")])
def test_a_broadcast_stays_if_it_grows_too_much_but_its_users_fold(growth, expected):
    p = Program()
    wide = p.named("broadcast", weights(p, 6), p.empty(10, 6), suffix="dimensions = [0]")
    text = p.text(wide, p.named("mul", wide, weights(p, 10, 6), p.empty(10, 6)))
    assert names(folded(text, f"growth: {growth}")) == expected


def test_fills_and_what_reads_an_argument_stay():
    p = Program()
    text = p.text(p.named("matmul", p.argument(2, 3), p.transpose(weights(p, 4, 3), [1, 0]), p.fill(0, 2, 4)))
    assert names(folded(text)) == "fill matmul"


@pytest.mark.parametrize("shared, expected", [("true", ""), ("false", "pad")])
def test_a_shared_constant(shared, expected):
    p = Program()
    x = weights(p, 3)
    assert names(folded(p.text(x, p.pad(x, [1], [1])), f"shared: {shared}")) == expected


def test_resources_fold_unless_their_data_is_left_out():
    text = (PAYLOADS / "torch" / "mlp.mlir").read_text()
    assert not ops_named(folded(text), "linalg.transpose")
    elided = td.parse_module(text.partition("{-#")[0])
    module = td.apply(td.parse_recipe(recipe("fold_constants: {}")), elided, verify="none").module
    assert len(ops_named(module, "linalg.transpose")) == 3


def test_sums_keep_the_order_of_their_loops():
    p = Program()
    a, b = np.float32([[1e8, 1, -1e8, 0.1] * 4] * 2), np.float32([[1, 0.7]] * 16)
    module = folded(p.text(p.named("matmul", constant(p, a.astype(int) + 0.5), constant(p, b), p.fill(0, 2, 2))))
    expected = np.zeros((2, 2), np.float32)
    for k in range(16):
        expected += np.float32(a.astype(int) + 0.5)[:, k, None] * b[k]
    assert names(module) == ""
    assert np.array_equal(td.run(module), expected)
