import json
import subprocess
import sys

import pytest
import yaml

import transform_dsl as td
from transform_dsl.recipe import limits

GOOD = """\
version: 1
description: Größe 🙂
params:
  rows: 4
  cols: {default: 16, choices: [8, 16]}
steps:
  - match: {op: linalg.matmul, as: mm, dims: [m, n, k]}
  - tile: {target: mm, sizes: {m: $rows, n: $cols}, loops: [outer, inner]}
"""


def fault_of(text):
    with pytest.raises(td.BadInput) as caught:
        td.parse_recipe(text, "r.yaml")
    return caught.value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text", [GOOD, json.dumps(yaml.safe_load(GOOD), indent="\t"), json.dumps(yaml.safe_load(GOOD), separators=",:")]
)
def test_however_it_is_saved(tmp_path, text, newline, encoding):
    (tmp_path / "r").write_bytes(text.replace("\n", newline).encode(encoding))
    assert td.load_recipe(tmp_path / "r") == td.parse_recipe(GOOD)


def test_latin_1_is_refused_with_its_line(tmp_path):
    (tmp_path / "r.yaml").write_bytes(GOOD.encode("latin-1", "ignore"))
    (fault,) = td.check_recipe(tmp_path / "r.yaml")
    assert (fault.location.line, fault.fix) == (2, "save it as UTF-8")


@pytest.mark.parametrize(
    ("typed", "value"),
    [("on", "on"), ("no", "no"), ("1e-5", 1e-5), ("010", 10), ("1_000", 1000), ("4:4", "4:4"), ("0x16", "0x16"),
     ("2024-13-01", "2024-13-01"), ("-.inf", float("-inf")), ("'8'", "8"), ("True", True), ("'1e5'", "1e5")],
)  # fmt: skip
def test_scalars_read_and_write_as_typed(typed, value):
    recipe = td.parse_recipe(f"version: 1\nparams:\n  off: {typed}\nsteps: []")
    assert recipe.params["off"].default == value
    assert td.parse_recipe(recipe.to_yaml()).params["off"].default == value


