import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import PAYLOADS

import transform_dsl as td
from transform_dsl.report.advice import slowness_notes
from transform_dsl.report.outline import outline
from transform_dsl.report.pictures import Picture


def layer(a, b, bias):
    return td.elementwise(np.add, td.einsum("mk,kn->mn", td.elementwise(np.exp, a), b), bias)


LAYER = td.build(layer, (50, 64), (64, 96), (96,))
MATCH = "version: 1\nsteps:\n  - match: {op: linalg.matmul, as: mm, dims: [m, n, k]}\n"


def recipe(*steps):
    return td.parse_recipe(MATCH + "".join(f"  - {step}\n" for step in steps))


@pytest.mark.parametrize("model", ["mlp", "attention", "conv_block"])
def test_each_match_in_an_outline_picks_its_op_alone(model):
    module = td.load_module(PAYLOADS / "torch" / f"{model}.mlir")
    entries = outline(module)
    steps = "".join(f"  - match: {entry.match}\n" for entry in entries)
    report = td.apply(td.parse_recipe(f"version: 1\nsteps:\n{steps}"), module, verify="none").report
    assert len(entries) > 5
    assert [step.summary.rpartition(":")[2] for step in report.steps] == [str(entry.line) for entry in entries]


def test_the_nest_shows_loops_trips_tiles_and_handles():
    explanation = td.explain(recipe("tile: {target: mm, sizes: {m: 8, k: 16}, loops: [rows]}"), LAYER)
    assert list(map(str, explanation.stages[-1].nest))[3:6] == [
        "  for 0..50 step 8 (7 trips)  <- rows",
        "    for 0..64 step 16 (4 trips)",
        "      linalg.matmul [m<=8, n=96, k=16 reduced]  <- mm",
    ]
    assert Picture((50, 64), (8, 16)) in explanation.stages[-1].pictures
    assert any(line.startswith("+") and "scf.for" in line for line in explanation.stages[-1].diff)
    assert explanation.verdict.status == "equal"


@pytest.mark.parametrize(
    ("kind", "slow", "fast"),
    [
        (
            "left scalar: linalg.matmul",
            ["tile: {target: mm, sizes: [5, 16, 1]}"],
            ["tile: {target: mm, sizes: [5, 16, 1]}", "vectorize: {}"],
        ),
        (
            "recomputed: linalg.generic",
            [
                "producer: {target: mm, operand: 0, as: e}",
                "tile: {target: mm, sizes: {n: 16}, loops: [cols]}",
                "fuse_producer: {target: e, into: cols}",
            ],
            ["fuse: {target: mm, sizes: {m: 5}}"],
        ),
        (
            "copy in a hot loop",
            ["tile: {target: mm, sizes: [8, 16, 8]}", "pad: {target: mm, multiple_of: [8]}"],
            ["pad: {target: mm, multiple_of: [8]}", "tile: {target: mm, sizes: [8, 16, 8]}"],
        ),
        (
            "masks on full tiles",
            ["tile: {target: mm, sizes: [8, 16, 1]}", "vectorize: {}"],
            ["tile: {target: mm, sizes: [8, 16, 1], remainder: peel}", "vectorize: {}"],
        ),
        (
            "register tile too large",
            ["tile: {target: mm, sizes: [10, 16, 1]}", "vectorize: {}"],
            ["tile: {target: mm, sizes: [5, 16, 1]}", "vectorize: {}"],
        ),
    ],
)
def test_a_cause_of_slowness_is_noted_until_it_is_mended(kind, slow, fast):
    notes = [slowness_notes(td.apply(recipe(*steps), LAYER, verify="none").module, 512) for steps in (slow, fast)]
    assert [any(note.startswith(kind) for note in found) for found in notes] == [True, False], notes


def test_a_packed_picture_numbers_tiles_in_memory_order():
    def numbers(order):
        return re.findall(r">(\d+)</text>", Picture((4, 6), (2, 2), order).svg())

    assert numbers((0, 1)) == ["0", "1", "2", "3", "4", "5"]
    assert numbers((1, 0)) == ["0", "2", "4", "1", "3", "5"]


def test_a_failing_recipe_is_explained_up_to_its_failure():
    explanation = td.explain(
        recipe("tile: {target: mm, sizes: [8]}", "tile: {target: mm, sizes: {k: 4}, loop: forall}"), LAYER
    )
    assert [stage.title for stage in explanation.stages] == ["payload", "step 1 (match)", "step 2 (tile)"]
    assert "step 3 (tile)" in str(explanation.error)
    assert "step 3 (tile)" in explanation.to_html()


def test_control_codes_in_names_do_not_reach_the_terminal():
    module = td.parse_module(str(LAYER).replace("@f", '@"f\\1B[2J"'))
    assert "f\\x1b[2J" in str(td.explain(recipe(), module))


CHROMIUM = shutil.which("chromium")
MARKUP = "</script><img src=x onerror=document.title=1> $title"


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_page_steps_through_in_a_browser_and_keeps_users_text_as_text(tmp_path):
    source = tmp_path / "a&b<i>.yaml"
    source.write_text(f"description: '{MARKUP}'\n{MATCH}  - tile: {{target: mm, sizes: [8, 16]}} # {MARKUP}\n")
    module = td.parse_module(str(LAYER).replace("@f", f'@"{MARKUP}"'))
    page = td.explain(td.load_recipe(source), module).to_html()
    assert not re.search(r"(src|href)=[\"']|url\(|@import", page)
    driver = """<script>
      document.querySelectorAll("nav button")[1].click();
      document.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight"}));
      const visible = [...document.querySelectorAll("section")].filter(section => section.offsetHeight);
      document.body.textContent = [
        visible.map(section => section.dataset.title), document.querySelector(".current").textContent.trim().slice(0, 6),
        visible[0].querySelectorAll("svg").length > 0, visible[0].querySelectorAll(".diff .added").length > 0,
        document.querySelectorAll("img, i").length, document.querySelector("header span").textContent.length,
        document.querySelector("#status").textContent,
      ].join("|");
    </script></body>"""
    (tmp_path / "page.html").write_text(page.replace("</body>", driver), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom"
    command = [
        CHROMIUM,
        *flags.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    shown = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert f"step 2 (tile)|- tile|true|true|0|{len(MARKUP)}|equal" in shown
