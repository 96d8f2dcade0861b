"""Mutations of the project's own files end in a module or a located refusal. FUZZ_CASES=100000 runs more."""

import os
import random
import re
from pathlib import Path

from support import HAS_MLIR, PAYLOADS, TRAPS, mlir_opt
from support.links import check

from transform_dsl.dialects.reading import parse_module
from transform_dsl.errors import BadInput
from transform_dsl.syntax import script_ops

CASES = int(os.environ.get("FUZZ_CASES", "1500"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))
TOKEN = re.compile(r"((?:tensor|vector|memref)<[^<>]*>|[%#!@^]?[\w.]+|\S)")
ODD = ["0", "-1", "9" * 30, "9" * 5000, "1.0e999", "0x", "?", '"', "é", "\0", "٣", "//", "{-#", "#-}", "loc(", "[]", "{}", "()", "memref<f32>", "tensor<f32>", "vector<f32>", "tensor<0xi1>", "index"]  # fmt: skip


def seeds():
    every_op = "".join(Path(__file__).with_name(f"every_{kind}.mlir").read_text() for kind in ("op", "buffer_op"))
    functions = re.findall(r"(?ms)^func\.func.*?^}", every_op) * 4
    if HAS_MLIR:
        generic = mlir_opt(every_op, "--mlir-print-op-generic", "--mlir-print-local-scope")
        functions += re.findall(r'(?ms)^  "func\.func".*?^  }\)[^\n]*', generic) * 4
    texts = functions + [path.read_text() for folder in (PAYLOADS, TRAPS) for path in sorted(folder.rglob("*.mlir"))]
    return [text for text in texts if len(text) < 12_000]


def mutated(text, rng):
    parts = TOKEN.split(text)
    tokens = parts[1::2]
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(1, len(parts), 2)
        old = parts[at]
        alike = [token for token in tokens if token[0] == old[:1] or (token.isdigit() and old.isdigit())]
        match rng.randrange(8):
            case 0:
                parts[at : at + 4 : 2] = [""] * len(parts[at : at + 4 : 2])
            case 1:
                parts[at] = rng.choice(["", f"{old} {old}", f"{old}, {old}", old[: len(old) // 2]])
            case 2:
                parts[at] = rng.choice(tokens)
            case 3:
                parts[at] = rng.choice(ODD)
            case 4:  # everywhere at once, which gets past the parser to the ops' rules
                new = rng.choice(alike + ODD[-5:])
                parts = [new if part == old else part for part in parts]
            case _:
                parts[at] = rng.choice(alike or tokens)
    result = "".join(parts)
    return result[: rng.randrange(len(result))] if rng.random() < 0.03 else result


def test_mutations():
    rng, texts, accepted = random.Random(SEED), seeds(), 0
    for _ in range(CASES):
        text = mutated(rng.choice(texts), rng)
        try:
            if "transform." in text:
                list(script_ops(text))
            module = parse_module(text)
        except BadInput as error:
            assert error.location and 0 < error.location.line <= text.count("\n") + 1, (error, text)
            continue
        except Exception as error:
            error.add_note(text)
            raise
        accepted += 1
        check(module)
        assert str(parse_module(str(module))) == str(module), text
    assert CASES // 20 < accepted < CASES // 2
