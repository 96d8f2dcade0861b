"""How time and memory grow with the program: `python benchmarks/scaling.py [LAYERS] [--only REGEX]`

Each job runs on LAYERS layers and on ten times as many. Its time is the median CPU time of five runs, each in a new
forked process, with the cycle collector off as in `timeit`. A step is timed alone, without the steps that select its
targets. Memory is the peak that `tracemalloc` sees, payload included. The exit status is 1 if a ratio is over 13.
"""

import argparse
import gc
import multiprocessing
import re
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import transform_dsl as td
from transform_dsl.recipe import run_recipe

T = TypeVar("T")
TARGET = 13
RUNS = 5

# As in torch-mlir's output, all layers share their constants and empty tensors. A layer turns %xN into %xM.
HEAD = """#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (j)>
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

BIASED = """
  %bN = arith.constant dense<N.5> : tensor<8xf32>
  %xM = linalg.generic {indexing_maps = [#id, #row, #id], iterator_types = ["parallel", "parallel"]}
      ins(%xN, %bN : !t, tensor<8xf32>) outs(%empty : !t) {
    ^bb0(%x: f32, %bias: f32, %out: f32):
      %sum = arith.addf %x, %bias : f32
      linalg.yield %sum : f32
  } -> !t"""
# A loop of one trip, with constants, casts and reshapes that cancel.
UNTIDY = """
  %startN = arith.constant 0 : index
  %endN = arith.constant 1 : index
  %loopN = scf.for %i = %startN to %endN step %endN iter_args(%t = %xN) -> !t {
    %flat = tensor.collapse_shape %t [[0, 1]] : !t into tensor<64xf32>
    %square = tensor.expand_shape %flat [[0, 1]] output_shape [8, 8] : tensor<64xf32> into !t
    %new = linalg.exp ins(%square : !t) outs(%empty : !t) -> !t
    scf.yield %new : !t
  }
  %hiddenN = tensor.cast %loopN : !t to tensor<?x8xf32>
  %xM = tensor.cast %hiddenN : tensor<?x8xf32> to !t"""
CONVOLVED = """
  %imageN = tensor.expand_shape %xN [[0, 1], [2, 3]] output_shape [1, 8, 8, 1] : !t into tensor<1x8x8x1xf32>
  %paddedN = tensor.pad %imageN low[0, 1, 1, 0] high[0, 1, 1, 0] {
    ^bb0(%n: index, %i: index, %j: index, %c: index):
      tensor.yield %zero : f32
  } : tensor<1x8x8x1xf32> to tensor<1x10x10x1xf32>
  %filterN = arith.constant dense<N.5> : tensor<1x3x3x1xf32>
  %convN = linalg.conv_2d_nhwc_fhwc ins(%paddedN, %filterN : tensor<1x10x10x1xf32>, tensor<1x3x3x1xf32>)
      outs(%imageN : tensor<1x8x8x1xf32>) -> tensor<1x8x8x1xf32>
  %xM = tensor.collapse_shape %convN [[0, 1], [2, 3]] : tensor<1x8x8x1xf32> into !t"""
WEIGHTS = ", ".join(["[N.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]"] * 8)
WEIGHTED = f"""
  %wN = arith.constant dense<[{WEIGHTS}]> : !t
  %tN = linalg.transpose ins(%wN : !t) outs(%empty : !t) permutation = [1, 0]
  %fN = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %yN = linalg.matmul ins(%xN, %tN : !t, !t) outs(%fN : !t) -> !t
  %xM = linalg.map ins(%yN : !t) outs(%empty : !t) (%y: f32, %out: f32) {{
    %scaled = arith.mulf %y, %gain : f32
    linalg.yield %scaled : f32
  }}"""
ATTENDED = """
  %pN = linalg.softmax dimension(1) ins(%xN : !t) outs(%empty : !t) -> !t
  %fN = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %xM = linalg.matmul ins(%pN, %w : !t, !t) outs(%fN : !t) -> !t"""
BUFFERED = """
  %mN = memref.alloc() : memref<8x8xf32>
  bufferization.materialize_in_destination %xN in writable %mN : (!t, memref<8x8xf32>) -> ()
  linalg.tanh ins(%mN : memref<8x8xf32>) outs(%mN : memref<8x8xf32>)
  %xM = bufferization.to_tensor %mN restrict : memref<8x8xf32> to !t"""

CONV = "match: {kind: convolution, as: conv}"
MM = "match: {op: linalg.matmul, as: mm}"
ACT = "match: {op: linalg.generic, as: act}"
LOOPS = "match: {kind: loop, as: loops}"
TILE = "tile: {target: mm, sizes: [4, 0, 0]}"
PACK = "pack: {target: mm, sizes: [4, 4, 0]}"
UNPACKS = "match: {op: linalg.unpack, as: unpacks}"

Job = Callable[
    [td.Module, Callable[[], object]], object
]  # it calls its second argument when the work to measure starts


def recipe(*steps: str) -> td.Recipe:
    sequence = "sequences: {rows: {inputs: [mm], steps: [" + TILE + "]}}\n" if "include" in "".join(steps) else ""
    return td.parse_recipe(f"version: 1\n{sequence}steps: [{', '.join(steps)}]")


def for_each(step: str) -> str:
    return f"foreach: {{target: mm, steps: [{step}]}}"


def applying(*steps: str) -> Job:
    """The job of the last step."""
    parsed, last = recipe(*steps), str(len(steps))
    return lambda module, start: run_recipe(parsed, module, before_step=lambda step: step.number == last and start())


def calling(work: Callable[[Any], object], prepare: Callable[[td.Module], object] = lambda module: module) -> Job:
    def job(module: td.Module, start: Callable[[], object]) -> None:
        argument = prepare(module)
        start()
        work(argument)

    return job


def tiled(module: td.Module) -> td.Module:
    return td.apply(recipe(MM, TILE), module, verify="none").module


def verify(modules: tuple[td.Module, td.Module]) -> None:
    verdict = td.verify(*modules)
    assert verdict.status == "equal", verdict


class Stage(NamedTuple):
    """Jobs that start from one payload: a chain of this layer, after these steps."""

    layer: str
    steps: list[str]
    jobs: dict[str, Job]
    last: str = ""  # another layer, to end the chain with


STAGES = [
    Stage(DENSE, [], {
        "read": calling(td.parse_module, str),
        "print (IR)": calling(str),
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
        "annotate": applying(MM, "annotate: {target: mm, name: seen}"),
        "foreach_match": applying(
            f"foreach_match: {{as: mm, matchers: [[expect: {{target: mm, kind: contraction}}]], actions: [[{TILE}]]}}"
        ),
        "query": applying(MM, "query: {target: mm, get: extents}"),
        "constants": applying(MM, for_each("constants: {values: [1, 2]}")),
        "compare": applying(MM, "query: {target: mm, get: extents, as: n}", "compare: {target: n, is: eq, to: n}"),
        "tile_sizes": applying(MM, "tile_sizes: {target: mm, dim: 0, size: 3}"),
        "print": applying(MM, "print: {target: mm}"),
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
        "pack_greedily": applying(MM, "pack_greedily: {target: mm, sizes: [4, 4, 4]}"),
        "transpose_operand": applying(MM, "transpose_operand: {target: mm, operand: 1}"),
        "specialize": applying(MM, "generalize: {target: mm}", "specialize: {target: mm}"),
        "pad": applying(MM, "pad: {target: mm, multiple_of: [3]}"),
        "vectorize": applying("vectorize: {}"),
        "cse": applying("cse: {}"),
        "verify": calling(verify, lambda module: (module, tiled(module))),
        "compile": calling(td.compile),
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
        "vectorize (in loops)": applying("vectorize: {}"),
        "hoist": applying("hoist: {}"),
        "coalesce": applying(MM, "parent: {target: mm, kind: loop, level: 2, as: outer}", "coalesce: {target: outer}"),
        "hoist_layout": applying(
            MM,
            "pack: {target: mm, sizes: [0, 4], operand: 1, packs: packs}",
            "hoist_layout: {target: packs, loops_out: 2}",
        ),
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
        "lower_vector": applying("lower_vector: {}"),
        "unroll_vector": applying(
            "match: {op: vector.contract, as: ops}", "unroll_vector: {target: ops, shape: [4, 8, 8]}"
        ),
    }),
    Stage(CONVOLVED, [], {
        "fold_unit_dims": applying("fold_unit_dims: {}"),
        "im2col": applying(CONV, "im2col: {target: conv}"),
        "winograd": applying(CONV, "winograd: {target: conv, tile: 2}"),
        "decompose_winograd": applying(
            CONV, "winograd: {target: conv, fmr: F_2_3, filter: filters}", "decompose_winograd: {target: filters}"
        ),
    }),
    Stage(WEIGHTED, [], {
        "fold_constants": applying("fold_constants: {}"),
        "fold_scales": applying(MM, "fold_scales: {target: mm}"),
    }),
    Stage(WEIGHTED, ["fold_constants", MM, "tile: {target: mm, sizes: [4, 4, 1], order: [2, 0, 1]}", "vectorize"], {
        "prefetch": applying("prefetch: {least_bytes: 1}"),
    }),
    Stage(DENSE, [MM, "tile: {target: mm, sizes: [4]}", "tile: {target: mm, sizes: [0, 4]}"], {
        "simplify": applying("simplify: {rules: [inputs, slices]}"),
    }),
    Stage(ATTENDED, ["match: {op: linalg.softmax, as: ops}", "decompose: {target: ops}"], {
        "fuse_reductions": applying(MM, "fuse_reductions: {target: mm, sizes: [0, 0, 4]}"),
    }),
    Stage(BUFFERED, [], {"to_tensors": applying("to_tensors: {}")}),
    Stage(RESHAPED, [], {"fuse_reshapes": applying("fuse_reshapes: {}")}),
    Stage(BRANCHED, [], {"fuse_elementwise": applying("fuse_elementwise: {}")}),
    Stage(BRANCHED, ["match: {op: [linalg.exp, linalg.tanh], as: ops}", "tile: {target: ops, threads: [2]}"], {
        "fuse_sibling": applying(
            "match: {kind: loop, contains: linalg.exp, as: first}",
            "match: {kind: loop, contains: linalg.tanh, as: second}",
            "fuse_sibling: {target: second, into: first}",
        ),
    }),
    Stage(BIASED, [], {"fuse_elementwise (all in one op)": applying("fuse_elementwise: {}")}),
    Stage(BIASED, [], {"fuse_reshapes (through all layers)": applying("fuse_reshapes: {}")}, last=RESHAPED),
    Stage(UNTIDY, [], {"canonicalize (untidy)": applying("canonicalize: {}")}),
    Stage(SOFTMAX, [], {
        "decompose": applying("match: {op: linalg.softmax, as: ops}", "decompose: {target: ops}"),
        "dce": applying("dce: {}"),
    }),
]  # fmt: skip


def payload(stage: Stage, layers: int) -> td.Module:
    texts = [*[stage.layer] * (layers - 1), stage.last or stage.layer]
    chain = "".join(text.replace("N", str(n)).replace("M", str(n + 1)) for n, text in enumerate(texts))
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


def timed(job: Job, module: td.Module) -> float:
    started: list[float] = []
    gc.disable()
    job(module, lambda: started.append(time.process_time()))
    return time.process_time() - started[0]


def seconds(stage: Stage, layers: int) -> list[float]:
    module = payload(stage, layers)
    return [statistics.median(forked(partial(timed, job, module)) for _ in range(RUNS)) for job in stage.jobs.values()]


def megabytes(stage: Stage, layers: int) -> list[float]:
    def peak(job: Job) -> float:
        job(module, tracemalloc.reset_peak)
        return tracemalloc.get_traced_memory()[1] / 1e6

    tracemalloc.start()
    module = payload(stage, layers)
    gc.collect()
    return [forked(partial(peak, job)) for job in stage.jobs.values()]


def print_rows(stage: Stage, layers: int) -> float:
    """Gives the worst ratio."""
    for job in stage.jobs.values():  # imports what it needs
        job(payload(stage, 2), lambda: None)
    worst = 0.0
    columns = [forked(partial(measure, stage, n)) for measure in (seconds, megabytes) for n in (layers, 10 * layers)]
    for name, short, long, small, large in zip(stage.jobs, *columns):
        worst = max(worst, long / short, large / small)
        cells = f"{short:.3f} s, {small:,.1f} MB | {long:.3f} s, {large:,.1f} MB"
        print(f"| {name} | {cells} | {long / short:.1f} | {large / small:.1f} |", flush=True)
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=int, nargs="?", default=200)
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
