import io
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import PAYLOADS, TRAPS, needs_mlir, run_with_mlir

import transform_dsl as td
from transform_dsl.transforms.tiling import tile as tiling

MAIN_JOB = "apply recipes/dense.yaml recipes/payloads/dense.mlir"


@needs_mlir
@pytest.mark.parametrize("rows", [4, 6])
def test_real_mlir_gets_the_payloads_values_from_the_main_job(command, rows):
    done = command(f"{MAIN_JOB} -D rows={rows} -o out.mlir")
    assert (done.status, done.out) == (0, "")
    assert done.err.splitlines()[-1].startswith("equal")
    output = td.load_module("out.mlir")
    assert "vector.contract" in str(output)
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(256, 1024), (1024, 1024), (1024,)])
    (got,) = run_with_mlir(output, a, b, bias)
    assert not got.mask.any()
    np.testing.assert_array_equal(got, np.maximum(a @ b + bias, 0))


def test_a_shipped_part_is_one_line_of_the_steps_and_json_lists_those_inside(command):
    job = "apply auto recipes/payloads/dense.mlir --verify none -o out.mlir"
    steps = [line.split()[:2] for line in command(job).err.splitlines() if line[0].isdigit()]
    assert steps == [["1", "include"], ["2", "match"], ["3", "include"], ["4", "include"]]
    assert "vectorize" in [step["name"] for step in json.loads(command(f"{job} --json").out)["steps"]]


def test_ir_goes_to_standard_output_and_a_line_per_step_to_standard_error(command, small_job):
    done = command(small_job)
    assert [line.split()[:2] for line in done.err.splitlines()] == [
        ["1", "match"],
        ["2", "tile"],
        ["3", "cse"],
        ["equal:", "@f:"],
    ]
    assert "scf.for" in str(td.parse_module(done.out))


def test_json_holds_the_report_and_the_ir(command, small_job):
    report = json.loads(command(f"{small_job} --json").out)
    assert [step["name"] for step in report["steps"]] == ["match", "tile", "cse"]
    assert report["verdict"]["status"] == "equal"
    assert "scf.for" in report["ir"]
    assert json.loads(command("apply tile.yaml missing.mlir --json").out)["error"]["fix"]


@pytest.mark.parametrize("when", ["final", "each"])
def test_a_broken_transform_exits_1_and_names_its_step(command, small_job, monkeypatch, when):
    real_tile = tiling.tile

    def skips_the_first_tile(op, sizes, rw, *args, **options):
        tiled = real_tile(op, sizes, rw, *args, **options)
        rw.update(tiled.loops[0], lower=tiled.loops[0].step)
        return tiled

    monkeypatch.setattr(tiling, "tile", skips_the_first_tile)
    done = command(f"{small_job} --verify {when} -o out.mlir")
    assert done.status == 1
    assert "tile.yaml:4:5: step 2 (tile) changed the meaning" in done.err
    assert not Path("out.mlir").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("tile.yaml", "[4, 4]}", "[4, 4}", ["tile.yaml:4"]),
        ("tile.yaml", "tile:", "tlie:", ["tile.yaml:4", "did you mean 'tile'"]),
        ("tile.yaml", "sizes", "size", ["tile.yaml:4", "did you mean 'sizes'"]),
        ("tile.yaml", "target: mm", "target: mmm", ["tile.yaml:4", "did you mean 'mm'"]),
        ("tile.yaml", "linalg.matmul", "linalg.matmull", ["tile.yaml:3", "did you mean 'linalg.matmul'"]),
        ("tile.yaml", "[4, 4]", "[4, 4, 4, 4]", ["tile.yaml:4", "linalg.matmul"]),
        ("small.mlir", "linalg.fill", "linalg.fil", ["small.mlir:5", "linalg.fill"]),
    ],
)
def test_bad_input_exits_2_and_leaves_the_output_alone(command, small_job, file, old, new, words):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    Path("out.mlir").write_text("precious")
    done = command(f"{small_job} -o out.mlir")
    assert done.status == 2
    assert [word for word in [*words, "fix:"] if word not in done.err] == []
    assert Path("out.mlir").read_text() == "precious"


@pytest.mark.parametrize(
    "line",
    [
        "apply missing.yaml small.mlir",
        "apply tile.yaml missing.mlir",
        "apply tile.yaml small.mlir -D rows=2",
        "apply tile.yaml small.mlir -o no/such/folder.mlir",
        "apply tile.yaml small.mlir --size twelve",
        "apply - -",
        "run small.mlir --inputs tile.yaml",
        "run small.mlir --function g",
        "steps tlie",
    ],
)
def test_bad_arguments_exit_2_with_a_fix(command, small_job, line):
    done = command(line)
    assert done.status == 2
    assert "fix:" in done.err


def test_a_payload_that_cannot_run_exits_3(command, small_job):
    done = command(f"{MAIN_JOB} --memory 0.001 -o out.mlir")
    assert (done.status, Path("out.mlir").exists()) == (3, False)
    assert "--verify none" in done.err