def test_short_forms_anchors_and_document_marks():
    text = "---\nversion: 1\nsteps:\n- cse\n- dce:\n- match: &m {op: scf.for, as: a}\n- match: {<<: *m, as: b}\n---\n"
    assert td.parse_recipe(text).to_data()["steps"] == [
        {"cse": {}}, {"dce": {}}, {"match": {"op": "scf.for", "as": "a"}}, {"match": {"op": "scf.for", "as": "b"}},
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("step", "cause", "fix"),
    [
        ("tiel: {target: mm}", "there is no step 'tiel'", "did you mean 'tile'?"),
        ("tile: {target: mm, size: [4]}", "has no field 'size'", "did you mean 'sizes'?"),
        ("tile: {target: mm, tile_sizes: [4]}", "has no field 'tile_sizes'", "did you mean 'sizes'?"),
        ("tile: {sizes: [4]}", "needs the field 'target'", "add 'target:'"),
        ("tile: {target: mn, sizes: [4]}", "no handle named 'mn'", "mm"),
        ("tile: {target: $rows, sizes: [4]}", "takes a handle", "without '$'"),
        ("tile: {target: mm, sizes: [4 4]}", "holds '4 4'", "with commas"),
        ("tile: {target: mm, sizes: 8x8}", "not '8x8'", "with commas"),
        ("tile: {target: mm, sizes: 4, 4}", "has no field '4'", "square brackets"),
        ("tile: {target: mm, sizes: 4}", "not 4", "[4]"),
        ("tile: {target: mm, sizes: [32.0]}", "holds 32.0", "write 32"),
        ("tile: {target: mm, sizes: ['4']}", "holds '4'", "remove the quotes"),
        ("tile: {target: mm, sizes: [true]}", "holds true", ""),
        ("tile: {target: mm, sizes: [-1]}", "at least 0", ""),
        ("tile: {target: mm, sizes: [99999999999999999999]}", "too large", ""),
        ("tile: {target: mm, sizes: [$row]}", "no parameter 'row'", "did you mean 'rows'?"),
        ("tile: {target: mm, sizes: [$rows*2]}", "holds '$rows*2'", "no expressions"),
        ("tile: {target: mm, sizes: [${rows}]}", "invalid YAML", "without braces"),
        ("tile: {target: mm, sizes: {q: 4}}", "no dim is named 'q'", "dims"),
        ("tile: {target: mm, sizes: [4], loop: foral}", "one of for, forall", "did you mean 'forall'?"),
        ("tile: {target: mm, sizes: [4], optional: yes}", "true or false", "true or false"),
        ("tile: {target: mm, sizes: [4], as: a, loops: [a]}", "'a' twice", ""),
        ("tile: {target: mm, target: mm}", "appears twice", ""),
        ("tile: {target:mm, sizes: [4]}", "no field 'target:mm'", "write 'target: mm'"),
        ("tile: {target: mm, sizes:[4]}", "", "a space"),
        ("tile: {target: %mm}", "invalid YAML", "without '%'"),
        ("unroll: {target: t.loops[0]}", "invalid YAML", "takes no index"),
        ("match: {op: linalg.matmull}", "no op named", "did you mean 'linalg.matmul'?"),
        ("match: {op: matmul}", "no op named", "did you mean 'linalg.matmul'?"),
        ("match: {as: !!bool x}", "no YAML tags", ""),
        ('match: {as: "a\\n"}', "takes a name", ""),
        ("match: linalg.matmul", "takes a mapping of fields", ""),
        ("{cse: {}, dce: {}}", "one key", "start each step"),
        ("{tile: , target: mm}", "one key", "indent the fields"),
        ("&a [*a]", "has no anchor", ""),
        ("7", "a step is a mapping", ""),
        ("include: {sequence: nope}", "has no sequence 'nope'", ""),
        ("include: {file: nope.yaml}", "no recipe file", ""),
    ],
)
def test_a_mistake_gets_its_line_cause_and_fix(step, cause, fix):
    fault = fault_of(GOOD + f"  - {step}\n")
    assert (fault.location.file, fault.location.line) == ("r.yaml", 9)
    assert cause in fault.cause
    assert fix in fault.fix
    assert fault.notes[0] == f"9 | - {step}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "the recipe is empty"),
        ("- cse: {}", "a recipe is a mapping"),
        ("steps: []", "add 'version: 1'"),
        ("version: 2\nsteps: []", "a later transform-dsl"),
        ("version: 1\nsteps:\n\t- cse", "not tabs"),
        ("```yaml\nversion: 1\nsteps: []\n```", "belong to Markdown"),
        ("version:\xa01\nsteps: []", "no-break spaces"),
        ("version: 1\nsteps: []\nparams:", "give it a value, or remove it"),
        ("version: 1\nsteps:\n  cse: {}", "start each entry with '- '"),
        ("version: 1\nsteps: []\n---\nversion: 1", "second YAML document"),
        ("version: 1\nsteps: []\nparams: {a: {default: 3, choices: [1, 2]}}", "3 is not among the choices"),
        ("version: 1\nsteps: []\nparams: {a: {choices: [1]}}", "needs the field 'default'"),
        ("version: 1\nsteps: []\nparams: {a: 1, b: $a}", "cannot use another"),
        (
            "version: 1\nsteps: [match: {kind: contraction, as: a}, vectorize: {target: a}, print: {target: a}]",
            "is dead",
        ),
        ("version: 1\nsteps: []\noutputs: [x]", "no handle named 'x'"),
        (
            "version: 1\nparams: {f: {default: 2, choices: [2, 0]}}\nsteps: [match: {as: l}, unroll: {target: l, factor: $f}]",
            "$f is 0",
        ),
        (
            "version: 1\nsteps: [match: {as: a}, to_loops: {target: a}, print: {target: a}]",
            "dead: 'to_loops' on line 2",
        ),
    ],
)
def test_faults_of_the_whole(text, expected):
    assert expected in str(fault_of(text))


def test_check_gives_every_fault_once(tmp_path):
    (tmp_path / "r.yaml").write_text(
        GOOD
        + "  - tiel: {target: mm, as: t}\n  - peel: {target: t, frnot: true}\n  - cse: {target: nope}\n  - match: {op: x.y}\n"
    )
    assert [fault.location.line for fault in td.check_recipe(tmp_path / "r.yaml")] == [9, 10, 11, 12]


