"""Finding and skipping the transform-dialect scripts that a file holds beside its payload."""

from __future__ import annotations

import re
from collections.abc import Iterator

from transform_dsl.syntax.parser import Parser

_SCRIPT_OP = re.compile(r'(?:%[^=\n]{1,200}=\s*)?"?(?:transform|pdl)\.')
_OP_START = re.compile(r'[%#!][^=\n(){}]{1,200}=|"[\w.]+"\s*\(|module\b|[a-z_]+\.[a-z_]|\{-#')


def at_script_op(parser: Parser) -> bool:
    return _SCRIPT_OP.match(parser.text, parser.pos) is not None


def skip_op(parser: Parser) -> None:
    """Skip a module-level op without knowing its syntax: up to the next thing outside brackets that starts an op."""
    if parser.peek("%"):
        while parser.next_token() != "=":
            pass
    parser.next_token()
    while not (parser.at_end or parser.peek("}") or _OP_START.match(parser.text, parser.pos)):
        if parser.peek(("(", "[", "{", "<")):
            parser.skip_group()
        else:
            parser.next_token()


def script_ops(text: str, filename: str = "<string>") -> Iterator[Parser]:
    """For each transform op directly inside a module, yield a parser at its start, with the aliases defined so far.

    The payload is skipped. The caller may read as much of each op as it likes.
    """
    parser = Parser(text, filename)
    while True:
        parser.definitions()
        if parser.at_end:
            return
        if not _enter_or_leave_module(parser):
            start = parser.pos
            if at_script_op(parser):
                yield parser
                parser.pos, parser.depth = start, 0
            skip_op(parser)


def _enter_or_leave_module(parser: Parser) -> bool:
    if parser.accept_word("module") or parser.accept_word("builtin.module"):
        if parser.peek("@"):
            parser.symbol()
        if parser.accept_word("attributes"):
            parser.dictionary()
        parser.expect("{")
    elif parser.accept('"builtin.module"'):
        parser.expect("(")
        parser.expect(")")
        if parser.peek("<"):
            parser.skip_group()
        parser.expect("(")
        parser.expect("{")
    elif parser.accept("}"):
        if parser.accept(")"):
            parser.optional_dictionary()
            parser.expect(":")
            parser.function_type()
        parser.skip_location()
    else:
        return False
    return True
