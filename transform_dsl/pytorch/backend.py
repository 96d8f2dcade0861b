"""The back end that `torch.compile` finds as "transform_dsl". It compiles a graph for each set of shapes it meets."""

from __future__ import annotations

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from transform_dsl.errors import BadInput, Bug, Error
from transform_dsl.execute import dtype_of
from transform_dsl.ir import Type
from transform_dsl.native import MAX_THREADS, compile_module
from transform_dsl.native.arrays import Array
from transform_dsl.native.runtime.calling import LoadedKernel
from transform_dsl.pytorch.cache import KernelCache, key_of
from transform_dsl.pytorch.exporting import exported
from transform_dsl.pytorch.extra import require_extra, torch
from transform_dsl.pytorch.options import Options
from transform_dsl.pytorch.weights import Fingerprint, fingerprint, is_weight, memory_of, row_major

_MOST_CHANGES = 1  # a weight that changes more often becomes an argument
_TRUSTED_MODULES = ("torch", "_operator", "math", "builtins")


def compile_graph(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Any:
    """What `torch.compile` calls with each graph that it captures. Its `mode` makes no difference here."""
    require_extra("torch.compile with this back end")
    return CompiledGraph(graph, examples, Options.checked(options or {}))


class _Specialized(NamedTuple):
    """A kernel for one set of shapes, numbers and constant weights."""

    kernel: LoadedKernel
    passed: list[int]  # the positions of the graph's inputs that it takes
    outputs: list[Any]  # as `_described` gives them

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        tensors = [each for each in self.outputs if isinstance(each, dict)]
        results = [torch.empty(it["shape"], dtype=getattr(torch, it["dtype"]), device="cpu") for it in tensors]
        arguments, types = [row_major(inputs[position]) for position in self.passed], self.kernel.function.signature
        self.kernel(*map(_array, arguments, types.inputs), out=[*map(_array, results, types.results)])
        laid_out = (
            result
            if result.stride() == (*it["strides"],)
            else result.new_empty_strided(it["shape"], it["strides"]).copy_(result)
            for result, it in zip(results, tensors)
        )
        return [next(laid_out) if isinstance(each, dict) else each for each in self.outputs]


def _array(tensor: Any, type: Type) -> Array:
    """A view that is valid while the tensor lives. DLPack would add much to the time of a small graph."""
    return np.ndarray(tensor.shape, dtype_of(type.element), memory_of(tensor))


class CompiledGraph:
    """Runs a graph as a kernel, or in PyTorch where it cannot. `kernels` has None for the shapes that PyTorch runs."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Options) -> None:
        self.graph, self.options = graph, options
        self.kernels: dict[Hashable, _Specialized | None] = {}
        nodes = graph.graph.find_nodes(op="placeholder")
        # torch.compile passes a Python float that varies as a tensor.
        self._floats = {
            i for i, node in enumerate(nodes) if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", 0)
        }
        self._constants: dict[int, Fingerprint | None] = {i: None for i, it in enumerate(examples) if is_weight(it)}
        self._changes: Counter[int] = Counter()
        self._called = {_name_of(node) for node in graph.graph.nodes if node.op.startswith("call_")}
        self._lock, self._has_warned = threading.Lock(), False

    def __call__(self, *inputs: Any) -> Any:
        try:
            if specialized := self._specialized(inputs):
                return specialized(inputs)
        except Error as error:
            results = self.graph(*inputs)  # if the inputs are at fault, PyTorch raises its own error
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(f"transform_dsl leaves a graph to PyTorch: {error}", stacklevel=2)
            return results
        return self.graph(*inputs)

    def _specialized(self, inputs: Sequence[Any]) -> _Specialized | None:
        tensors = [it for it in inputs if isinstance(it, torch.Tensor)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            raise BadInput("it needs gradients", fix="for inference, call the model under torch.no_grad()")
        if torch.autograd.forward_ad._current_level >= 0:
            raise BadInput("it needs forward-mode gradients", fix="for inference, call the model outside dual_level()")
        if "as_strided" in self._called and any(tensor.storage_offset() for tensor in tensors):
            raise BadInput("as_strided may read the memory before an input, which is a slice", fix="pass its clone()")
        for tensor in tensors:
            if (
                type(tensor) not in (torch.Tensor, torch.nn.Parameter)
                or tensor.layout != torch.strided
                or not tensor.is_cpu
            ):
                kind = f"{type(tensor).__name__} of layout {tensor.layout} on {tensor.device}"
                raise BadInput(f"one of its inputs is a {kind}", fix="use plain, dense tensors on the CPU")
        threads = self.options.threads or min(torch.get_num_threads(), MAX_THREADS)
        signature = (threads, *(self._signature(position, value) for position, value in enumerate(inputs)))
        with self._lock:
            self._watch_weights(inputs)
            if signature not in self.kernels:
                if len(self.kernels) >= self.options.max_shapes:
                    cause = f"it has been compiled for {len(self.kernels)} sets of shapes, and further ones are not"
                    raise BadInput(cause, fix="pad the inputs to a few shapes, or raise the option max_shapes")
                try:
                    self.kernels[signature] = self._cached_or_compiled(inputs, signature, threads)
                except Error:
                    self.kernels[signature] = None
                    raise
            return self.kernels[signature]

    def _signature(self, position: int, value: Any) -> Hashable:
        if not isinstance(value, torch.Tensor):
            return repr(value)
        return repr(value.item()) if position in self._floats else (value.shape, value.stride(), value.dtype)

    def _watch_weights(self, inputs: Sequence[Any]) -> None:
        """Drop the kernels if they hold a weight that has changed, or whose changes can no longer be seen."""
        for position, old in list(self._constants.items()):
            if (new := fingerprint(inputs[position])) is None or new != old:
                self.kernels = {signature: None for signature, each in self.kernels.items() if each is None}
                self._constants[position] = new
                self._changes[position] += old is not None
                if new is None or self._changes[position] > _MOST_CHANGES:
                    del self._constants[position]

    def _cached_or_compiled(self, inputs: Sequence[Any], signature: Hashable, threads: int) -> _Specialized:
        _check_has_no_effects(self.graph)
        tensors = [i for i, it in enumerate(inputs) if isinstance(it, torch.Tensor) and i not in self._floats]
        passed = [position for position in tensors if position not in self._constants]
        folder = self.options.cache if _is_self_contained(self.graph) else None
        cache, key = folder and KernelCache(folder, self.options.cache_limit), ""
        if cache:
            autocast = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
            settings = torch.__version__, version("torch-mlir"), torch.get_default_dtype(), autocast
            key = key_of(self.graph.code, signature, self._constants, self.options.schedule, settings)
            if found := cache.load(key):
                return _Specialized(found[0], passed, found[1])
        frozen = [number for number, position in enumerate(tensors) if position in self._constants]
        module = exported(self._on_tensors(inputs, tensors), [inputs[position] for position in tensors], {}, frozen)
        expected = self.graph(*inputs)  # the export has shown that this changes nothing
        _check_are_new(self.graph, inputs, expected)
        try:
            kernel = compile_module(self.options.scheduled(module), threads=threads)
            specialized = _Specialized(kernel, passed, [_described(output) for output in expected])
            _check_agree(self.graph, specialized(inputs), expected)
        except Error:
            raise
        except Exception as error:  # the model still runs, in PyTorch
            raise Bug(f"internal error: {error!r}", fix="please report it with the model") from error
        if cache:
            cache.save(key, kernel, specialized.outputs)
        return specialized

    def _on_tensors(self, inputs: Sequence[Any], positions: Sequence[int]) -> Callable[..., Any]:
        """The graph as a function of the inputs at these positions, with the others fixed."""
        fixed = dict(enumerate(inputs)) | {i: SimpleNamespace(item=inputs[i].item().__pos__) for i in self._floats}
        return lambda *tensors: self.graph.forward(*(fixed | dict(zip(positions, tensors))).values())


def _is_self_contained(graph: Any) -> bool:
    """Whether the graph's code says all that it does. That of a user's own function or op could change unnoticed."""

    def is_pytorchs(function: Any) -> bool:
        module = getattr(function, "__module__", None) or ""
        is_custom_op = module.startswith("torch._ops.") and module != "torch._ops.aten"
        return module.partition(".")[0] in _TRUSTED_MODULES and not is_custom_op

    nodes = [node for node in graph.graph.nodes if node.op not in ("placeholder", "call_method", "output")]
    return all(node.op == "call_function" and is_pytorchs(node.target) for node in nodes)


def _described(output: Any) -> Any:
    """As JSON data: a tensor's form, or a number itself."""
    if not isinstance(output, torch.Tensor):
        return output
    strides = torch.empty_like(output, device="meta").stride()  # dense, and in the order that PyTorch chose
    return {"shape": output.shape, "strides": strides, "dtype": str(output.dtype).removeprefix("torch.")}


def _name_of(node: Any) -> str:
    """The function or method that it calls, with no overload."""
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _output_op(graph: Any, position: int) -> str:
    return _name_of(graph.graph.output_node().args[0][position])


def _check_has_no_effects(graph: Any) -> None:
    """These effects are dropped on the way to a module."""
    fix = "move that into a function marked @torch.compiler.disable"
    if any(_name_of(node) == "_assert_async" for node in graph.graph.nodes):  # what `assert tensor` becomes
        raise BadInput("it asserts something about a tensor's values", fix=fix)
    modes = [node.args[0] for node in graph.graph.nodes if _name_of(node) == "_set_grad_enabled"]
    if modes and modes[-1] != torch.is_grad_enabled():
        raise BadInput("set_grad_enabled changes the mode for the code after it", fix=fix)


def _check_are_new(graph: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """A kernel's results are new tensors, so a later write to one would not reach the tensor that it should view."""
    seen = {id(it.untyped_storage()) for it in inputs if isinstance(it, torch.Tensor)}
    for position, output in enumerate(outputs):
        if isinstance(output, torch.Tensor):
            if id(output.untyped_storage()) in seen:
                cause = f"{_output_op(graph, position)} gives a view of an input or of another result"
                raise BadInput(cause, fix="return its clone()")
            seen.add(id(output.untyped_storage()))
        elif not isinstance(output, int | float | None):
            raise BadInput(f"{_output_op(graph, position)} gives a {type(output).__name__}", fix="return only tensors")


def _check_agree(graph: Any, results: Sequence[Any], expected: Sequence[Any]) -> None:
    """The proof starts from what torch-mlir wrote. This catches gross errors before that, on the first inputs."""
    for position, (got, want) in enumerate(zip(results, expected)):
        if not isinstance(want, torch.Tensor) or torch.equal(got, want):
            continue
        if want.is_floating_point():
            scale = want.double().nan_to_num(0, 0, 0).abs().max().item()
            slack = max(1e-2, 16 * torch.finfo(want.dtype).eps) * scale + 1e-5
            if torch.allclose(got.double(), want.double(), rtol=0, atol=slack, equal_nan=True):
                continue
        cause = f"the result of {_output_op(graph, position)} differs from PyTorch's, as torch-mlir lowers the graph"
        raise BadInput(cause, fix="if the model is numerically stable, please report it")