def test_definitions_are_read_by_type():
    recipe = td.parse_recipe("version: 1\nparams: {i: 1, f: 0.5, b: false, s: x, l: [1]}\nsteps: []")
    given = recipe.parse_definitions(["i=6", "f=2", "b=true", "s=8", "l=4,16"])
    assert given == {"i": 6, "f": 2, "b": True, "s": "8", "l": [4, 16]}
    for text, expected in [("i=1.5", "takes an integer"), ("j=1", "no parameter 'j'"), ("i", "gives no value")]:
        with pytest.raises(td.BadInput, match=expected):
            recipe.parse_definitions([text])


def test_a_value_is_checked_where_it_is_used(failure):
    steps = "- match: {op: linalg.matmul, as: mm}\n- tile: {target: mm, sizes: [$rows]}"
    assert "$rows is -4" in failure(steps, "params: {rows: 4}", rows=-4)


def test_a_default_may_depend_on_the_processor(monkeypatch):
    recipe = td.parse_recipe("version: 1\nparams: {cols: {default: 16, by_cpu: {avx512: 64}}}\nsteps: []")
    for isa, cols in [("avx512", 64), ("neon", 16)]:
        monkeypatch.setattr("transform_dsl.native.host.vector_isa", lambda isa=isa: isa)
        assert td.parse_recipe(recipe.to_yaml()).bind() == {"cols": cols}
        assert recipe.with_defaults({"cols": 8}).bind() == {"cols": 8}


def chain_of_sequences(length, calls):
    bodies = {f"s{i}": {"steps": [{"include": {"sequence": f"s{i + 1}"}}] * calls} for i in range(length)}
    return json.dumps({"version": 1, "steps": [], "sequences": bodies | {f"s{length}": {"steps": ["cse"]}}})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)), "aliases expanded"),
        ("a: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(999)), "nest more than"),
        ("[" * 10_000, "nest"),
        ("#" * (limits.FILE_BYTES + 1), "at most 4,000,000 bytes"),
        (chain_of_sequences(40, 1), "includes nest more than"),
        (chain_of_sequences(12, 9), "the steps number over"),
    ],
    ids=["alias bomb", "deep aliases", "deep lists", "size", "deep includes", "include bomb"],
)
def test_limits(text, expected):
    assert expected in fault_of(text).cause


def test_a_shipped_recipe_loads_by_name():
    assert td.load_recipe("dense") == td.load_recipe(td.shipped_recipes()["dense"])
    assert td.check_recipe("dence")[0].fix == "did you mean 'dense'?"


def test_checking_imports_no_transform_and_no_numpy():
    code = "import sys, transform_dsl as td; td.load_recipe('dense'); print([m for m in sys.modules if 'numpy' in m or '.transforms' in m])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        GOOD.replace(": ", ":\t").replace(", ", ",\t").replace("\n", "\t\n"),
        json.dumps({"version": 1, "description": "a\tb?", "steps": [{"cse": {}}]}, indent="\t"),
        GOOD + "  - match: {type: tensor<?x4xf32>, shape: ['?', 4]}\t# why?\n  - print: {message: a\tb?}\n",
    ],
    ids=["plain", "tabs", "json with tabs", "question marks"],
)
def test_recipes_read_the_same_without_libyaml(text, monkeypatch):
    expected = td.parse_recipe(text)
    monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    assert td.parse_recipe(text) == expected
    assert "indent with spaces" in fault_of("version: 1\nsteps:\n\t- cse: {}\n").fix


def test_a_recipe_lists_the_files_that_it_was_read_from():
    assert [path.name for path in td.load_recipe("dense").files] == [
        "dense.yaml",
        "tidy.yaml",
        "products.yaml",
        "registers.yaml",
        "rest.yaml",
        "transposes.yaml",
    ]
    assert td.parse_recipe(GOOD).files == []


def test_of_several_bad_entries_the_same_one_is_always_reported():
    sizes = ", ".join(f"d{i:02}: -{i}" for i in range(1, 100))
    assert fault_of(f"version: 1\nsteps: [tile: {{target: x, sizes: {{{sizes}}}}}]").cause.endswith("but holds -1")
