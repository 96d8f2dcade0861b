"""The `transform-dsl` command. Each command imports what it needs when it runs, to keep start-up short."""

from __future__ import annotations

import atexit
import gc
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from transform_dsl.cli import measuring, programs, proposing, recipes, shipping, verifying
from transform_dsl.cli.failures import report
from transform_dsl.cli.terminal import progress_line
from transform_dsl.errors import BadInput, Bug, Error

_COMMANDS: dict[str, Callable[..., None]] = {
    "propose": proposing.propose,
    "apply": programs.apply,
    "verify": verifying.verify,
    "run": programs.run,
    "compile": shipping.compile_library,
    "passes": shipping.passes,
    "print": programs.print_payload,
    "check": recipes.check,
    "import": recipes.import_script,
    "export": recipes.export_script,
    "steps": recipes.steps,
    "recipes": recipes.shipped,
    "schema": recipes.schema,
    "explain": measuring.explain,
    "bench": measuring.bench,
    "tune": measuring.tune,
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"transform-dsl {version('transform-dsl')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def _application() -> typer.Typer:
    app = typer.Typer(
        help="Tile, fuse, pack and unroll MLIR linalg code with short YAML recipes, and verify the result.",
        epilog="Exit status: 0 done; 1 the programs differ; 2 bad input or a refused step; 3 could not verify.",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    # Building a command's options takes time, so build only those of the command that is named.
    for name in _COMMANDS.keys() & sys.argv[1:2] or _COMMANDS:
        app.command(name)(_COMMANDS[name])
    return app


def main() -> None:
    # IR is many small, long-lived objects, and scanning them at the default rate takes half of the time.
    gc.set_threshold(1_000_000, 100, 100)
    atexit.register(gc.freeze)  # spares the full scan at exit
    # Python cannot raise KeyboardInterrupt inside a kernel, LLVM or BLAS, so Ctrl-C ends the process itself.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with progress_line():
            _application()(prog_name="transform-dsl")
    except MemoryError:
        sys.exit(report(BadInput("this machine ran out of memory", fix="use smaller sizes, or a lower --memory")))
    except Error as error:
        sys.exit(report(error))
    except Exception:  # Python would exit with 1, which means "the programs differ"
        import traceback

        fix = "please report it with the input files"
        sys.exit(report(Bug("internal error", fix=fix, notes=[traceback.format_exc()])))
