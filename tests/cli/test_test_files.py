"""Files as compiler tests have them: in parts, and with functions that cannot be read."""

import json
from pathlib import Path

import pytest

import transform_dsl as td


def function(name, op="arith.addf %a, %b : f32", visibility=""):
    return f"func.func {visibility} @{name}(%a: f32, %b: f32) -> f32 {{\n  %r = {op}\n  return %r : f32\n}}\n"


SWAPPED, WRONG = "arith.addf %b, %a : f32", "arith.subf %a, %b : f32"
FOREIGN = '"test.op"(%a) ({ ^bb0: "test.end"() : () -> () }) {map = #map} : (f32) -> f32'
MAP = "#map = affine_map<(d0) -> (d0)>\n"


def statuses(before, after):
    verdict = td.verify(*(td.parse_module(text, "in.mlir", keep_unread=True) for text in (before, after)))
    return {each.function: each.status for each in verdict.functions}, str(verdict)


@pytest.mark.parametrize(
    ("unread", "cause"),
    [
        (function("g", FOREIGN), "in.mlir:3:3: test.op is in the test dialect"),
        (function("g", "arith.addf %a, %b : f32\n  cf.br ^next\n^next:"), "cf.br is unknown or not supported"),
        ("func.func @g(%a: complex<f32>) { return }\n", "the type complex is not supported"),
        ("llvm.func @g(%a: !llvm.ptr) { llvm.return }\n", "llvm.func is in the llvm dialect"),
        ('"test.func"() <{sym_name = "g"}> : () -> ()\n', "test.func is in the test dialect"),
        (
            "func.func @g(%v: vector<4xf32>, %t: tensor<4xf32>) {\n"
            "  %r = linalg.copy ins(%v : vector<4xf32>) outs(%t : tensor<4xf32>) -> tensor<4xf32>\n  return\n}\n",
            "linalg.copy on vectors is not supported",
        ),
    ],
)
def test_an_unread_function_is_undecided_by_itself(unread, cause):
    found, text = statuses(MAP + unread + function("f"), function("g") + function("f", WRONG))
    assert (found, cause in text) == ({"g": "undecided", "f": "different"}, True), text
    assert statuses(function("g") + function("f"), MAP + unread + function("f", SWAPPED))[0] == {
        "g": "undecided",
        "f": "equal",
    }


def test_callers_of_an_unread_function_are_undecided_unless_nothing_changed():
    def program(alias=MAP, call="call @g(%a, %b)"):
        return alias + function("g", FOREIGN, "private") + function("f", call + " : (f32, f32) -> f32")

    assert statuses(program(), "// a comment\n" + program())[0] == {"f": "equal"}
    with pytest.raises(td.BadInput, match=r"test\.op is in the test dialect"):
        td.run(td.parse_module(program(), keep_unread=True), 1.0, 2.0)
    for changed in (program(call="call @g(%b, %a)"), program(MAP.replace("> (d0)", "> (d0 + 1)"))):
        found, text = statuses(program(), changed)
        assert (found, "it needs @g, which cannot be read" in text) == ({"f": "undecided"}, True)


def test_an_unread_caller_changes_with_its_callee():
    caller = function("f", '"test.call"() {callee = @g} : () -> f32')
    assert statuses(caller + function("g", visibility="private"), caller + function("g", WRONG, "private"))[0] == {
        "f": "undecided"
    }


@pytest.mark.parametrize(
    "text",
    [
        function("f", "arith.addf %a, %c : f32"),
        function("f").replace("return", "retrun"),
        function("f", FOREIGN)[:-2],
        "some words",
    ],
)
def test_a_syntax_error_is_still_an_error(text):
    with pytest.raises(td.BadInput) as raised:
        td.parse_module(MAP + text, "in.mlir", keep_unread=True)
    assert raised.value.location.line > 1


def write(name, *parts):
    Path(name).write_text("// -----\n".join(parts))


def test_parts_are_verified_by_themselves(command):
    write("a.mlir", "// RUN: mlir-opt\n", function("f"), function("f", "arith.addf %a"), function("g"), function("f"))
    write("b.mlir", "module {}\n", function("f", SWAPPED), function("f"), function("g", WRONG), "")
    done = command("verify a.mlir b.mlir --split-input-file --json")
    parts = json.loads(done.out)["parts"]
    assert [(part["line"], part["status"]) for part in parts] == [
        (2, "equal"),
        (7, "error"),
        (12, "different"),
        (17, "error"),
    ]
    assert (done.status, parts[1]["error"]["line"], parts[3]["error"]["cause"]) == (1, 10, "this part is empty")
    assert "2 parts: 1 different, 1 error" in command("verify a.mlir b.mlir --split-input-file --function g").err


def test_parts_must_pair_up(command):
    write("a.mlir", function("f"), function("f"))
    write("b.mlir", function("f"))
    assert "a.mlir has 2 parts and b.mlir has 1 part" in command("verify a.mlir b.mlir --split-input-file").err
    assert command("verify a.mlir a.mlir --split-input-file --function g").status == 2
    assert command("verify a.mlir a.mlir --split-input-file --function f").status == 0


def test_print_goes_on_past_a_bad_part_but_loses_none_from_a_file(command):
    write("a.mlir", function("f"), function("f", FOREIGN), function("f", WRONG))
    text, done = Path("a.mlir").read_text(), command("print a.mlir --split-input-file")
    assert (done.status, done.out.count("// -----"), "subf" in done.out, "a.mlir:7:3" in done.err) == (2, 2, True, True)
    assert (command("print a.mlir --split-input-file -o a.mlir").status, Path("a.mlir").read_text()) == (2, text)
