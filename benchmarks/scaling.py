"""How time and memory grow with the program: `python benchmarks/scaling.py [LAYERS] [--only REGEX]`

Each job runs through the Python API, in a forked process, on LAYERS layers and on ten times as many. A step's job is
`td.apply` without verification, on every layer. Time is CPU time. Memory is the process's peak, payload included,
less its peak on two layers. The exit status is 1 if a ratio is over 13.
"""

import argparse
import gc
import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import transform_dsl as td

T = TypeVar("T")
TARGET = 13
FEW = 2  # layers

# As in torch-mlir's output, all layers share their constants and empty tensors. A layer turns %xN into %xM.
HEAD = """#id = affine_map<(i, j) -> (i, j)>
!t = tensor<8x8xf32>
func.func @f(%x0: !t, %w: !t) -> !t {
  %zero = arith.constant 0.0 : f32
  %gain = arith.constant 0.001 : f32
  %empty = tensor.empty() : !t
"""
# The small gain and the tanh keep values finite and rounding errors small at any depth, so verification can decide.
ACTIVATION = """
  %xM = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%yN, %w : !t, !t) outs(%empty : !t) {
    ^bb0(%y: f32, %bias: f32, %out: f32):
      %scaled = arith.mulf %y, %gain : f32
      %sum = arith.addf %scaled, %bias : f32
      %tanh = math.tanh %sum : f32
      linalg.yield %tanh : f32
  } -> !t"""
DENSE = f"""
  %fN = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %yN = linalg.matmul ins(%xN, %w : !t, !t) outs(%fN : !t) -> !t {ACTIVATION}"""
RESHAPED = f"""
  %cN = tensor.expand_shape %xN [[0, 1], [2]] output_shape [2, 4, 8] : !t into tensor<2x4x8xf32>
  %nN = linalg.negf ins(%cN : tensor<2x4x8xf32>) outs(%cN : tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  %yN = tensor.collapse_shape %nN [[0, 1], [2]] : tensor<2x4x8xf32> into !t {ACTIVATION}"""
BRANCHED = """
  %aN = linalg.exp ins(%xN : !t) outs(%empty : !t) -> !t
  %bN = linalg.tanh ins(%xN : !t) outs(%empty : !t) -> !t
  %xM = linalg.div ins(%bN, %aN : !t, !t) outs(%empty : !t) -> !t"""
SOFTMAX = """
  %unusedN = arith.addf %xN, %w : !t
  %xM = linalg.softmax dimension(1) ins(%xN : !t) outs(%empty : !t) -> !t"""

MM = "match: {op: linalg.matmul, as: mm}"
ACT = "match: {op: linalg.generic, as: act}"
LOOPS = "match: {kind: loop, as: loops}"
TILE = "tile: {target: mm, sizes: [4, 0, 0]}"
PACK = "pack: {target: mm, sizes: [4, 4, 0]}"
UNPACKS = "match: {op: linalg.unpack, as: unpacks}"

Job = Callable[[td.Module], Callable[[], object]]  # gives the call to measure


def recipe(*steps: str) -> td.Recipe:
    sequence = "sequences: {rows: {inputs: [mm], steps: [" + TILE + "]}}\n" if "include" in "".join(steps) else ""
    return td.parse_recipe(f"version: 1\n{sequence}steps: [{', '.join(steps)}]")


def for_each(step: str) -> str:
    return f"foreach: {{target: mm, steps: [{step}]}}"


def applying(*steps: str) -> Job:
    return lambda module: partial(td.apply, recipe(*steps), module, verify="none")


def verifying(module: td.Module) -> Callable[[], object]:
    tiled = td.apply(recipe(MM, TILE), module, verify="none").module

    def verify() -> None:
        verdict = td.verify(module, tiled)
        assert verdict.status == "equal", verdict

    return verify


class Stage(NamedTuple):
    """Jobs that start from one payload: a chain of this layer, after these steps."""

    layer: str
    steps: list[str]
    jobs: dict[str, Job]


