"""Runs random cases, prints counts by outcome, and saves each failure's payload and recipe."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import yaml

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import kit
from kit.steps import DRAWN

BATCH = 250


def save(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "payload.mlir").write_text(case.payload)
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"version": 1, "steps": case.steps}, default_flow_style=None))
    (folder / "result.mlir").write_text(case.result)
    (folder / "failure.txt").write_text("\n".join(case.failure) + "\n")


def draws_any(theme, steps):
    return any(set(steps) & set(getattr(draw, "choices", ())) for draw in theme.steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds; the themes take turns with them")
    parser.add_argument("--seeds", type=int, nargs="+", help="run just these")
    parser.add_argument(
        "--themes", nargs="+", choices=kit.THEMES, default=list(kit.THEMES), metavar="THEME", help=", ".join(kit.THEMES)
    )
    parser.add_argument(
        "--steps",
        nargs="+",
        choices=DRAWN,
        default=(),
        metavar="STEP",
        help="judge only the cases that one of these changed",
    )
    parser.add_argument("--judges", nargs="+", choices=kit.JUDGES, help="by default, all that suit the theme")
    parser.add_argument("--failures", type=Path, default=Path("random_failures"), help="the folder to save them in")
    options = parser.parse_args()
    themes = [kit.THEMES[name] for name in options.themes]
    themes = [theme for theme in themes if not options.steps or draws_any(theme, options.steps)]
    if not themes:
        parser.error("none of these themes draws one of these steps")
    all_seeds, counts = options.seeds or range(options.start, options.start + options.count), Counter()
    for turn, theme in enumerate(themes):
        seeds = all_seeds[turn :: len(themes)]
        judges = options.judges or (kit.JUDGES if theme.proved else theme.share.judges)  # algebra rounds otherwise
        for first in range(0, len(seeds), BATCH):
            for case in kit.judged(theme, seeds[first : first + BATCH], judges, options.steps):
                counts += case.counts + Counter(["cases", *{f"changed by {step}" for step in case.changed_by}])
                if case.failure:
                    kind, details = case.failure
                    counts[f"FAILED: {kind}"] += 1
                    save(case, options.failures / f"{theme.name}_{case.seed}")
                    print(f"{theme.name}, seed {case.seed}: {kind}: {''.join(details.splitlines()[-1:])[:200]}")
    for outcome, count in sorted(counts.items()):
        print(f"{count:7} {outcome}")
    return int(any(outcome.startswith("FAILED") for outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
