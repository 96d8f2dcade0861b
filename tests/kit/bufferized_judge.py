"""Our verifier's verdict on a payload and on what MLIR's bufferization makes of the scheduled program."""

from collections import defaultdict

import transform_dsl as td
from kit import mlir_judge

BUFFERIZE = "one-shot-bufferize{{bufferize-function-boundaries allow-return-allocs-from-loops {}}}"
# With dynamic sizes, this makes MLIR cast a result that has gaps to a type that has none.
ROW_MAJOR = "function-boundary-type-conversion=identity-layout-map"
SECONDS = 20  # for one verdict
THEN = [
    "",
    ",convert-linalg-to-loops,canonicalize",
    ",convert-linalg-to-parallel-loops,buffer-deallocation-pipeline",
    ",func.func(convert-vector-to-scf),convert-linalg-to-loops",
]


def judge(cases, proved=True):
    """The seed picks the passes that follow. If the steps are not `proved`, their result stands in for the payload."""
    groups = defaultdict(list)
    for case in cases:
        groups[BUFFERIZE.format(ROW_MAJOR * case.is_static) + THEN[case.seed % len(THEN)]].append(case)
    for passes, group in groups.items():
        texts = [mlir_judge.without_dynamic_expansions(case.result) for case in group]
        originals = [case.payload for case in group] if proved else _through(texts, "cse")
        for case, original, text in zip(group, originals, _through(texts, passes)):
            _judge(case, original, text)


def _through(texts, passes):
    """MLIR first decomposes the ops that it cannot bufferize. Its Winograd tables are less exact than ours."""
    return mlir_judge.each_through("mlir-opt", texts, mlir_judge.pipeline(passes))


def _is_mlirs_fault(case, text):
    """Whether the scheduled program is right, and MLIR's own run of the bufferized one is not."""
    if td.verify(td.parse_module(case.result), td.parse_module(text), time_limit=SECONDS).status != "different":
        return False
    return mlir_judge.departures([text], [case])[0] not in (None, mlir_judge.NOT_LOWERED)


def _judge(case, original, text):
    if text is None:
        case.counts["bufferized: MLIR could not"] += 1
        return
    try:
        verdict = td.verify(td.parse_module(original), td.parse_module(text), time_limit=SECONDS)
    except Exception as error:
        return case.fail(f"bufferized: {type(error).__name__}", f"{text}\n{error}")
    if verdict.status == "equal":
        case.counts["bufferized: agreed"] += 1
        case.counts["bufferized: proved"] += verdict.basis == "proved"
    elif verdict.status == "undecided" and not case.is_static:
        case.counts["bufferized: undecided"] += 1
    elif verdict.status == "different" and _is_mlirs_fault(case, text):
        case.counts["bufferized: different, and so are MLIR's own results"] += 1
    else:
        case.fail(f"bufferized: {verdict.status}", f"{text}\n{verdict}")
