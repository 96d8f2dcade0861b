"""PyTorch tensors, `from_torch` and the back end for `torch.compile`."""

import os
import pkgutil
import re
import tomllib
import warnings

import numpy as np
import pytest
from support import ROOT

import transform_dsl as td
from transform_dsl.pytorch import backend

torch = pytest.importorskip("torch")
pytest.importorskip("torch_mlir")
nn = torch.nn

NOTHING = td.parse_recipe("version: 1\nallow_noop: true\nsteps: [cse: {}]")


@pytest.fixture(autouse=True)
def inference(tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSFORM_DSL_CACHE", str(tmp_path))
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "transform_dsl")
        yield


@pytest.fixture
def compilations(monkeypatch):
    """The number of arguments of each kernel that is compiled."""
    counts, compile_module = [], backend.compile_module

    def counted(module, threads):
        kernel = compile_module(module, threads=threads)
        counts.append(len(kernel.function.signature.inputs))
        return kernel

    monkeypatch.setattr(backend, "compile_module", counted)
    return counts


def compiled(model, **options):
    return torch.compile(model, backend=backend.compile_graph, options={"recipe": NOTHING} | options)


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, check_stride=True)


def test_the_entry_point_names_the_back_end():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["torch_dynamo_backends"]
    assert pkgutil.resolve_name(points["transform_dsl"]) is backend.compile_graph


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.uint8, torch.bool], ids=str)
def test_kernels_take_and_fill_tensors(dtype):
    a, b = torch.tensor([[200, 0, 3], [0, 130, 0]]).to(dtype), torch.tensor([[7, 0, 99], [1, 2, 0]]).to(dtype)
    kernel, out = td.compile(td.from_torch(lambda x, y: torch.where(x > y, x, y), a, b)), torch.empty_like(a)
    assert kernel(a, b.t().contiguous().t(), out=out) is out
    assert torch.equal(out, torch.maximum(a, b))


def test_a_memref_is_updated_in_the_tensors_own_memory():
    kernel = td.compile(td.parse_module("func.func @f(%x: f32, %m: memref<2xf32>) { linalg.fill ins(%x : f32) outs(%m : memref<2xf32>) return }"))  # fmt: skip
    kernel(5, (tensor := torch.zeros(4))[1:3])
    assert tensor.tolist() == [0, 5, 5, 0]
    for unfit in (torch.zeros(2, requires_grad=True), torch.zeros(2, dtype=torch.cfloat).conj().imag):
        with pytest.raises(td.BadInput, match="cannot share the memory of a Tensor"):
            kernel(5, unfit)


def test_from_torch_holds_the_weights_and_survives_printing():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU())
            self.register_buffer("shift", torch.randn(3, 1, 1), persistent=False)
            self.plain = torch.randn(4, 4).t()

        def forward(self, x, power, *, scale):
            y = self.layers(x) + self.shift + self.plain
            return {"y": y**power * scale, "nothing": None, "best": y.argmax(1) + torch.tensor([1, 2, 3, 4])}

    model, x, scale = Model().eval(), torch.randn(1, 2, 6, 6), torch.tensor(3.0)
    module, want = td.from_torch(model, x, 2, scale=scale), model(x, 2, scale=scale)
    model.shift.zero_()
    y, best = td.run(td.parse_module(str(module)), x.numpy(), scale.numpy())
    np.testing.assert_allclose(y, want["y"], rtol=1e-4, atol=1e-5)
    assert best.tolist() == want["best"].tolist()


def test_examples_that_are_one_tensor_stay_separate_inputs():
    layer, x, y = nn.Linear(3, 3), torch.randn(3, 3), torch.randn(3, 3)
    module = td.from_torch(lambda a, b: a - 2 * b, x, b=x)
    np.testing.assert_allclose(td.run(module, x.numpy(), y.numpy()), x - 2 * y, atol=1e-5)
    np.testing.assert_allclose(td.run(td.from_torch(layer, layer.weight), y.numpy()), layer(y), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64], ids=str)