STAGES = [
    Stage(DENSE, [], {
        "read": lambda module: partial(td.parse_module, str(module)),
        "print": lambda module: partial(str, module),
        "match": applying("match: {kind: contraction, shape: [8, 8], dims: [m, n, k]}"),
        "producer": applying(MM, "producer: {target: mm, operand: 2}"),
        "consumers": applying(MM, "consumers: {target: mm}"),
        "parent": applying(MM, "parent: {target: mm, unique: true}"),
        "split_handle": applying(MM, for_each("split_handle: {target: mm, as: [one]}")),
        "merge_handles": applying(MM, ACT, "merge_handles: {handles: [mm, act, mm], unique: true}"),
        "foreach": applying(MM, for_each(TILE)),
        "alternatives": applying(MM, for_each(f"alternatives: {{options: [[{TILE}, decompose: {{target: mm}}], []]}}")),
        "include": applying(MM, for_each("include: {sequence: rows, inputs: {mm: mm}}")),
        "expect": applying(MM, "expect: {target: mm, kind: contraction}"),
        "print (step)": applying(MM, "print: {target: mm}"),
        "tile": applying(MM, TILE),
        "tile_reduction": applying(MM, "tile_reduction: {target: mm, sizes: [0, 0, 4]}"),
        "split_reduction": applying(MM, "split_reduction: {target: mm, factor: 2}"),
        "split": applying(MM, "split: {target: mm, dim: 0, at: 3}"),
        "interchange": applying(MM, "interchange: {target: mm, order: [2, 0, 1]}"),
        "generalize": applying(MM, "generalize: {target: mm}"),
        "to_loops": applying(MM, "to_loops: {target: mm}"),
        "fuse": applying(ACT, "fuse: {target: act, sizes: [4], stop_at: linalg.generic}"),
        "fuse (all in one loop)": applying(
            "match: {op: linalg.generic, index: -1, as: last}", "fuse: {target: last, sizes: [4]}"
        ),
        "collapse": applying(ACT, "collapse: {target: act}"),
        "pack": applying(MM, PACK),
        "pad": applying(MM, "pad: {target: mm, multiple_of: [3]}"),
        "vectorize": applying("vectorize: {}"),
        "cse": applying("cse: {}"),
        "verify": verifying,
        "compile": lambda module: partial(td.compile, module),
    }),
    Stage(DENSE, [MM, "tile: {target: mm, sizes: [3]}"], {
        "peel": applying(LOOPS, "peel: {target: loops}"),
        "fuse_producer": applying(
            LOOPS, "match: {op: linalg.fill, as: fills}", "fuse_producer: {target: fills, into: loops}"
        ),
        "fuse_consumer": applying(ACT, "fuse_consumer: {target: act}"),
        "insert_to_copy": applying("match: {op: tensor.insert_slice, as: ops}", "insert_to_copy: {target: ops}"),
        "unroll": applying(LOOPS, "unroll: {target: loops, factor: 2}"),
        "canonicalize": applying("canonicalize: {}"),
    }),
    Stage(DENSE, [MM, "tile: {target: mm, sizes: [4, 0, 4], order: [2, 0]}"], {
        "unroll_and_jam": applying(
            MM, "parent: {target: mm, kind: loop, level: 2, as: rows}", "unroll_and_jam: {target: rows, factor: 2}"
        ),
        "hoist": applying("hoist: {}"),
        "licm": applying("licm: {}"),
    }),
    Stage(DENSE, [MM, "tile: {target: mm, sizes: [4], loop: forall}"], {
        "forall_to_for": applying(LOOPS, "forall_to_for: {target: loops}"),
    }),
    Stage(DENSE, [MM, PACK], {
        "pack_transpose": applying(UNPACKS, "pack_transpose: {target: unpacks, outer_order: [1, 0]}"),
        "pack_propagate": applying("pack_propagate: {}"),
        "lower_pack": applying(UNPACKS, "lower_pack: {target: unpacks}"),
    }),
    Stage(DENSE, [MM, "pad: {target: mm, multiple_of: [3]}"], {
        "lower_pad": applying("match: {op: tensor.pad, as: pads}", "lower_pad: {target: pads}"),
    }),
    Stage(DENSE, [MM, "pad: {target: mm, multiple_of: [3]}", "pack: {target: mm, sizes: [3]}"], {
        "fold_packs": applying("fold_packs: {}"),
    }),
    Stage(DENSE, [MM, "vectorize: {target: mm}"], {
        "unroll_vector": applying(
            "match: {op: vector.contract, as: ops}", "unroll_vector: {target: ops, shape: [4, 8, 8]}"
        ),
    }),
    Stage(RESHAPED, [], {"fuse_reshapes": applying("fuse_reshapes: {}")}),
    Stage(BRANCHED, [], {"fuse_elementwise": applying("fuse_elementwise: {}")}),
    Stage(BRANCHED, ["match: {op: [linalg.exp, linalg.tanh], as: ops}", "tile: {target: ops, threads: [2]}"], {
        "fuse_sibling": applying(
            "match: {kind: loop, contains: linalg.exp, as: first}",
            "match: {kind: loop, contains: linalg.tanh, as: second}",
            "fuse_sibling: {target: second, into: first}",
        ),
    }),
    Stage(SOFTMAX, [], {
        "decompose": applying("match: {op: linalg.softmax, as: ops}", "decompose: {target: ops}"),
        "dce": applying("dce: {}"),
    }),
]  # fmt: skip


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def payload(stage: Stage, layers: int) -> td.Module:
    chain = "".join(stage.layer.replace("N", str(n)).replace("M", str(n + 1)) for n in range(layers))
    module = td.parse_module(f"{HEAD}{chain}\n  return %x{layers} : !t\n}}")
    return td.apply(recipe(*stage.steps), module, verify="none").module if stage.steps else module


