import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft202012Validator
from support import PAYLOADS, ROOT
from support.links import check

import transform_dsl as td
from transform_dsl.recipe import recipe_schema, run_recipe
from transform_dsl.recipe.declare import fields_of
from transform_dsl.recipe.generate import generated_files
from transform_dsl.recipe.model import schema
from transform_dsl.recipe.model.validation import is_plainly_valid
from transform_dsl.recipe.reference import example_recipe
from transform_dsl.recipe.registry import built_in_steps


@pytest.fixture(scope="module")
def validator():
    return Draft202012Validator(recipe_schema())


def test_generated_files_are_fresh():
    stale = [path.name for path, text in generated_files().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run: python -m transform_dsl.recipe.generate"


@pytest.mark.parametrize("step", built_in_steps(), ids=lambda step: step.name)
def test_the_example_of_each_step_runs_it(step, validator):
    text, module = example_recipe(step), td.load_module(PAYLOADS / f"{step.example.payload}.mlir")
    validator.validate(yaml.safe_load(text))
    records = run_recipe(td.parse_recipe(text), module).steps
    check(module)
    assert any(record.name == step.name and not record.skipped for record in records)


def test_the_schema_is_valid_and_takes_the_shipped_recipes(validator):
    Draft202012Validator.check_schema(validator.schema)
    for path in td.shipped_recipes().values():
        validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "step",
    [
        "tiel: {}",
        "tile: {sizes: [1]}",
        "tile: {target: a, sizes: [-1]}",
        "cse: {x: 1}",
        "foreach: {target: a, steps: [x]}",
    ],
)
def test_the_schema_refuses_what_the_loader_does(validator, step):
    assert not validator.is_valid(yaml.safe_load(f"version: 1\nsteps: [{step}]"))


def test_the_pre_commit_hook_checks_recipes():
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    command = [sys.executable, "-m", "transform_dsl", *hook["entry"].split()[1:], *td.shipped_recipes().values()]
    assert subprocess.run(command, capture_output=True).returncode == 0


PLUGIN = '''
from transform_dsl.ir import Op
from transform_dsl.recipe.declare import Done, Step, option

class Label(Step, name="label"):
    """Set an attribute."""

    target: Op = option("The ops.")
    text: str = option("Its value.")

    def apply(self, rw):
        rw.set_attrs(self.target, {"label": self.text})
'''


def test_another_package_registers_a_step(tmp_path):
    (tmp_path / "labels.py").write_text(PLUGIN)
    (info := tmp_path / "labels-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: labels\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[transform_dsl.steps]\nlabels = labels\n")
    recipe = "version: 1\nsteps: [match: {op: linalg.matmul, as: mm}, label: {target: mm, text: hot}]"
    command = [sys.executable, "-m", "transform_dsl", "apply", "-", PAYLOADS / "matmul.mlir", "--verify", "none"]
    assert 'label = "hot"' in subprocess.run(command, input=recipe, cwd=tmp_path, capture_output=True, text=True).stdout


def test_the_quick_test_of_a_field_agrees_with_jsonschema():
    scalars = [0, -1, 2, 2**63, 1.5, True, None, "a", "a b", "a\n", "for", "auto", "?"]
    values = [*scalars, [], {}, *([s] for s in scalars), *({"a": s} for s in scalars), {"sse": [1]}, {"a b": 1}, [[1]]]
    tables = [*map(fields_of, built_in_steps()), schema.RECIPE_FIELDS, schema.PARAMETER_FIELDS]
    for rules in {repr(f.kind.schema()): f.kind.schema() for table in tables for f in table.values()}.values():
        judge = Draft202012Validator(rules)
        assert [v for v in values if is_plainly_valid(rules, v) != judge.is_valid(v)] == [], rules


def test_checking_a_valid_recipe_loads_only_what_it_needs():
    code = "import sys, transform_dsl as td; assert not td.check_recipe('dense'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = ("jsonschema", "transform_dsl.rewrite", "transform_dsl.transforms", "transform_dsl.recipe.mlir")
    assert [name for name in loaded if name.startswith(heavy)] == []