def test_clamps_and_extremes_keep_a_nan(dtype):
    def model(x, y):
        clamps = x.clamp(-1, 2), x.clamp(3, 1), x.clamp(min=0.5), x.clamp_min(0), x.clamp_max(0), x.clamp(y, -y)
        indices = x.argmax(), x.argmin(keepdim=True), x.argmax(-1), *x.max(0), *x.min(1, keepdim=True)
        activations = nn.functional.relu6(x), nn.functional.hardtanh(x), nn.functional.hardsigmoid(x.float())
        return *clamps, *indices, *activations, x.maximum(y), x.minimum(y[0].double()), x.clamp_min(y)

    x = torch.tensor([[1, torch.nan, 9, torch.nan], [-7, 2, 9, 9], [-7, -torch.inf, torch.inf, 0]])
    x = (x if dtype.is_floating_point else x.nan_to_num(0, 99, -99)).to(dtype)
    y = x.roll(1)
    for got, want in zip(td.run(td.from_torch(model, x, y), x.numpy(), y.numpy()), model(x, y), strict=True):
        torch.testing.assert_close(torch.as_tensor(got), want, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8], ids=str)
def test_integer_divisions_are_exact(dtype):
    def model(x, y):
        truncated = [torch.div(x, it, rounding_mode="trunc") for it in (y, 200, y.short())]
        return x // y, x % y, x.fmod(y), x // 3, x % 200, x.fmod(3), 7 // y, 7 % y, x.float() // 2, *truncated

    x, y = torch.tensor([[2**62 + 1, -7, 7, -8, 2**24 + 1, -6], [3, 2, -2, -3, 1, 3]]).to(dtype)
    torch.testing.assert_close(compiled(model)(x, y), model(x, y))


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder])
def test_an_integer_division_by_zero_raises(divide, compilations):
    fast, x = compiled(lambda x, y: divide(x, y) + 1, recipe=None), torch.arange(1, 71)
    assert_same(fast(x, x.flip(0)), divide(x, x.flip(0)) + 1)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fast(x, x - 40)
    assert compilations == [2]


