"""Times each feature as a whole command and as a Python call, on a small and a large job, beside mlir-opt."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import transform_dsl as td

MLIR_OPT = Path(os.environ.get("MLIR_PREFIX", "/usr/lib/llvm-22"), "bin", "mlir-opt")
RECIPE = """version: 1
steps:
  - match: {op: linalg.matmul, as: mm}
  - tile: {target: mm, sizes: [5, 16, 1]}
  - vectorize: {target: mm}
"""
JOBS = {"small": (1, 35, 48), "large": (200, 185, 176)}  # layers, rows, width


def layers(count, rows, width):
    def network(x, weights):
        for _ in range(count):
            x = td.elementwise(lambda y: np.tanh(y / width), td.einsum("mk,kn->mn", x, weights))
        return x

    return td.build(network, (rows, width), (width, width))


def fastest(call):
    """Of up to five runs, in about a second."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*command):
    return fastest(lambda: subprocess.run(command, check=True, capture_output=True))


def measure(count, rows, width):
    """For each feature: the seconds of the command, of the call, and of mlir-opt doing the same, if it can."""
    module, recipe = layers(count, rows, width), td.parse_recipe(RECIPE)
    after = td.apply(recipe, module, verify="none").module
    inputs = [np.ones(shape, np.float32) for shape in ((rows, width), (width, width))]
    np.savez("in.npz", *inputs)
    for name, text in {"p.mlir": module, "q.mlir": after, "r.yaml": RECIPE, "s.mlir": td.export_script(recipe)}.items():
        Path(name).write_text(str(text))
    interpret = "--transform-preload-library=transform-library-paths=s.mlir", "--transform-interpreter"
    features = {
        "--help": (None, None),
        "check r.yaml": (lambda: td.check_recipe("r.yaml"), None),
        "import s.mlir": (lambda: td.import_script("s.mlir").to_yaml(), None),
        "export r.yaml": (lambda: td.export_script(recipe), None),
        "print p.mlir": (lambda: str(td.load_module("p.mlir")), ()),
        "apply r.yaml p.mlir --verify none": (lambda: td.apply(recipe, module, verify="none"), interpret),
        "verify p.mlir q.mlir": (lambda: td.verify(module, after), None),
        "run q.mlir --inputs in.npz": (lambda: td.run(after, *inputs), None),
        "run q.mlir --inputs in.npz --backend native": (lambda: td.compile(after)(*inputs), None),
        "explain r.yaml p.mlir --no-verify --html e.html": (
            lambda: td.explain(recipe, module, verify=False).to_html(),
            None,
        ),
    }
    return {
        line: (
            process(sys.executable, "-m", "transform_dsl", *line.split()),
            call and fastest(call),
            None if flags is None else process(MLIR_OPT, "p.mlir", *flags),
        )
        for line, (call, flags) in features.items()
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measured = [measure(*job) for job in JOBS.values()]
    print(f"{'seconds':<50}" + "".join(f"{f'{size}: CLI':>12}{'Python':>9}{'mlir-opt':>9}" for size in JOBS))
    for line in measured[0]:
        cells = [f"{'-' if t is None else f'{t:.3f}':>{w}}" for job in measured for t, w in zip(job[line], (12, 9, 9))]
        print(f"{line:<50}{''.join(cells)}")


if __name__ == "__main__":
    main()
