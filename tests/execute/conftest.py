import numpy as np
import pytest

from transform_dsl.dialects.func import functions
from transform_dsl.dialects.reading import parse_module
from transform_dsl.execute import Options, checked_arguments, run_function


@pytest.fixture
def run():
    """Runs the last function of some MLIR text. Results are lists, with None for each undefined element."""

    def run(text, *inputs, **options):
        function = functions(parse_module(text))[-1]
        arguments = inputs if options.get("widen") else checked_arguments(function, inputs)
        results = run_function(function, arguments, Options(**options))
        lists = [np.where(False if r.undefined is None else r.undefined, None, r.values).tolist() for r in results]
        return lists[0] if len(lists) == 1 else lists

    return run
