"""The `{-# dialect_resources #-}` section at the end of a file, which holds the data of each `dense_resource`."""

from __future__ import annotations

from collections.abc import Iterator

from transform_dsl.syntax.literals import read_hex
from transform_dsl.syntax.scanner import Scanner


def read_blobs(scanner: Scanner) -> dict[str, bytes]:
    """The builtin dialect's resources, by key."""
    blobs: dict[str, bytes] = {}
    section = scanner.text.rfind("{-#")
    if section >= 0:
        scanner.move_to(section + 3)
        while not scanner.peek("#-}"):
            blobs.update(_entry(scanner, ()))
            scanner.accept(",")
    return blobs


def _entry(scanner: Scanner, path: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    key = scanner.name("a resource's key")
    scanner.expect(":")
    if scanner.peek("{"):
        for _ in scanner.entries("{"):
            yield from _entry(scanner, (*path, key))
    elif path == ("dialect_resources", "builtin"):
        end = scanner.text.find('"', scanner.pos + 1) + 1
        try:
            data = read_hex(scanner.text[scanner.pos : end])
        except ValueError as malformed:
            raise scanner.error(str(malformed), "is the file cut short?") from None
        scanner.move_to(end)
        yield key, data[4:]  # its alignment comes first
    else:
        scanner.next_token()
