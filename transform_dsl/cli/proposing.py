"""The command that writes a recipe for a payload."""

from __future__ import annotations

from typing import Annotated

from typer import Option

import transform_dsl as td
from transform_dsl.cli import options as shared
from transform_dsl.cli.outputs import check_output, emit_recipe
from transform_dsl.cli.terminal import progress


def propose(
    payload: shared.PayloadPath,
    output: shared.Output = None,
    algebraic: Annotated[
        bool,
        Option("--algebraic", help="Also use Winograd, online softmax and the like, which are tested, not proved."),
    ] = False,
) -> None:
    """Write a recipe that schedules a whole payload for this processor."""
    check_output(output, "a recipe", keep=[payload])
    module = shared.load_payload(payload)
    progress("proposing a recipe")
    emit_recipe(td.propose(module, algebraic), output, standalone=False)
