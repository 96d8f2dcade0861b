"""What the tests share. `traps/` and `mistakes/` hold cases whose labels are model-labelled."""

import os
from pathlib import Path

import numpy as np
import pytest

import transform_dsl as td
from support.links import check
from transform_dsl.dialects.func import functions
from transform_dsl.errors import BadInput, Refused
from transform_dsl.rewrite import Rewriter

ROOT = Path(__file__).resolve().parents[2]
PAYLOADS = ROOT / "recipes" / "payloads"
TRAPS = Path(__file__).with_name("traps")
MISTAKES = Path(__file__).with_name("mistakes")

HAS_MLIR = (Path(os.environ.get("MLIR_PREFIX", "/usr/lib/llvm-22")) / "bin" / "mlir-opt").exists()
needs_mlir = pytest.mark.skipif(not HAS_MLIR, reason="needs mlir-opt 22 (Debian's mlir-22-tools, or MLIR_PREFIX)")


def mlir_opt(text, *flags):
    from support import real_mlir

    return real_mlir.opt(str(text), *flags)


def run_with_mlir(module, *arrays, function=None, checks=False):
    """The results of the function (by default the first) as real MLIR computes them, undefined elements masked."""
    from support import real_mlir

    text = real_mlir.payload_of(str(module))
    function = function or next(iter(real_mlir.signatures(text)))
    return real_mlir.evaluate(text, function, [np.asarray(array, order="C") for array in arrays], checks)


def assert_same_meaning(before, after):
    """`after` is well formed, survives printing, computes what `before` does, and pleases mlir-opt if it is here."""
    check(after)
    text = str(after)
    verdict = td.verify(before, td.parse_module(text))
    assert verdict.status == "equal", f"{verdict}\n{text}"
    if HAS_MLIR:
        mlir_opt(text)


def transformed(text, edit):
    """The module after `edit(module, rewriter)`, shown to have kept its meaning."""
    before = td.parse_module(text)
    after = before.clone()
    edit(after, Rewriter())
    assert_same_meaning(before, after)
    return after


def recipe(*steps):
    """The YAML of a recipe with these steps."""
    return "version: 1\nsteps:\n" + "".join(f"  - {step}\n" for step in steps)


def applied(recipe_text, text, **params):
    """The module after a recipe given as YAML, shown to have kept its meaning."""
    before = td.parse_module(text)
    after = td.apply(td.parse_recipe(recipe_text), before, params=params, verify="none").module
    assert_same_meaning(before, after)
    return after


def refusal(recipe_text, text):
    """The message with which a recipe given as YAML fails."""
    module = td.parse_module(text)
    with pytest.raises((Refused, BadInput)) as caught:
        td.apply(td.parse_recipe(recipe_text), module, verify="none")
    return str(caught.value)


def ops_named(scope, name):
    return [op for op in scope.walk() if op.name == name]


def only_function(module):
    (function,) = functions(module)
    return function
