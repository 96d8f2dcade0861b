"""verify --passes, with a stand-in for mlir-opt whose passes edit the text."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import needs_mlir
from support.real_mlir import MLIR

import transform_dsl as td
from transform_dsl.pipelines.flags import joined, split_flags

TOOL = """
import os, sys, time
PASSES = "replace", "idle", "crash", "refuse", "hang", "only-together"
flags = [word.lstrip("-").partition("=")[::2] for word in sys.argv[1:]]
if ("help", "") in flags:
    sys.exit(print("  --quiet\\n    Passes:", *(f"      --{name}" for name in PASSES), sep="\\n"))
if ("version", "") in flags:
    sys.exit(print("LLVM version 22.1.0"))
for name, _ in flags:
    if name not in (*PASSES, "quiet", "dump-pass-pipeline", "mlir-print-op-generic"):
        sys.exit(f"Unknown command line argument '--{name}'")
if ("dump-pass-pipeline", "") in flags:
    sys.exit()
text = sys.stdin.read()
if "needs quiet" in text and ("quiet", "") not in flags:
    sys.exit("<stdin>:%d:1: error: too loud" % (text[: text.index("needs quiet")].count("\\n") + 1))
for name, value in flags:
    if name == "replace":
        text = text.replace(*value.split(" with "))
    elif name == "only-together" and len(flags) > 1:
        text = text.replace("addf", "subf")
    elif name == "crash":
        print("Stack dump:", file=sys.stderr, flush=True)
        os.kill(os.getpid(), 9)
    elif name == "refuse":
        sys.exit("error: failed to legalize")
    elif name == "hang":
        time.sleep(60)
