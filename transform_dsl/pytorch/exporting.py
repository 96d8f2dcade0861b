"""From a PyTorch model to a module, through `torch.export` and torch-mlir.

The weights pass through torch-mlir as arguments and become constants afterwards, so they are never written as text.
"""

from __future__ import annotations

import re
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from transform_dsl.dialects.arith import Arith, Constant, constant_int, lanewise
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Func, entry_function
from transform_dsl.dialects.misc import Assert
from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import BadInput
from transform_dsl.ir import Block, Dense, FunctionType
from transform_dsl.pytorch.decompositions import decompositions
from transform_dsl.pytorch.extra import require_extra, torch
from transform_dsl.pytorch.precomputing import precomputed
from transform_dsl.pytorch.weights import memory_of, row_major
from transform_dsl.rewrite import Rewriter

_PIPELINE = (
    "builtin.module(func.func(torch-match-quantized-custom-ops),torchdynamo-export-to-torch-backend-pipeline,"
    "torch-backend-to-linalg-on-tensors-backend-pipeline)"
)
_OP_IN_LOCATION = re.compile(r"op:([\w.]+)")
_LEAVE_IT_OUT = "leave that op to PyTorch; torch.compile does so for a function marked @torch.compiler.disable"


def from_torch(model: Any, *example_inputs: Any, **keyword_inputs: Any) -> Module:
    """A module whose function `@main` is the model's forward pass, for inputs of the examples' shapes and dtypes.

    It takes the tensors among the inputs, and gives those among the outputs, in order. The weights are copied in as
    constants. Raises `BadInput`, which names the op, if the model cannot be expressed.
    """
    require_extra("reading a PyTorch model")
    if not callable(model):
        cause = f"expected a torch.nn.Module or a function, not a value of type {type(model).__name__}"
        raise BadInput(cause, fix="give the model, and then its example inputs")
    return exported(model, example_inputs, keyword_inputs)


def exported(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], frozen: Sequence[int] = ()) -> Module:
    """`frozen` has the positions of the `inputs`, which are then all tensors, that become constants like weights."""
    program = _traced(model, inputs, keywords)
    graph, signature, stored = program.graph, program.graph_signature, {**program.state_dict, **program.constants}
    _check_is_pure(program)
    tensors = []
    for node, spec in zip(graph.find_nodes(op="placeholder"), signature.input_specs):
        if isinstance(node.meta.get("val"), torch.Tensor):
            tensors.append(spec)
        else:  # the trace holds its value
            node.replace_all_uses_with(node.meta.get("val"))
            graph.erase_node(node)
    given = [position for position, spec in enumerate(tensors) if spec.kind.name == "USER_INPUT"]
    weights = {given[position]: inputs[position] for position in frozen}
    weights |= {i: stored[spec.target] for i, spec in enumerate(tensors) if spec.kind.name != "USER_INPUT"}
    output = graph.output_node()
    output.args = (tuple(node for node in output.args[0] if isinstance(node, torch.fx.Node)),)
    if not output.args[0]:
        raise BadInput("the model gives no tensor", fix="return the tensors that are wanted")
    weights |= precomputed(graph, weights)
    module = _lowered(graph)
    _check_divisors(module)
    _freeze(module, weights)
    return module


def _traced(model: Any, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    from torch_mlir.extras.fx_decomp_util import get_decomposition_table

    if not isinstance(model, torch.nn.Module):
        function, model = model, torch.nn.Module()
        model.forward = lambda *inputs, **named: function(*inputs, **named)  # a built-in has no signature
    # Export takes a tensor that it meets twice, as in attention(x, x, x), for one input.
    inputs, keywords = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, (tuple(inputs), dict(keywords)))
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns about its own code
            program = torch.export.export(model, inputs, keywords)
            return program.run_decompositions(get_decomposition_table() | decompositions())
    except Exception as error:  # the model's own code runs here
        fix = "check that the model runs on these inputs, and that its control flow does not depend on their values"
        raise BadInput(f"torch.export cannot trace the model: {_summary(error)}", fix=fix) from error