def test_verify_saves_inputs_on_which_run_shows_the_difference(command):
    before, wrong = (TRAPS / "tile_index_offset" / name for name in ("before.mlir", "wrong.mlir"))
    done = command("verify --json --save-inputs in.npz", before, wrong)
    mismatch = json.loads(done.out)["functions"][0]["mismatch"]
    assert done.status == 1
    for program, key in [(before, "expected"), (wrong, "actual")]:
        assert command("run --inputs in.npz -o out.npz", program).status == 0
        assert np.load("out.npz")["arr_0"][tuple(mismatch["element"])] == pytest.approx(float(mismatch[key]))


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("model", ["mlp", "mlp_dynamic_batch", "attention", "conv_block"])
def test_run_matches_pytorch(command, model, backend):
    recorded = np.load(PAYLOADS / "torch" / f"{model}.npz")
    np.savez("in.npz", recorded["input"])
    assert (
        command(f"run recipes/payloads/torch/{model}.mlir --inputs in.npz -o out.npz --backend {backend}").status == 0
    )
    np.testing.assert_allclose(np.load("out.npz")["arr_0"], recorded["output"], rtol=1e-4, atol=1e-5)


def test_run_gives_undefined_elements_as_zero_and_counts_them(command):
    Path("p.mlir").write_text("""func.func @f(%x: bf16) -> tensor<3xbf16> {
      %e = tensor.empty() : tensor<3xbf16>
      %i = arith.constant 1 : index
      %r = tensor.insert %x into %e[%i] : tensor<3xbf16>
      return %r : tensor<3xbf16>
    }""")
    np.savez("in.npz", np.float32(2.5))
    assert "2 undefined" in command("run p.mlir --inputs in.npz -o out.npz").err
    assert np.load("out.npz")["arr_0"].tolist() == [0, 2.5, 0]


def process(line, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "transform_dsl", *line.split()], stderr=subprocess.PIPE, text=True, **options
    )


def test_a_full_disk_leaves_the_input_that_the_output_names(command, small_job):
    payload = Path("small.mlir").read_text()

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    running = process(
        f"{small_job} -o small.mlir", preexec_fn=little_room, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert "cannot write" in running.communicate()[1]
    assert (running.returncode, Path("small.mlir").read_text()) == (2, payload)
    assert sorted(os.listdir()) == ["recipes", "small.mlir", "tile.yaml"]


def test_a_closed_pipe_ends_quietly(command, small_job):
    reader, writer = os.pipe()
    os.close(reader)
    running = process("print small.mlir", stdout=writer)
    os.close(writer)
    assert (running.communicate()[1], running.returncode) == ("", 128 + signal.SIGPIPE)


def test_ctrl_c_leaves_no_output(command):
    running = process(
        f"{MAIN_JOB} --verify each -o out.mlir", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    running.stderr.readline()
    running.send_signal(signal.SIGINT)
    assert "Traceback" not in running.communicate()[1]
    assert (running.returncode, os.listdir()) == (-signal.SIGINT, ["recipes"])


def test_a_payload_that_powershell_wrote_is_read(command, small_job):
    payload = Path("small.mlir").read_text()
    Path("small.mlir").write_bytes(payload.replace("\n", "\r\n").encode("utf-16"))
    assert command("print small.mlir").out == payload


@pytest.mark.parametrize(
    ("line", "words"),
    [("apply small.mlir tile.yaml", "is a recipe"), ("explain tile.yaml", "is a recipe"), ("verify - -", "both")],
)
def test_misplaced_files_are_named(command, small_job, line, words):
    done = command(line)
    assert done.status == 2
    assert words in done.err


def test_sizes_go_to_the_function_that_changed_or_is_named(command, small_job):
    function = str(td.build(lambda a, b: a @ b, (None, 5), (5, 7))).strip().removeprefix("module {").removesuffix("}")
    Path("small.mlir").write_text(function + "func.func @idle() { return }")
    assert "arg0=11x5" in command(f"{small_job} --size 0=11x5 --json").out
    Path("small.mlir").write_text(function + function.replace("@f", "@g"))
    assert "--function" in command(f"{small_job} --size 0=11x5").err
    assert command(f"{small_job} --size 0=11x5 --function g").err.splitlines()[-1].startswith("equal: @g")


def test_json_stays_one_object_when_the_output_is_a_dash(command, small_job):
    assert "scf.for" in json.loads(command(f"{small_job} -o - --json").out)["ir"]


def test_arrays_go_through_pipes(small_job):
    np.savez("in.npz", np.ones((9, 5), np.float32), np.ones((5, 7), np.float32))
    line = [sys.executable, "-m", "transform_dsl", "run", "small.mlir", "--inputs", "-", "-o", "-"]
    done = subprocess.run(line, input=Path("in.npz").read_bytes(), capture_output=True, check=True)
    assert np.array_equal(np.load(io.BytesIO(done.stdout))["arr_0"], np.full((9, 7), 5))