print(text, end="")
"""
PAYLOAD = """func.func @f(%a: f32, %b: f32) -> (f32, f32) {
  %c = arith.constant 1.0 : f32
  %unset = ub.poison : f32
  %s = arith.addf %a, %b : f32
  %r = arith.mulf %s, %c : f32
  return %r, %unset : f32, f32
}
"""
SWAP, BREAK = "--replace='addf %a, %b with addf %b, %a'", "--replace='addf with subf'"


@pytest.fixture
def check(command):
    Path("opt").write_text(f"#!{sys.executable} -SE{TOOL}")
    Path("opt").chmod(0o755)
    Path("in.mlir").write_text(PAYLOAD)
    return lambda passes, *more: command("verify in.mlir --mlir-opt ./opt --passes", passes, *more)


def test_a_right_pipeline_is_proved_pass_by_pass(check):
    done = check(f"--idle --quiet {SWAP}", "--json", "--require", "proved")
    report = json.loads(done.out)
    assert (done.status, report["basis"], report["checked"], report["saved"]) == (0, "proved", 2, None)
    assert [stage["changed"] for stage in report["stages"]] == [False, True]


def test_the_first_wrong_pass_is_named_and_saved_without_replacing_anything(check):
    Path("bug-replace").write_text("mine")
    done = check(f"{SWAP} {BREAK} --crash")
    assert done.status == 1
    assert "different: pass 2, '--replace=addf with subf', changes the meaning" in done.err
    assert "saved a bug report in bug-replace-2" in done.err
    assert Path("bug-replace").read_text() == "mine"
    before, after = (td.load_module(f"bug-replace-2/{name}.mlir") for name in ("before", "after"))
    assert "addf %b, %a" in str(before)
    witness = list(np.load("bug-replace-2/inputs.npz").values())
    assert td.run(before, *witness)[0] != td.run(after, *witness)[0]
    assert Path("bug-replace-2/report.txt").read_text().startswith("./opt '--replace=addf with subf' before.mlir")


def test_the_verdict_stands_if_the_report_cannot_be_saved(check):
    done = check(BREAK, "--save-dir", "in.mlir")
    assert (done.status, "not saved" in done.err, Path("in.mlir").read_text()) == (1, True, PAYLOAD)


def test_a_pass_is_not_blamed_for_what_the_payload_leaves_undefined(check):
    assert check("--replace='ub.poison with arith.constant 2.0' --replace='2.0 with 3.0'").status == 0


def test_errors_do_not_add_up_past_the_tolerance(check):
    done = check("--replace='1.0 with 1.0007' --replace='1.0007 with 1.0014'", "--tolerance", "1e-3", "--json")
    report = json.loads(done.out)
    assert (done.status, report["checked"], len(report["suspects"])) == (1, 1, 2)
    assert Path(report["saved"], "before.mlir").read_text() == PAYLOAD


def test_a_pass_that_leaves_the_ir_that_is_read_ends_the_claim(check):
    done = check(f"{SWAP} --replace='arith.addf with llvm.fadd' --idle")
    assert done.status == 3
    assert "checked 1 of 3 passes" in done.err
    assert "llvm.fadd is in the llvm dialect" in done.err


def test_a_difference_after_unread_ir_has_several_suspects(check):
    done = check(f"{SWAP} --replace='arith.addf with llvm.fadd' --idle --replace='llvm.fadd with arith.subf'", "--json")
    assert [flag[-4:] for flag in json.loads(done.out)["suspects"]] == ["fadd", "subf"]


def test_a_changed_type_is_no_miscompile(check):
    done = check("--replace='f32 with f64'")
    assert (done.status, "its type changed" in done.err) == (3, True)


def test_the_pipeline_is_also_run_in_one_go(check):
    done = check(f"{SWAP} --only-together")
    assert (done.status, "different: the pipeline in one run" in done.err) == (1, True)


@pytest.mark.parametrize(
    ("flag", "words"),
    [("crash", "it crashed (Killed"), ("refuse", "failed to legalize"), ("hang", "time limit of 2 s")],
)
def test_a_pass_that_does_not_finish_is_reported_with_its_input(check, flag, words):
    done = check(f"--replace='%c with %one' --{flag}", *["--time-limit", "2"] * (flag == "hang"))
    assert (done.status, words in done.err, "checked 1 of 2" in done.err) == (3, True, True), done.err
    assert "%one" in Path(f"bug-{flag}/before.mlir").read_text()


@pytest.mark.parametrize(
    ("passes", "words"),
    [
        ("--idel", "did you mean '--idle'"),
        ("--idle --loud", "Unknown command line argument '--loud'"),
        ("idle", "write --idle"),
        ("--idle -o in.mlir", "-o cannot be among the passes"),
        ("--idle --split-input-file", "give it to verify itself"),
        ("--replace='a", "balance the quotes"),
        ("--pass-pipeline=m(a))", "brackets"),
        ("--pass-pipeline=m(a{)", "brackets"),
        ("", "none of the flags is a pass"),
    ],
)
def test_bad_flags_are_refused(check, passes, words):
    done = check(passes)
    assert (done.status, words in done.err, Path("in.mlir").read_text()) == (2, True, PAYLOAD), done.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--passes=--idle --mlir-opt ./absent", "./absent is not a program"),
        ("--passes=--idle --mlir-opt true", "lists no passes"),
        ("in.mlir --passes=--idle", "either a second file or --passes"),
        ("", "either a second file or --passes"),
        ("in.mlir --mlir-opt ./opt", "are for --passes"),
    ],
)
def test_bad_arguments_are_refused(check, command, arguments, words):
    done = command(f"verify in.mlir {arguments}")
    assert (done.status, words in done.err) == (2, True), done.err


def test_each_part_gets_the_pipeline_and_its_other_flags(check):
    Path("in.mlir").write_text(f"{PAYLOAD}// -----\n// needs quiet\n{PAYLOAD.replace('addf', 'divf')}")
    parts = json.loads(check(f"--quiet {BREAK}", "--split-input-file", "--json").out)["parts"]
    assert [(part["line"], part["status"]) for part in parts] == [(1, "different"), (8, "equal")]
    assert "in.mlir:9:1: error: too loud" in check(SWAP, "--split-input-file").err


def test_another_version_of_mlir_prints_the_generic_form(check):
    Path("opt").write_text(Path("opt").read_text().replace("version 22", "version 24"))
    assert check(BREAK).status == 1
    assert Path("bug-replace/report.txt").read_text().startswith("./opt --mlir-print-op-generic '--replace")


def test_a_pass_pipeline_is_split_with_its_nesting():
    flags = split_flags("""-p 'm( f(a, b{x=1,2 y="}("}), c{inner=f(d,e)})' --quiet""", ())
    singles = ["m(f(a))", 'm(f(b{x=1,2 y="}("}))', "m(c{inner=f(d,e)})"]
    assert (flags.passes, flags.common) == ([f"--pass-pipeline={single}" for single in singles], ["--quiet"])
    assert joined(flags.passes[::2]) == ["--pass-pipeline=m(f(a),c{inner=f(d,e)})"]


@needs_mlir
def test_mlir_opt_itself_from_python():
    module = td.parse_module(PAYLOAD)
    passes = ["--pass-pipeline=builtin.module(func.func(canonicalize,cse),convert-func-to-llvm)"]
    verdict = td.verify_passes(module, passes, MLIR / "bin" / "mlir-opt")
    assert (verdict.status, verdict.checked, len(verdict.passes)) == ("undecided", 2, 3)
    with pytest.raises(td.BadInput, match="give it an op to run on"):
        td.verify_passes(module, "--affine-loop-unroll", MLIR / "bin" / "mlir-opt")
