"""The commands `compile` and `passes`."""

import json
from pathlib import Path

import transform_dsl as td
from transform_dsl.native.host import scheduling_for

MLP = "recipes/payloads/torch/mlp.mlir"


def test_auto_proposes_for_the_target(command):
    for cpu, isa in (("x86-64-v4", "avx512"), ("neoverse-n1", "neon")):
        done = command(f"compile auto {MLP} -o net.o --cpu {cpu} --json")
        assert json.loads(done.out)["verdict"]["basis"] == "proved"
        with scheduling_for(isa):
            proposed = td.propose(td.load_module(MLP)).to_yaml(standalone=True)
        assert "".join(f" *   {line}".rstrip() + "\n" for line in proposed.splitlines()) in Path("net.h").read_text()


def test_a_failure_writes_nothing(command):
    Path("payload.o").write_text(text := Path(MLP).read_text())
    for line, message in [
        (f"conv2d {MLP} -o net.o", "expect"), ("mlp payload.o -o payload.o", "would destroy"), (f"mlp {MLP} -o -", ".so or .o"),
        (f"mlp {MLP} -o net.mlir", ".so or .o"), (f"mlp {MLP} -o net.o --cpu z80", "knows no"),
    ]:  # fmt: skip
        done = command(f"compile {line}")
        assert (done.status, message in done.err) == (2, True), done.err
    assert sorted(path.name for path in Path().iterdir()) == ["payload.o", "recipes"]
    assert Path("payload.o").read_text() == text


def test_passes_prints_one_line(command):
    assert command("passes").out == f"{td.lowering_pipeline()}\n"
    assert "\n" not in td.lowering_pipeline()
