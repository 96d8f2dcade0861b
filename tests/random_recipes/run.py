"""Runs random cases, prints counts by outcome, and saves each failure's payload and recipe."""

import argparse
import json
import pkgutil
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

import yaml

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from random_recipes.cases import Case, run_case
from random_recipes.isolation import Died, isolated_map
from support import HAS_MLIR

from transform_dsl import transforms

BATCH = 250


def judged(seeds, with_mlir=HAS_MLIR):
    """The cases of these seeds, after all the judges."""
    for module in pkgutil.walk_packages(transforms.__path__, f"{transforms.__name__}."):
        import_module(module.name)
    run_case(1)  # what is imported and cached by now, each child inherits
    found = isolated_map(run_case, seeds)
    cases = [
        Case(seed, failure=(str(case), "")) if isinstance(case, Died) else case for seed, case in zip(seeds, found)
    ]
    if with_mlir:
        from random_recipes import mlir_judge

        mlir_judge.judge([case for case in cases if case.result and not case.failure])
    return cases


def save(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "payload.mlir").write_text(case.payload)
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"version": 1, "steps": case.steps}, default_flow_style=None))
    (folder / "result.mlir").write_text(case.result)
    (folder / "failure.txt").write_text("\n".join(case.failure) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these")
    parser.add_argument("--failures", type=Path, default=Path("random_failures"), help="the folder to save them in")
    parser.add_argument("--log", type=Path, help="a file to append each case's counts to, as a line of JSON")
    options = parser.parse_args()
    seeds, counts = options.seeds or range(options.start, options.start + options.count), Counter()
    for first in range(0, len(seeds), BATCH):
        for case in judged(seeds[first : first + BATCH]):
            case.counts["cases"] += 1
            if case.failure:
                case.counts[f"FAILED: {case.failure[0]}"] += 1
                save(case, options.failures / str(case.seed))
                print(f"seed {case.seed}: {case.failure[0]}: {''.join(case.failure[1].splitlines()[-1:])[:200]}")
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps([case.seed, +case.counts]), file=log)
            counts += case.counts
    for outcome, count in sorted(counts.items()):
        print(f"{count:7} {outcome}")
    return int(any(outcome.startswith("FAILED") for outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
