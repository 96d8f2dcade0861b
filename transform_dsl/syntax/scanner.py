"""MLIR's tokens, matched on demand. `pos` is always at the start of a token, after any spaces and comments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from transform_dsl.errors import BadInput, Location
from transform_dsl.syntax.limits import MAX_NESTING

T = TypeVar("T")

TRIVIA = r"\s*(?://[^\n]*\n\s*)*"
VALUE_NAME = r"%[\w$.-]+"
BARE_NAME = r"[A-Za-z_][\w$.]*"


def token(pattern: str) -> re.Pattern[str]:
    """A pattern for `Scanner.take`: group 1 is the token, and the spaces and comments after it go with it."""
    return re.compile(f"({pattern}){TRIVIA}", re.ASCII)


_TRIVIA = re.compile(TRIVIA, re.ASCII)
_WORD = token(BARE_NAME)
_INTEGER = token(r"-?(?:0x[0-9a-fA-F]{1,32}|\d{1,40})(?![\d.])")
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_STRING_TOKEN = token(_STRING)
_LONE_CR = re.compile(r"\r(?!\n)")
_STRING_COMMENT_OR_LONE_CR = re.compile(rf"{_STRING}?|//[^\r\n]*|{_LONE_CR.pattern}")  # "?" keeps it linear
_ANY = token(rf"{_STRING}|->|[%#!@^]?[\w$.]+|[\s\S]")
_new_tuple = tuple.__new__  # three times as fast as the constructor of a NamedTuple
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


class Scanner:
    def __init__(self, text: str, filename: str = "<string>", first_line: int = 1) -> None:
        text = text.removeprefix("\ufeff")
        if "\r" in text and _LONE_CR.search(text):  # as in MLIR, it ends a line, except inside a string
            text = _STRING_COMMENT_OR_LONE_CR.sub(lambda match: "\n" if match[0] == "\r" else match[0], text)
        self.text = text if text.endswith("\n") else text + "\n"
        self.filename = filename
        self.depth = 0
        self._counted, self._line, self._line_start = 0, first_line, 0  # of the last location
        self._last = len(self.text) - 1
        self.pos = 0
        self.move_to(0)

    # Locations and errors

    def location(self, pos: int | None = None) -> Location:
        """The location of `pos`, or of the next token. It counts only the lines since the previous call."""
        text, counted = self.text, self._counted
        pos = self.pos if pos is None else pos
        pos = self._counted = pos if pos < self._last else self._last
        if lines := text.count("\n", counted, pos) if pos >= counted else -text.count("\n", pos, counted):
            self._line += lines
            self._line_start = text.rfind("\n", 0, pos) + 1
        return _new_tuple(Location, (self.filename, self._line, pos - self._line_start + 1))

    def error(self, cause: str, fix: str | None = None, pos: int | None = None) -> BadInput:
        return BadInput(cause[:300], self.location(pos), fix)

    def unexpected(self, wanted: str) -> BadInput:
        if self.at_end:
            return self.error(f"expected {wanted}, but the file ends", "is the file cut short, or a '}' missing?")
        return self.error(f"expected {wanted}, found {self.peek_token()[:40]!r}")

    def descend(self) -> None:
        """Enter one more level of nesting, within the limit. The caller decrements `depth` on leaving it."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(
                f"nesting is deeper than the limit of {MAX_NESTING}", "nest fewer regions, attributes or brackets"
            )

    # Tokens

    @property
    def at_end(self) -> bool:
        return self.pos >= len(self.text)

    def move_to(self, pos: int) -> None:
        trivia = _TRIVIA.match(self.text, pos)
        self.pos = trivia.end() if trivia else pos

    def take(self, pattern: re.Pattern[str]) -> str | None:
        """Consume and return the next token, if the pattern (see `token`) matches it."""
        match = pattern.match(self.text, self.pos)
        if match is None:
            return None
        self.pos = match.end()
        return match[1]

    def need(self, pattern: re.Pattern[str], wanted: str) -> str:
        found = self.take(pattern)
        if found is None:
            raise self.unexpected(wanted)
        return found

    def peek(self, prefix: str | tuple[str, ...]) -> bool:
        return self.text.startswith(prefix, self.pos)

    def peek_token(self) -> str:
        """The next token, without consuming it. It is empty at the end of the text."""
        match = _ANY.match(self.text, self.pos)
        return match[1] if match else ""

    def next_token(self) -> str:
        """Consume any token: a quoted string, a name such as `%x` or `#map`, a word or number, `->`, or a character."""
        return self.need(_ANY, "more text")

    def accept(self, punctuation: str) -> bool:
        text = self.text
        if not text.startswith(punctuation, self.pos):
            return False
        end = self.pos + len(punctuation)
        if text[end] == " ":  # the text ends in a newline, so there is always a next character
            end += 1
        if text[end] > "/" or text[end] == "%":  # a token follows at once: no space or comment starts with these
            self.pos = end
        else:
            self.move_to(end)
        return True

    def expect(self, punctuation: str) -> None:
        if not self.accept(punctuation):
            raise self.unexpected(f"'{punctuation}'")

    def accept_word(self, word: str) -> bool:
        match = _WORD.match(self.text, self.pos)
        if match is None or match[1] != word:
            return False
        self.pos = match.end()
        return True

    def expect_word(self, word: str) -> None:
        if not self.accept_word(word):
            raise self.unexpected(f"'{word}'")

    def optional_word(self) -> str | None:
        return self.take(_WORD)

    def word(self, wanted: str = "a name") -> str:
        return self.need(_WORD, wanted)

    def integer(self) -> int:
        start, digits = self.pos, self.need(_INTEGER, "an integer")
        value = int(digits, 16 if "x" in digits else 10)
        if not -(1 << 63) < value < 1 << 63:
            raise self.error(f"{digits} does not fit in 64 bits", "use a smaller number", start)
        return value

    def string(self) -> str:
        """A string's contents. Bytes that are not UTF-8 become surrogate escapes."""
        start, quoted = self.pos, self.need(_STRING_TOKEN, "a string that ends on its line")[1:-1]
        if "\\" not in quoted:
            return quoted

        def unescaped(match: re.Match[bytes]) -> bytes:
            if len(match[1]) == 1 and match[1] not in _ESCAPES:
                raise self.error("unknown escape in a string", r"use \n, \t, \", \\ or two hex digits", start)
            return _ESCAPES.get(match[1]) or bytes([int(match[1], 16)])

        raw = re.sub(rb"\\([0-9a-fA-F]{2}|.)", unescaped, quoted.encode(errors="replace"))
        return raw.decode(errors="surrogateescape")

    def name(self, wanted: str = "a name") -> str:
        """A bare or a quoted name."""
        return self.string() if self.peek('"') else self.word(wanted)

    def symbol(self) -> str:
        self.expect("@")
        return self.name("a symbol name")

    # Groups

    def entries(self, opener: str) -> Iterator[None]:
        """Consume a bracketed, comma-separated list. It yields before each entry, which the caller must read."""
        self.expect(opener)
        closer = _CLOSERS[opener]
        if self.accept(closer):
            return
        self.descend()
        yield
        while self.accept(","):
            yield
        if not self.accept(closer):
            raise self.unexpected(f"',' or '{closer}'")
        self.depth -= 1

    def list_of(self, entry: Callable[[], T], opener: str = "[") -> list[T]:
        return [entry() for _ in self.entries(opener)]

    def skip_group(self) -> str:
        """Skip from an opening bracket to its closing one, and return that text."""
        start, closers = self.pos, [_CLOSERS[self.next_token()]]
        while True:
            if self.at_end:
                raise self.error(f"this '{self.text[start]}' is never closed", f"add the '{closers[0]}'", start)
            end, found = self.pos + 1, self.next_token()
            if found in _CLOSERS and not (found == "<" and self.peek("=")):
                closers.append(_CLOSERS[found])
            elif found == closers[-1] and not (found == ">" and self.peek("=") and len(closers) > 1):
                closers.pop()
                if not closers:
                    return self.text[start:end]
            elif found in (")", "]", "}"):
                raise self.error(f"expected '{closers[-1]}', found '{found}'", "balance the brackets", end - 1)
