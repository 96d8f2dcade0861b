"""From MLIR text to a checked module."""

from __future__ import annotations

import os
import re
from functools import cache

from transform_dsl.dialects.builtin import Module, Unread
from transform_dsl.dialects.index import INDEX_OPS
from transform_dsl.dialects.legacy import OLDER_SPELLINGS, renamed
from transform_dsl.errors import BadInput, Location, Unsupported, did_you_mean, require_type
from transform_dsl.ir import Block, Op
from transform_dsl.ir.checker import check_rules
from transform_dsl.syntax import Reader, TextOp
from transform_dsl.syntax.reader import OpSyntax
from transform_dsl.syntax.scanner import Scanner
from transform_dsl.syntax.scripts import skip_op
from transform_dsl.syntax.source import Source, read_source

_SHORT_NAMES = {"module": "builtin.module", "return": "func.return", "call": "func.call"}
_MODULE_START = re.compile(r'(?:builtin\.)?module\b|"builtin\.module"')
_SYMBOL = r'[\w$.-]+|"(?:[^"\\]|\\.)*"'
_REFERENCE = re.compile(rf'"(?:[^"\\]|\\.)*"|@({_SYMBOL})')  # a string matches only to be skipped
_OWN_SYMBOL = re.compile(
    rf'[a-z][\w.]*\s+(?:[\w"]+\s+)*@({_SYMBOL})|"[\w.]+"\s*\(\)\s*<\{{.*?\bsym_name\s*=\s*({_SYMBOL})'
)


def load_module(path: str | os.PathLike[str], keep_unread: bool = False) -> Module:
    """The checked module in an MLIR file (`-` is standard input), without any transform script that the file embeds.

    With `keep_unread`, a function that has an unsupported op or type is no error. Such a module is only for `verify`.
    """
    return parse_module(read_source(path), keep_unread=keep_unread)


def parse_module(text: str | Source, filename: str = "<string>", keep_unread: bool = False) -> Module:
    """As `load_module`, for MLIR text. A `Source` has its own file name."""
    require_type(text, str | Source, "MLIR text", "read a file with load_module(path)")
    if isinstance(text, str) and re.fullmatch(r"\S{1,500}\.mlir", text):
        raise BadInput(f"expected MLIR text, not the path {text}", fix="read a file with load_module(path)")
    source = text if isinstance(text, Source) else Source(text, filename)
    reader = (_LenientReader if keep_unread else Reader)(source, _vocabulary(), _unknown_op)
    try:
        module = _root(reader, reader.top_level())
    except BadInput as error:
        error.fix = error.fix or "look for a missing or extra bracket or word here, or just before"
        raise
    check_rules(op for op in reader.ops if op.is_terminator or op.verify_reads_context or op not in reader.checked)
    _drop_script_modules(reader.scripts, module)
    return module


class _LenientReader(Reader):
    """Puts an `Unread` op in the place of each function that is not supported."""

    _is_in_function = False

    def operation(self) -> None:
        if self._is_in_function or _MODULE_START.match(self.text, self.pos):
            return super().operation()
        start, location, count, last = self.pos, self.location(), len(self.ops), self.block.last
        scope = self.block, self.depth, self._visible
        self._is_in_function = True
        try:
            super().operation()
            check_rules(op for op in self.ops[count:] if op not in self.checked)
            self.checked.update(self.ops[count:])
        except Unsupported as cause:
            self.pos, self.op_location, (self.block, self.depth, self._visible) = start, location, scope
            if self.block.last is not last and self.block.last:
                self.block.last.destroy()
            del self.ops[count:]
            self._read.clear()  # its ops were never checked
            self.add(self._unread(cause))
        self._is_in_function = False

    def _unread(self, cause: Unsupported) -> Unread:
        start = self.pos
        skip_op(self)
        text = self._opaque(start).text
        if (own := _OWN_SYMBOL.match(text)) is None:
            raise cause
        symbol, *references = (
            Scanner(name).string() if name[0] == '"' else name
            for name in (own[1] or own[2], *_REFERENCE.findall(text))
            if name
        )
        is_private = "private" in own[0].partition("@")[0] or 'sym_visibility = "private"' in text
        return Unread(symbol, text, is_private, references, cause.with_traceback(None))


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
    module.location = reader.location(0)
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
    dialect, suggestion = name.partition(".")[0], did_you_mean(name[:100], _vocabulary(), likeness=0.75)
    if "." in name and dialect not in dialects:
        fix = f"use IR from an earlier or later stage; {supported}"
        near = did_you_mean(dialect[:100], dialects) and suggestion
        return Unsupported(
            f"{name[:100]} is in the {dialect[:100]} dialect, which is not supported", location, near or fix
        )
    return (BadInput if "." not in name and did_you_mean(name[:100], _SHORT_NAMES) else Unsupported)(
        f"the op {name[:100]} is unknown or not supported",
        location,
        f"{suggestion} Otherwise, {supported}" if suggestion else supported,
    )
