"""Sums of weights alone, such as a weight norm or a table of position biases, are worked out once by PyTorch.

`fold_constants` leaves them, since no proof could follow the rounding of a sum.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from transform_dsl.pytorch.extra import torch


def precomputed(graph: Any, weights: Mapping[int, Any]) -> dict[int, Any]:
    """Make further inputs of those sums, and give their values. Like `weights`, they go by the input's position."""
    inputs = graph.find_nodes(op="placeholder")
    values = {inputs[position]: weight for position, weight in weights.items()}
    constant = dict.fromkeys(values)
    for node in graph.nodes:
        is_op = isinstance(node.target, torch._ops.OpOverload) or node.target is operator.getitem
        if is_op and all(source in constant for source in node.all_input_nodes):
            constant[node] = None
    sums = [node for node in constant if _is_sum(node) and isinstance(node.meta.get("val"), torch.Tensor)]
    needed = set(sums)
    for node in reversed(constant):
        needed.update(node.all_input_nodes if node in needed else ())
    with torch.no_grad(), torch.autocast("cpu", enabled=False):  # the graph has its own casts
        for node in constant:
            if node in needed and node not in values:
                arguments, named = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = node.target(*arguments, **named)
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for node in sums:
        with graph.inserting_before(first):
            node.replace_all_uses_with(result := graph.placeholder(f"{node.name}_result"))
        result.meta["val"] = node.meta["val"]
    for node in reversed(constant):
        if node in needed and not node.users and node.op != "placeholder":
            graph.erase_node(node)
    return {position: values[node] for position, node in enumerate(sums, len(inputs))}


def _is_sum(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_sum(node.args[0])
    products = torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.bmm.default
    return node.target in products or torch.Tag.reduction in getattr(node.target, "tags", ())
