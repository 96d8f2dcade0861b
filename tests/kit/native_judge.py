"""Native code's verdict on a case."""

from itertools import compress

import numpy as np
from native.agreement import compiled, narrower_targets

from transform_dsl.native.link.objects import host_target


def judge(case, module, optimize):
    """Without `optimize`, LLVM's passes are left out: they cost more than all the rest of a case."""
    targets = narrower_targets() if optimize else [host_target()._replace(optimize=False)]
    kernel = compiled(module, (2, 1, 1, 3, 1)[case.seed % 5], targets[case.seed % len(targets)])
    inputs = [array.copy() for array in case.inputs]
    results = kernel(*inputs)
    outputs = [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]
    is_memref = ["memref" in type for type in case.input_types]
    if departure := case.departure([*outputs, *compress(inputs, is_memref)]):
        case.fail("native: different", departure)
    elif not all(may_change or np.array_equal(*pair) for may_change, *pair in zip(is_memref, inputs, case.inputs)):
        case.fail("native: wrote to an input", "")
    else:
        case.counts["native: agreed"] += 1
        case.counts["native: agreed, with LLVM's passes"] += optimize
