"""The header of a library. It is valid as C99 and as C++."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping

from transform_dsl.native.abi import Target
from transform_dsl.native.library.parameters import Buffer, ErrorCode, buffers_of, error_codes
from transform_dsl.native.library.processors import architecture_of, needed_features
from transform_dsl.native.runtime.interface import Interface

FIRST_LINE = "/* Written by transform-dsl compile. Do not edit. */"

_MOST_CHECKS_LISTED = 40
_ELEMENT_NOTES = {"f16": "IEEE half-precision bits", "bf16": "the upper 16 bits of a float", "i1": "0 or 1"}


def header_text(name: str, interface: Interface, target: Target, threads: int, record: Mapping[str, str]) -> str:
    """`record` has the texts that say how the kernel was made, by their titles."""
    buffers, (messages, _) = buffers_of(interface), error_codes(interface)
    groups = [", ".join(type + key for key, type in buffer.parameters.items()) for buffer in buffers]
    parameters = ", ".join(groups) if len(", ".join(groups)) < 100 else "\n    " + ",\n    ".join(groups)
    checks = [f"  {code}: {message}" for code, message in messages.items() if code > 0]
    if len(checks) > _MOST_CHECKS_LISTED:
        checks[_MOST_CHECKS_LISTED:] = [f"  and {len(checks) - _MOST_CHECKS_LISTED} more"]
    features = " ".join(needed_features(target)) or "no optional instructions"
    summary = [
        f"Computes @{interface.function.symbol}. Buffers are row-major and may have any alignment.",
        "One that is written must overlap no other.",
        "",
        *(line for buffer in buffers for line in _described(buffer)),
        "",
        f"Several threads may call it at once, and so may a forked child. A call uses up to {threads} "
        f"thread{'s' * (threads > 1)}.",
        f"It returns 0, one of the {name}_ERROR codes, or the positive code of a check that failed.",
        "After an error the written buffers hold arbitrary values.",
        *(["The checks are:", *checks] if checks else []),
    ]
    origin = [
        f"Built for Linux on {architecture_of(target)}, for the processor {target.cpu}. Link with -lm -lpthread.",
        *textwrap.wrap(f"It needs {features}.", 110),
        *(line for title, text in record.items() for line in ("", f"{title}:", *(f"  {x}" for x in text.split("\n")))),
    ]
    codes = "\n".join(f"#define {name}_ERROR_{code.name} ({code.value}) /* {messages[code]} */" for code in ErrorCode)
    return f"""{FIRST_LINE}
#ifndef TRANSFORM_DSL_{name}_H
#define TRANSFORM_DSL_{name}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{_comment(summary)}
int {name}({parameters or "void"});

{codes}

/* What a code means, as a constant string. */
const char *{name}_error(int code);

/* Frees the memory for temporaries, which is otherwise kept for later calls. It may be called at any time. */
void {name}_release(void);

#ifdef __cplusplus
}}
#endif

{_comment(origin)}

#endif
"""


def _described(buffer: Buffer) -> list[str]:
    name, element = buffer.name, buffer.type.element
    use = "written" if buffer.is_result else "read and written in place" if buffer.is_written else "read"
    odd = "sign-extended" if element.width != 8 * element.byte_size else ""
    note = _ELEMENT_NOTES.get(element.name, odd)
    lines = [f"  {name}: {buffer.type}, {use}" + (f"; each element is {note}" if note else "")]
    if buffer.has_capacity:
        lines.append(f"    It has room for {name}_capacity elements. Unless {name}_shape is null, it receives all")
        lines.append(f"    {buffer.type.rank} sizes, also if this is the result whose capacity is too small.")
    elif not buffer.type.is_static:
        lines.append(f"    Its shape is {' x '.join(map(str, buffer.sizes))}.")
    if not buffer.is_row_major:
        lines.append("    It points to the first element, and has the strides of its type.")
    if buffer.has_strides:
        lines.append(f"    {name}_strides has all {buffer.type.rank} of them, counted in elements.")
    return lines


def _comment(lines: Iterable[str]) -> str:
    """A C comment, which nothing in the lines can end, nest or turn into a trigraph."""
    shown = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    safe = (line.replace("*/", r"*\/").replace("/*", r"/\*").replace("??/", r"?\?/") for line in shown)
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in safe), " */"])