def test_a_window_is_cut_to_the_image():
    def model(x):
        pool = nn.functional.avg_pool2d
        return pool(x, 1280, ceil_mode=True), pool(x, (999, 3), (999, 2), 1, True), pool(x, 999, 999, 2, True, False)

    module = td.from_torch(model, x := torch.randn(1, 2, 7, 7))
    assert not re.search(r"\d{3}x", str(module))
    for got, want in zip(td.run(module, x.numpy()), model(x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)


def test_a_transposed_convolution_has_no_image_of_zeros():
    layers = [nn.ConvTranspose2d(3, 2, 2, 2), nn.ConvTranspose2d(3, 2, (4, 3), (2, 3), (1, 0), (1, 2), bias=False)]
    line, x = nn.ConvTranspose1d(4, 2, 4, 2, 3), torch.randn(2, 3, 4, 5)

    def model(x):
        return *(layer(x) for layer in layers), line(x[0])

    module = td.from_torch(model, x)
    assert "insert_slice" not in str(module)
    for got, want in zip(td.run(module, x.numpy()), model(x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_sums_of_weights_are_worked_out_once():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
            self.low = nn.Parameter(torch.randn(4, 2))

        def forward(self, x):
            variance, mean = torch.var_mean(self.low, 1)
            return self.layer(x) + self.low @ self.low.t() * variance, mean

    module = td.from_torch(model := Model(), x := torch.randn(4, 4))
    assert '"reduction"' not in str(module)
    assert str(module).count("linalg.matmul") == 1
    for got, want in zip(td.run(module, x.numpy()), model(x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_linear_layer_is_one_matmul_for_any_layout():
    layer, x = nn.Linear(4, 5).requires_grad_(False), torch.randn(2, 3, 4)
    for function in (
        layer,
        lambda x: layer(x.transpose(0, 1)),
        lambda x: nn.functional.linear(x[0, 0], layer.weight[0]),
    ):
        module = td.from_torch(function, x)
        assert "batch_matmul" not in str(module)
        np.testing.assert_allclose(td.run(module, x.numpy()), function(x), atol=1e-5)


def test_constants_that_torch_mlir_makes_keep_their_data():
    x = torch.arange(12.0).reshape(3, 4)
    assert td.run(td.from_torch(lambda x: x.as_strided((2, 2), (1, 5)) + 1, x), x.numpy()).tolist() == [[1, 6], [2, 7]]


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_torch_nn(norm_first, compilations):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu" if norm_first else "relu", batch_first=True, norm_first=norm_first).eval()  # fmt: skip
    for parameter in layer.parameters():
        parameter.normal_(std=0.5)

    def model(x, padding):
        masked = layer(x, src_key_padding_mask=padding) if norm_first else layer(x, torch.ones(3, 3).triu(1).bool())
        return layer.self_attn(masked, masked, masked)

    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False, True, False]])
    assert_same(compiled(model)(x, padding), model(x, padding))
    assert compilations


def test_a_whole_model_with_new_shapes_and_a_graph_break(compilations):
    first, second = nn.Linear(8, 20), nn.Linear(20, 4)

    def model(x, gain):
        y = first(x).relu()
        torch._dynamo.graph_break()
        return (second(y) * gain).t(), x.shape[0] + 1

    fast = compiled(model, recipe=None)
    for rows, gain in [(2, 0.5), (3, 1.5), (5, 2.5), (5, 3.5), (3, 1.5)]:
        x = torch.randn(rows, 8)
        assert_same(fast(x, gain), model(x, gain))
    assert compilations == [1] * 7  # the weights are constants


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": lambda layer: layer.weight.data[1, 2].add_(5),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(4, 4)),
    "new view": lambda layer: setattr(layer.weight, "data", layer.weight.data.t()),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(4, 4))),
    "through NumPy": lambda layer: layer.weight.detach().numpy().__imul__(3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_weights_are_never_stale(change, compilations):
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = compiled(layer)
    for _ in range(5):
        assert_same(fast(x), layer(x))
        CHANGES[change](layer)
    assert compilations[0] == 1
    assert compilations[-1] == 2 or change == "new view"  # the weight has become an argument
    assert len(compilations) <= 4


@pytest.mark.parametrize("is_detached", [True, False])
def test_a_weight_that_a_dlpack_view_holds(is_detached):
    layer, x = nn.Linear(4, 4).requires_grad_(is_detached), torch.randn(2, 4)
    view, fast = np.from_dlpack(layer.weight.detach() if is_detached else layer.weight), compiled(layer)
    for _ in range(2):
        assert_same(fast(x), layer(x))
        view += 1


@pytest.mark.skipif(not os.path.exists("/proc/self/pagemap"), reason="needs Linux")
@pytest.mark.parametrize("change", ["the tensor", "the array", "the file", "a shared mapping"])
def test_a_weight_that_is_mapped_from_a_file(change, compilations, tmp_path):
    layer, x, path = nn.Linear(64, 64, bias=False), torch.randn(2, 64), tmp_path / "the weights"
    layer.weight.numpy().tofile(path)
    array = np.memmap(path, np.float32, "r+" if change == "a shared mapping" else "c", shape=(64, 64))
    layer.weight, fast = nn.Parameter(torch.from_numpy(array)), compiled(layer)
    for _ in range(3):
        for _ in range(2):
            assert_same(fast(x), layer(x))
        if change == "the file":
            np.memmap(path, np.float32, "r+")[-1] += 5
        else:
            (layer.weight.data if change == "the tensor" else array)[-1, -1] += 5
    assert compilations == {"the file": [1, 1, 2], "a shared mapping": [2]}.get(change, [1, 2])


def test_a_weight_that_two_graphs_share_or_that_numpy_holds():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    bias, functions = layer.bias.detach().numpy(), [lambda x: layer(x) + 1, lambda x: layer(x) * 2]
    pairs = [(compiled(function), function) for function in functions]
    for _ in range(2):
        for fast, function in pairs:
            assert_same(fast(x), function(x))
        layer.weight.data.neg_()
        bias += 1


@pytest.mark.parametrize(
    ("function", "named"),
    [(lambda x: torch.linalg.inv(x) + 1, "linalg_inv"), (lambda x: torch.fft.fft(x).real * 2, "fft"), (lambda x: x.kthvalue(2)[0], "kthvalue"),
     (lambda x: nn.functional.dropout(x), "dropout draws random"), (lambda x: x.add_(1) * 2, "add_ changes"), (lambda x: (x.t(), x + 1), "t gives a view")],
)  # fmt: skip
def test_what_cannot_be_taken_runs_in_pytorch_with_one_warning(function, named):
    fast, x = compiled(function), torch.randn(3, 3)
    ours, theirs = x.clone(), x.clone()
    with pytest.warns(UserWarning, match=f"leaves a graph to PyTorch: .*{named}") as caught:
        for seed in range(3):
            assert_same((torch.manual_seed(seed), fast(ours))[1], (torch.manual_seed(seed), function(theirs))[1])
    assert len(caught) == 1
    assert_same(ours, theirs)


def test_gradients_and_bad_indices_are_left_to_pytorch():
    table = nn.Embedding(5, 3)
    fast = compiled(table)
    assert_same(fast(torch.tensor([4, 0])), table(torch.tensor([4, 0])))
    with pytest.raises(IndexError):
        fast(torch.tensor([5, 0]))
    with torch.enable_grad(), pytest.warns(UserWarning, match="no_grad"):
        fast(torch.tensor([1, 1])).sum().backward()
    assert table.weight.grad[1].tolist() == [2] * 3


def test_a_tangent_is_not_lost():
    fast, dual = compiled(lambda x: x * 2), torch.autograd.forward_ad
    fast(torch.ones(3))
    with dual.dual_level(), pytest.warns(UserWarning, match="forward-mode"):
        assert dual.unpack_dual(fast(dual.make_dual(torch.ones(3), torch.ones(3)))).tangent.tolist() == [2] * 3


def test_as_strided_counts_from_the_start_of_the_storage():
    fast, x = compiled(lambda x: x.as_strided((2,), (1,), 1) * 2), torch.arange(8.0)
    assert fast(x[:4]).tolist() == [2, 4]
    with pytest.warns(UserWarning, match="as_strided"):
        assert fast(x[3:7]).tolist() == [2, 4]


def test_an_assertion_still_fails():
    def model(x):
        torch._assert_async((x > 0).all(), "not positive")
        return x * 2

    fast = compiled(model)
    with pytest.warns(UserWarning, match="asserts"):
        assert fast(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="not positive"):
        fast(-torch.ones(2))


def test_a_switch_of_the_gradient_mode_lasts(compilations):
    fast = compiled(lambda x: (torch.set_grad_enabled(False), x * 2)[1])
    with pytest.warns(UserWarning, match="set_grad_enabled"):
        for _ in range(2):
            with torch.enable_grad():
                fast(torch.ones(2))
                assert not torch.is_grad_enabled()
    with torch.enable_grad():
        assert compiled(torch.no_grad()(lambda x: x * 3))(torch.ones(2)).tolist() == [3, 3]
    assert compilations == [1]


def test_a_wrong_lowering_is_caught(monkeypatch):
    exported = backend.exported
    monkeypatch.setattr(backend, "exported", lambda _, *rest: exported(torch.cos, *rest))
    with pytest.warns(UserWarning, match="sin differs from PyTorch's"):
        assert_same(compiled(lambda x: x.sin())(torch.zeros(3)), torch.zeros(3))


def test_a_bug_in_a_step_leaves_the_graph_to_pytorch(monkeypatch):
    monkeypatch.setattr(backend.Options, "scheduled", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="internal error: ZeroDivisionError"):
        assert_same(compiled(lambda x: x + 1)(torch.zeros(3)), torch.ones(3))


def test_shapes_past_the_limit_run_in_pytorch(compilations):
    fast = compiled(lambda x: x + 1, max_shapes=1)
    with pytest.warns(UserWarning, match="max_shapes"):
        assert [fast(torch.zeros(size)).sum() for size in (2, 3, 4, 5)] == [2, 3, 4, 5]
    assert len(compilations) == 2  # torch.compile makes one graph for the first size, and one for all others


def test_the_cache_goes_by_content(compilations, tmp_path):
    def run(seed, **options):
        torch.compiler.reset()
        torch.manual_seed(seed)
        layer, x = nn.Linear(4, 4), torch.randn(2, 4)
        assert_same(compiled(layer, **options)(x), layer(x))
        return len(compilations)

    assert [run(0), run(0), run(1), run(0, recipe="mlp"), run(0), run(0, cache=None)] == [1, 1, 2, 3, 3, 4]
    assert [run(0, recipe=None), run(0, recipe=None, algebraic=True), run(0, recipe=None)] == [5, 6, 6]
    assert len(os.listdir(tmp_path)) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [({"recipie": "mlp"}, "did you mean 'recipe'"), ({"recipe": "nope"}, "no recipe file"), ({"algebraic": "no"}, "expected bool"),
     ({"recipe": "mlp", "params": {"row": 1}}, "rows"), ({"recipe": "mlp", "algebraic": True}, "drop one")],
)  # fmt: skip
def test_a_mistake_in_the_options_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, **options)(torch.zeros(1))
