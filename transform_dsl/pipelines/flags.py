"""Splitting mlir-opt's flags into passes, each of which can run by itself."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from transform_dsl.errors import BadInput, did_you_mean

_PIPELINE_FLAGS = ("pass-pipeline", "p")
_REFUSED_FLAGS = {
    "split-input-file": "give it to verify itself, outside the passes",
    **dict.fromkeys(
        ("o", "emit-bytecode", "verify-diagnostics", "help", "help-hidden", "version", "list-passes", "show-dialects"),
        "remove it, since verify must read the IR that each pass prints",
    ),
}
_PIPELINE_TOKEN = re.compile(r""""[^"]*"|'[^']*'|[(){},]|[^(){},"']+|["']""")


class Flags(NamedTuple):
    passes: list[str]  # a flag for each
    common: list[str]  # the flags that are not passes
    whole: list[str]  # all of them, for one run


def split_flags(flags: str | Sequence[str], pass_names: Collection[str], common: Sequence[str] = ()) -> Flags:
    """Text is split into words as a shell does. `common` are further flags for each run."""
    try:
        words = iter(shlex.split(flags.replace("\\\n", " ")) if isinstance(flags, str) else flags)
    except ValueError as error:
        raise BadInput(f"cannot split the passes into flags: {str(error).lower()}", fix="balance the quotes") from None
    split = Flags([], [*common], [*common])
    for word in words:
        name, has_value, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or not name:
            hint = f"write --{name}" if name in pass_names else "give only flags, as in '--flag=\"a=1 b=2\" --cse'"
            raise BadInput(f"'{word}' is among the passes, but is not a flag", fix=hint)
        if name in _REFUSED_FLAGS:
            raise BadInput(f"{word} cannot be among the passes", fix=_REFUSED_FLAGS[name])
        if name in _PIPELINE_FLAGS:
            pipeline = value if has_value else next(words, "")
            word = f"--pass-pipeline={pipeline}"
            split.passes.extend(f"--pass-pipeline={single}" for single in _single_passes(pipeline))
        else:
            (split.passes if name in pass_names else split.common).append(word)
        split.whole.append(word)
    if not split.passes:
        close = (did_you_mean(f"--{flag.lstrip('-')}", (f"--{name}" for name in pass_names)) for flag in split.common)
        raise BadInput(
            "none of the flags is a pass", fix=next(filter(None, close), "give some, such as --canonicalize")
        )
    return split


def joined(passes: Sequence[str]) -> list[str]:
    """The flags that run some of the passes of `split_flags` in one go. There can be only one --pass-pipeline."""
    if not passes[0].startswith("--pass-pipeline="):
        return list(passes)
    inner = ",".join(flag.partition("(")[2][:-1] for flag in passes)
    return [f"{passes[0].partition('(')[0]}({inner})"]


def _single_passes(pipeline: str) -> Iterator[str]:
    """`m(f(a),b{x=1})` gives `m(f(a))` and `m(b{x=1})`."""
    anchors: list[str] = []
    text, braces = "", 0
    for token in [*_PIPELINE_TOKEN.findall(pipeline), ","]:
        braces += (token == "{") - (token == "}")
        if braces or token not in ("(", ")", ","):
            text += token
            continue
        if token == "(":
            anchors.append(text.strip())
        elif text.strip():
            yield "".join(f"{anchor}(" for anchor in anchors) + text.strip() + ")" * len(anchors)
        if token == ")":
            if not anchors:
                break
            anchors.pop()
        text = ""
    else:
        if not (anchors or braces):
            return
    raise BadInput(f"the brackets of the pipeline {pipeline[:200]} do not match", fix="balance them")
