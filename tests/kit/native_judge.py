"""Native code's verdict on a case."""

import numpy as np
from native.agreement import compiled, narrower_targets

from transform_dsl.native.link.objects import host_target


def judge(case, module, optimize):
    """Without `optimize`, LLVM's passes are left out: they cost more than all the rest of a case."""
    targets = narrower_targets() if optimize else [host_target()._replace(optimize=False)]
    kernel = compiled(module, (2, 1, 1, 3, 1)[case.seed % 5], targets[case.seed % len(targets)])
    inputs = [array.copy() for array in case.inputs]
    results = kernel(*inputs)
    if departure := case.departure(
        [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]
    ):
        case.fail("native: different", departure)
    elif not all(map(np.array_equal, inputs, case.inputs)):
        case.fail("native: wrote to an input", "")
    else:
        case.counts["native: agreed"] += 1
        case.counts["native: agreed, with LLVM's passes"] += optimize