def _check_is_pure(program: Any) -> None:
    """A kernel is a function of its inputs, on the CPU, with results of known shape."""
    for node in program.graph.nodes:
        origin, values = _origin(node), torch.utils._pytree.tree_leaves(node.meta.get("val"))
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise BadInput(f"{origin} draws random numbers", fix="call model.eval(), or draw them outside the model")
        numbers = [*values, *(size for tensor in tensors for size in tensor.shape)]
        if any(isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool) for number in numbers):
            raise BadInput(f"{origin} gives a size or a number that depends on the data", fix=_LEAVE_IT_OUT)
        for tensor in tensors:
            if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_complex():
                kind = f"{tensor.layout} tensor of {tensor.dtype} on {tensor.device}"
                raise BadInput(f"{origin} is a {kind}", fix="use dense tensors of real numbers on the CPU")
    for node, spec in zip(program.graph.output_node().args[0], program.graph_signature.output_specs):
        if spec.kind.name != "USER_OUTPUT":
            changed = "an input" if spec.kind.name == "USER_INPUT_MUTATION" else spec.target or "some state"
            cause = f"{_origin(node)} changes {changed} in place"
            raise BadInput(cause, fix="call model.eval(), and return new values in place of changing inputs or buffers")


def _origin(node: Any) -> str:
    """The op as the model called it, before it was decomposed."""
    if node.op == "placeholder":
        return f"the input {node.name}"
    sources = node.meta.get("from_node") or ()
    return ".".join(str(sources[0].target if sources else node.target).split(".")[:2])  # with no overload


def _lowered(graph: Any) -> Module:
    from torch_mlir.dialects.torch import register_dialect
    from torch_mlir.extras.fx_importer import FxImporter
    from torch_mlir.ir import Context

    for node in graph.nodes:  # torch-mlir makes locations of these, so that an error can name its op
        node.meta["stack_trace"] = f'File "op:{_origin(node)}", line 1,' if node.op == "call_function" else ""
    register_dialect(context := Context())
    importer = FxImporter(context=context)
    try:
        importer.import_stateless_graph(graph, func_name="main")
    except Exception as error:
        raise BadInput(f"torch-mlir cannot read the graph: {_summary(error)}", fix=_LEAVE_IT_OUT) from error
    # In a process of its own, since it aborts on some graphs.
    tool = str(files("torch_mlir._mlir_libs").joinpath("torch-mlir-opt"))
    command = [tool, f"--pass-pipeline={_PIPELINE}", "--mlir-print-debuginfo"]
    text = importer.module.operation.get_asm(enable_debug_info=True)
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    if done.returncode:
        ops = ", ".join(dict.fromkeys(_origin(node) for node in graph.nodes if node.op == "call_function"))
        line = next((line for line in done.stderr.splitlines() if "error: " in line), "")
        named = _OP_IN_LOCATION.search(line)
        problem = line.partition("error: ")[2].partition(": %")[0][:200] or f"it ended with status {done.returncode}"
        raise BadInput(
            f"torch-mlir cannot lower {named[1] if named else f'one of {ops}'}: {problem}", fix=_LEAVE_IT_OUT
        )
    try:
        return parse_module(done.stdout, "<torch-mlir>")
    except BadInput as error:
        rest = "\n".join(done.stdout.splitlines()[error.location.line - 1 if error.location else 0 :])
        origins = dict(re.findall(rf'(?m)^(#loc\d*) = loc\("{_OP_IN_LOCATION.pattern}', done.stdout))
        origin = next((origins[alias] for alias in re.findall(r"#loc\d*", rest) if alias in origins), "the model")
        cause = f"cannot read what torch-mlir writes for {origin}: {error.cause}"
        raise BadInput(cause, fix=_LEAVE_IT_OUT) from None


def _check_divisors(module: Module) -> None:
    """PyTorch raises an error for an integer division by zero, which MLIR leaves undefined."""
    for op in module.find(Arith):
        if op.name == "arith.divsi" and not constant_int(divisor := op.inputs[1]):
            rw = Rewriter().before(op)
            is_valid = rw.emit(lanewise("arith.cmpi", divisor, rw.constant(0, divisor.type), predicate="ne"))
            rw.add(Assert(is_valid, "integer division by zero"))


def _freeze(module: Module, weights: Mapping[int, Any]) -> None:
    """Make constants of the arguments at these positions."""
    old = entry_function(module)
    assert old.body is not None
    kept = [argument for argument in old.body.arguments if argument.index not in weights]
    body = Block(argument.type for argument in kept)
    values = dict(zip(kept, body.arguments))
    for argument in old.body.arguments:
        if argument.index in weights and argument.users:
            dense = row_major(weights[argument.index])
            data = bytes(memory_of(dense))
            body.insert(constant := Constant(Dense(argument.type, data, f"weight{argument.index}" if data else None)))
            values[argument] = constant.result
    for op in old.body:
        body.insert(op.clone(values))
    module.body.insert(
        new := Func(old.symbol, FunctionType(tuple(it.type for it in kept), old.signature.results), body)
    )
    new.location = old.location
    old.detach()


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}"
