"""From MLIR text to a checked module."""

from __future__ import annotations

import os
import re
from functools import cache

from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.index import INDEX_OPS
from transform_dsl.dialects.legacy import OLDER_SPELLINGS, renamed
from transform_dsl.errors import BadInput, Location, Unsupported, did_you_mean, require_type
from transform_dsl.ir import Block, Op
from transform_dsl.ir.checker import check_rules
from transform_dsl.syntax import Reader, TextOp
from transform_dsl.syntax.reader import OpSyntax
from transform_dsl.syntax.source import read_source

_SHORT_NAMES = {"module": "builtin.module", "return": "func.return", "call": "func.call"}


def load_module(path: str | os.PathLike[str]) -> Module:
    """The checked module in an MLIR file (`-` is standard input), without any transform script that the file embeds."""
    require_type(path, str | os.PathLike, "a path", "give the name of an MLIR file")
    if "\n" in os.fspath(path):
        raise BadInput("expected a path, not text of several lines", fix="read MLIR text with parse_module")
    return parse_module(*read_source(path))


def parse_module(text: str, filename: str = "<string>") -> Module:
    """The checked module in MLIR text, without any transform script that the text embeds."""
    require_type(text, str, "MLIR text", "read a file with load_module(path)")
    if re.fullmatch(r"\S{1,500}\.mlir", text):
        raise BadInput(f"expected MLIR text, not the path {text}", fix="read a file with load_module(path)")
    reader = Reader(text, filename, _vocabulary(), _unknown_op)
    try:
        module = _root(reader, reader.top_level())
    except BadInput as error:
        error.fix = error.fix or "look for a missing or extra bracket or word here, or just before"
        raise
    check_rules(op for op in reader.ops if op.is_terminator or op.verify_reads_context or op not in reader.copies)
    _drop_script_modules(reader.scripts, module)
    return module


@cache
def _vocabulary() -> dict[str, OpSyntax]:
    current = {
        name: OpSyntax(kind.parse, kind.from_generic) for name, kind in Op.registry.items() if issubclass(kind, TextOp)
    }
    return current | {short: renamed(name) for short, name in _SHORT_NAMES.items()} | INDEX_OPS | OLDER_SPELLINGS


def _root(reader: Reader, top: Block) -> Module:
    """The file's one module, or else a new one around its ops."""
    only = top.first
    if isinstance(only, Module) and only.next is None and top not in reader.scripts:
        only.detach()
        return only
    module = Module(top)
    module.location = Location(reader.filename, 1, 1)
    reader.ops.append(module)
    return module


def _drop_script_modules(scripts: dict[Block, Location], root: Module) -> None:
    for block, location in scripts.items():
        if not isinstance(block.parent, Module):
            raise BadInput("a transform op must be directly inside a module", location, "move it out of the function")
        if block.first is None and block.parent is not root:
            block.parent.destroy()


def _unknown_op(name: str, location: Location) -> BadInput:
    dialects = sorted({known.partition(".")[0] for known in (*Op.registry, *INDEX_OPS)})
    supported = f"most ops of {', '.join(dialects)} are supported, as docs/payloads.md lists"
    dialect, suggestion = name.partition(".")[0], did_you_mean(name[:100], _vocabulary())
    if "." in name and dialect not in dialects:
        fix = f"use IR from an earlier or later stage; {supported}"
        near = did_you_mean(dialect[:100], dialects) and suggestion
        return Unsupported(
            f"{name[:100]} is in the {dialect[:100]} dialect, which is not supported", location, near or fix
        )
    return Unsupported(
        f"the op {name[:100]} is unknown or not supported",
        location,
        f"{suggestion} Otherwise, {supported}" if suggestion else supported,
    )