def forked(work: Callable[[], T]) -> T:
    """Its result, worked out in a copy of this process."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    child.start()
    sender.close()  # so that a child's failure ends the wait
    result: T = receiver.recv()
    child.join()
    return result


def cost(job: Job, module: td.Module) -> Cost:
    call = job(module)
    start = time.process_time()
    call()
    return Cost(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def costs(stage: Stage, layers: int) -> Iterator[Cost]:
    module = payload(stage, layers)
    gc.collect()  # or the first collection in each job would pay for the set-up
    return (forked(partial(cost, job, module)) for job in stage.jobs.values())


def print_rows(stage: Stage, layers: int) -> float:
    """Gives the worst ratio."""
    for job in stage.jobs.values():  # imports what it needs
        job(payload(stage, FEW))()
    bases, smalls = forked(lambda: list(costs(stage, FEW))), forked(lambda: list(costs(stage, layers)))
    worst = 0.0
    for name, base, *pair in zip(stage.jobs, bases, smalls, costs(stage, 10 * layers)):
        small, large = (Cost(each.seconds, each.megabytes - base.megabytes) for each in pair)
        ratios = [more / less for less, more in zip(small, large)]
        worst = max(worst, *ratios)
        shown = [f"{each.seconds:.2f} s, {each.megabytes:,.0f} MB" for each in (small, large)]
        print(f"| {' | '.join([name, *shown, *(f'{ratio:.1f}' for ratio in ratios)])} |", flush=True)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=int, nargs="?", default=2000)
    parser.add_argument("--only", default="", metavar="REGEX", help="the jobs to run")
    arguments = parser.parse_args()
    layers, worst = arguments.layers, 0.0
    print(f"| Job | {layers:,} layers | {10 * layers:,} layers | Time ratio | Memory ratio |\n|---|--:|--:|--:|--:|")
    for stage in STAGES:
        if jobs := {name: job for name, job in stage.jobs.items() if re.search(arguments.only, name)}:
            worst = max(worst, forked(partial(print_rows, stage._replace(jobs=jobs), layers)))
    sys.exit(worst > TARGET)


if __name__ == "__main__":
    main()
