"""--inputs reads arrays as people save them."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

A, B = np.arange(6.0).reshape(2, 3), np.full((2, 3), 10.0)


@pytest.fixture
def echo(command):
    """Runs a function that returns its arguments %a, %b and so on. Gives the results, or the error's text."""

    def run(*types, inputs="in.npz", backend="numpy"):
        names = [f"%{name}" for name in "abc"[: len(types)]]
        arguments, results = ", ".join(map("{}: {}".format, names, types)), ", ".join(types)
        Path("p.mlir").write_text(
            f"func.func @f({arguments}) -> ({results}) {{ return {', '.join(names)} : {results} }}"
        )
        done = command(f"run p.mlir --inputs {inputs} --backend {backend} -o out.npz")
        assert done.status in (0, 2)
        return done.err if done.status else [array.tolist() for array in np.load("out.npz").values()]

    return run


@pytest.mark.parametrize(
    "saved",
    [
        {"arr_1": B, "arr_0": A},
        {"b": B, "a": A},
        {"%b": B, "%a": A},
        {"arg1": B, "arg0": A},
        {"b": B, "arr_0": A},
        {"expected": A - B, "b": B, "a": A},
        {"a": np.asfortranarray(A), "b": B.astype(">f4")},
        {"a": A.astype(np.int64), "b": B.astype(np.float16)},
    ],
)
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_keys_orders_and_dtypes(echo, saved, backend):
    np.savez_compressed("in.npz", **saved)
    assert echo("tensor<2x3xf32>", "tensor<?x3xf32>", backend=backend) == [A.tolist(), B.tolist()]


def test_other_names_are_matched_by_shape(echo):
    np.savez("in.npz", scale=2, image=A)
    assert echo("tensor<2x3xf32>", "f32") == [A.tolist(), 2]


@pytest.mark.parametrize("keys", [("x", "y"), ("b", "c"), ("arr_1", "arr_2"), ("a", "arr_0")])
def test_an_order_is_not_guessed(echo, keys):
    np.savez("in.npz", **dict(zip(keys, (A, B))))
    assert "numpy.savez(file, a=..., b=...)" in echo("tensor<2x3xf32>", "tensor<2x3xf32>")


def test_npy_files(echo):
    np.save("a.npy", A)
    np.save("n.npy", [7])
    assert echo("tensor<2x3xf64>", "index", inputs="a.npy --inputs n.npy") == [A.tolist(), 7]
    assert "takes 2 arguments, but got 1 array" in echo("tensor<2x3xf64>", "index", inputs="a.npy")


@pytest.mark.parametrize(
    ("type", "saved", "expected"),
    [
        ("f32", 0.1, float(np.float32(0.1))),
        ("f16", -np.inf, -np.inf),
        ("bf16", 1.001, 1.0),
        ("bf16", np.array(2.5, ml_dtypes.bfloat16), 2.5),
        ("i8", -128, -128),
        ("i8", np.uint8(255), -1),
        ("i32", 3.0, 3),
        ("i1", 1, True),
        ("i4", -8, -8),
    ],
)
def test_values_that_fit_are_converted(echo, type, saved, expected):
    np.savez("in.npz", saved)
    assert echo(type) == [expected]


@pytest.mark.parametrize(
    ("type", "saved"),
    [
        ("f32", 1e300), ("f16", 70000), ("f32", 1j), ("f32", "1"), ("bf16", np.uint16(16256)), ("i8", 128), ("i32", 2**40),
        ("i32", 0.5), ("i32", np.nan), ("i64", 2.0**63), ("i32", np.uint64(2**64 - 1)), ("i1", 2), ("i4", 16),
    ],
)  # fmt: skip
def test_values_that_would_change_are_refused(echo, type, saved):
    np.savez("in.npz", saved)
    assert f"is {type}, but 'arr_0' holds" in echo(type)


def test_damaged_files_and_pickles_are_refused(echo):
    np.savez("whole.npz", A)
    np.save("objects.npy", {"a": A})
    whole = Path("whole.npz").read_bytes()
    for data in [b"", b"1,2,3", whole[:100], whole.replace(b"<f8", b"<f9"), Path("objects.npy").read_bytes()]:
        Path("in.npz").write_bytes(data)
        assert "cannot read it" in echo("tensor<2x3xf32>")
