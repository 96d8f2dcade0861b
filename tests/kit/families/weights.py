"""Prefetching constant weights."""

from kit.cases import VERIFIED, Theme, share, some
from kit.steps import drawn


@drawn(1, anywhere=False)
def prefetch(c):
    return {"least_bytes": 1}


def _weighted(w, _):
    depth, columns = w.rng.choice([2, 3, 8]), w.rng.choice([5, 8, 12])
    rows = w.size()
    source, like = w.argument((rows, depth), "f32"), w.tensor((depth, columns), "f32", (depth, columns))
    entries = [[w.rng.randint(-9, 9) / 4 for _ in range(columns)] for _ in range(depth)]
    weights = w.define(like, f"arith.constant dense<{entries}> : {like.type}")
    start = w.filled((rows, columns), "f32")
    operands = f"ins({source.name}, {weights.name} : {source.type}, {weights.type}) outs({start.name} : {start.type})"
    return [w.define(start, f"linalg.matmul {operands} -> {start.type}")]


def _panels(rng):
    params = {"rows": rng.randint(1, 3), "cols": rng.choice([2, 4]), "panels": rng.randint(1, 2)}
    return [
        {"match": {"kind": "contraction", "as": "mm"}},
        {"include": {"file": "parts/products", "inputs": {"products": "mm"}, "params": params}},
    ]


THEMES = {
    "weights": Theme(
        [some([_weighted])], [_panels, some("prefetch")], ("f32",), share=share(8, (*VERIFIED, "native"), prefetch=2)
    ),
}
