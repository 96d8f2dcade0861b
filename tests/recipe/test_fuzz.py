"""Mutations of the project's own files end in a recipe or in a message with a place: never in a traceback."""

import os
import random
import re

import pytest
from support import MISTAKES, TRAPS

import transform_dsl as td
from transform_dsl.recipe import export_script
from transform_dsl.recipe.reference import example_recipe
from transform_dsl.recipe.registry import built_in_steps

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "600"))
ODDITIES = [
    *"{}[]()<>,:=-#&*!|%@$?^'\"\\\t\n\r\0\u2028", "[]", "{}", "null", "true", "-1", "0", "1.5", ".nan", "9" * 5000,
    "$rows", "_", "root", "&a", "*a", "<<", "---", "²", "\\ud800", "%root", "%x:0", "steps", "options", "[[1]]", "{a: b}",
]  # fmt: skip


def recipes():
    return [path.read_text() for path in td.shipped_recipes().values()] + list(map(example_recipe, built_in_steps()))


def scripts():
    texts = [path.read_text() for path in sorted([*MISTAKES.glob("*.mlir"), *TRAPS.glob("*/script.mlir")])]
    found = [text[text.index("transform.named_sequence") :] for text in texts]
    for text in recipes():
        try:
            found.append(export_script(td.parse_recipe(text, str(td.shipped_recipes()["dense"]))))
        except td.BadInput:
            continue
    return found


def mutated(text, others, rng):
    tokens = re.findall(r"[\w.%$#!]+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, donor = (
            rng.randrange(len(tokens) or 1),
            re.findall(r"[\w.%$#!]+|\[[^]]*\]|\{[^}]*\}", rng.choice([text, *others[:9]])),
        )
        new = [[], [rng.choice(ODDITIES)], [rng.choice(donor)], tokens[at : at + rng.randrange(12)] * 2]
        tokens[at : at + rng.choice([0, 1, 1, 1, 5])] = rng.choice(new)
    return "".join(tokens)


@pytest.mark.parametrize(("corpus", "suffix"), [(recipes, ".yaml"), (scripts, ".mlir")])
def test_mutations(corpus, suffix):
    rng, texts, loaded = random.Random(0), corpus(), 0
    name = str(td.shipped_recipes()["dense"].with_name(f"mutant{suffix}"))
    for _ in range(ROUNDS):
        text = mutated(rng.choice(texts), rng.sample(texts, 3), rng)
        try:
            recipe = td.parse_recipe(text, name)
            loaded += 1
            assert td.parse_recipe(recipe.to_yaml(), name + ".yaml").to_yaml() == recipe.to_yaml()
            export_script(recipe)
        except td.BadInput as fault:
            assert fault.location and fault.location.line, text
        except Exception as error:
            error.add_note(text)
            raise
    assert 0 < loaded < ROUNDS
