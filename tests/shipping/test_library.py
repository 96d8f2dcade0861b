"""Libraries, used from C and C++ programs and loaded back into Python."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import transform_dsl as td
from transform_dsl.native import abi
from transform_dsl.native.library import writing
from transform_dsl.native.library.processors import library_target

pytestmark = pytest.mark.skipif(not (sys.platform == "linux" and shutil.which("cc")), reason="needs Linux and cc")

NOTHING = td.parse_recipe("version: 1\nallow_noop: true\nsteps: [cse: {}]")
MATRIX = "tensor<?x?xf32>"
MATMUL = f"""func.func @f(%a: {MATRIX}, %b: {MATRIX}, %c: {MATRIX}) -> {MATRIX} {{
  %r = linalg.matmul ins(%a, %b : {MATRIX}, {MATRIX}) outs(%c : {MATRIX}) -> {MATRIX}
  return %r : {MATRIX}
}}"""
INCLUDES = "".join(
    f"#include <{name}.h>\n" for name in ["assert", "pthread", "stdio", "stdlib", "string", "sys/wait", "unistd"]
)
# Multiplies small integers in buffers at odd addresses, and counts the wrong elements.
MULTIPLY = """
static float *matrix(int64_t count) {
  char *data = (char *)malloc(4 * count + 1) + 1;
  for (int64_t i = 0; i < count; i++) { float x = (float)(i * i % 7 - 3); memcpy(data + 4 * i, &x, 4); }
  return (float *)data;
}
static float at(const float *data, int64_t i) { float x; memcpy(&x, (const char *)data + 4 * i, 4); return x; }
static int multiply(int64_t m, int64_t n, int64_t k) {
  float *a = matrix(m * k), *b = matrix(k * n), *c = matrix(m * n), *r = matrix(m * n);
  int64_t shape[2], wrong = 0;
  int code = matmul(a, m, k, b, k, n, c, m, n, r, m * n, shape);
  if (code) return code;
  for (int64_t i = 0; i < m * n; i++) {
    float sum = at(c, i);
    for (int64_t j = 0; j < k; j++) sum += at(a, i / n * k + j) * at(b, j * n + i % n);
    wrong += sum != at(r, i);
  }
  return wrong || shape[0] != m || shape[1] != n ? 1000 : 0;
}
"""


def adding(*constants):
    lines = [f"%w{i} = arith.constant dense<{values}> : T %x{i + 1} = arith.addf %x{i}, %w{i} : T" for i, values in enumerate(constants)]  # fmt: skip
    return f"func.func @f(%x0: T) -> T {{ {' '.join(lines)} return %x{len(lines)} : T }}".replace("T", "tensor<3xf32>")


def build(path, text, recipe=NOTHING, **options):
    return td.compile_library(recipe, td.parse_module(text, "folder/model.mlir"), path, **options)


def shell(command):
    done = subprocess.run(command, shell=True, text=True, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_c(libraries, main, before="", compiler="cc -std=c99 -pedantic", runner=""):
    headers = "".join(f'#include "{Path(name).with_suffix(".h")}"\n' for name in libraries)
    Path("main.c").write_text(f"{INCLUDES}{headers}{before}\nint main(void) {{\n{main}\nreturn 0;\n}}\n")
    files = " ".join(os.path.abspath(name) for name in libraries)
    shell(f"{compiler} -Wall -Wextra -Werror main.c -x none {files} -lm -lpthread -o main")
    return shell(f"{runner} ./main")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CC", raising=False)


@pytest.fixture(scope="module")
def matmul(tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "matmul.so"
    build(path, MATMUL, td.load_recipe("matmul"), threads=3, verify="none")
    return path


def test_dynamic_sizes_from_several_threads_and_forked_children(matmul):
    worker = """static void *work(void *seed) {
      for (int i = 0; i < 40; i++) { assert(!multiply(30 + i, 70 + (long)seed, 9)); if (i % 9 == 0) matmul_release(); }
      return NULL;
    }"""
    main = """pthread_t threads[4];
    assert(!multiply(301, 203, 67) && !multiply(1, 5, 3) && !multiply(0, 5, 3));
    for (long i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0, status; i < 8; i++) {
      if (!fork()) _exit(multiply(50, 90, 11) || multiply(51, 91, 12));
      assert(wait(&status) > 0 && status == 0);
    }
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);"""
    run_c([matmul], main, MULTIPLY + worker)
    assert {line.split()[0][:5] for line in shell("ldd main").splitlines() if "=>" in line} <= {
        "libc.",
        "libm.",
        "libpt",
    }


def test_error_codes(matmul):
    main = """float x[64] = {0}, r[64];
    int64_t shape[2];
    assert(matmul(x, 2, 3, x, 3, 4, x, 2, 4, r, 7, shape) == matmul_ERROR_CAPACITY && shape[0] == 2 && shape[1] == 4);
    assert(matmul(x, 2, 3, x, 3, 4, x, 2, 4, NULL, 0, shape) == matmul_ERROR_CAPACITY);
    assert(matmul(x, 2, 3, x, 3, 4, x, 2, 4, x + 11, 8, NULL) == matmul_ERROR_BUFFER);
    assert(matmul(x, 2, 3, NULL, 3, 4, x, 2, 4, r, 8, NULL) == matmul_ERROR_BUFFER);
    assert(matmul(x, 2, 3, x, 3, 4, x, 2, 4, x + 12, 8, NULL) == 0);
    assert(matmul(NULL, 0, 3, x, 3, 4, NULL, 0, 4, NULL, 0, NULL) == 0);
    puts(matmul_error(matmul(x, 2, 3, x, 5, 4, x, 2, 4, r, 8, NULL)));
    puts(matmul_error(matmul(x, -2, 3, x, 3, 4, x, 2, 4, r, 8, NULL)));
    puts(matmul_error(matmul_ERROR_CAPACITY)), puts(matmul_error(-5)), puts(matmul_error(100000));"""
    mismatch, negative, capacity, *unknown = run_c([matmul], main).splitlines()
    assert "model.mlir:" in mismatch
    assert "argument 0 has the size ?" in negative
    assert "capacity" in capacity
    assert unknown == ["unknown error code"] * 2
    assert mismatch in matmul.with_suffix(".h").read_text()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs c++")
@pytest.mark.parametrize("suffix", [".o", ".so"])
def test_two_libraries_with_weights_link_into_one_program(suffix):
    assert build(f"kernel{suffix}", adding([1.0, 2.0, 3.0], [10.0, 20.0, 30.0]), threads=2).verdict.basis == "proved"
    build(f"pool{suffix}", adding([0.5, 0.25, 0.0]))
    main = 'float x[3] = {100, 200, 300}, y[3]; assert(!kernel(x, y) && !pool(y, x)); printf("%g %g %g", x[0], x[1], x[2]);'
    assert run_c([f"kernel{suffix}", f"pool{suffix}"], main, compiler="c++ -x c++") == "111.5 222.25 333"


def test_memrefs_scalars_and_small_types():
    strided = "memref<2x?xi16, strided<[?, 1], offset: ?>>"
    build("fill.o", f"""func.func @f(%m: {strided}, %x: i16, %unread: memref<4xbf16>, %b: i1) -> i1 {{
      linalg.fill ins(%x : i16) outs(%m : {strided})
      return %b : i1
    }}""")  # fmt: skip
    main = """int16_t m[8] = {0}; const int16_t x = 7; const int64_t strides[2] = {4, 1}; const uint16_t h[4] = {0};
    const uint8_t yes = 1; uint8_t r = 0;
    assert(fill(m + 1, 2, NULL, &x, h, &yes, &r) == fill_ERROR_BUFFER && !fill(m + 1, 2, strides, &x, h, &yes, &r) && r == 1);
    for (int i = 0; i < 8; i++) printf("%d", m[i]);"""
    assert run_c(["fill.o"], main) == "07700770"


def test_users_text_stays_text_and_the_header_records_the_recipe_and_the_verdict():
    hostile = r"*/ #error /* ??/ \0D\0A\00\E2\80\AE {0} $name \5C"
    payload = f'func.func @"{hostile}"(%b: i1) {{ cf.assert %b, "{hostile}" return }}'
    recipe = td.parse_recipe('version: 1\ndescription: "*/ my /*/ words ??/"\nallow_noop: true\nsteps: [cse: {}]')
    result = build("guard.o", payload, recipe)
    printed = run_c(["guard.o"], "uint8_t no = 0; puts(guard_error(guard(&no)));", compiler="cc -std=c99 -trigraphs")
    assert printed.startswith("model.mlir:1:")
    assert "*/ #error /* ??/" in printed
    header = Path("guard.h").read_text()
    assert result.verdict.basis in header.partition("Verdict:")[2]
    assert "- cse" in header.partition("words")[2]
    assert header.replace("\n", "").isprintable()


def test_the_recipe_and_the_code_follow_the_processor():
    recipe, text = td.load_recipe("matmul"), MATMUL.replace("?", "96")
    assert build("a.o", text, recipe, verify="none", cpu="neoverse-n1").report.params["rows"] == 5
    assert Path("a.o").read_bytes()[18] == 183  # EM_AARCH64
    assert "vector<8x48xf32>" in str(build("b.o", text, recipe, verify="none", cpu="skylake-avx512").module)
    assert [library_target(cpu).lanes for cpu in ("x86-64", "x86-64-v3", "skylake-avx512")] == [4, 8, 16]


@pytest.mark.parametrize(
    ("architecture", "cpu", "capable", "lacking"),
    [("x86_64", "x86-64-v3", "Haswell", ["SandyBridge", "qemu64", "Haswell,-xsave"]), ("aarch64", "neoverse-n1", "max", ["cortex-a53"])],
)  # fmt: skip
def test_a_processor_that_lacks_the_instructions_gets_an_error(architecture, cpu, capable, lacking):
    compiler, emulator = f"{architecture}-linux-gnu-gcc", f"qemu-{architecture}"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"needs {compiler} and {emulator}")
    build("matmul.o", MATMUL, td.load_recipe("matmul"), verify="none", cpu=cpu, threads=2)
    build("add.o", adding([1.0, 2.0, 3.0]), cpu=cpu)
    main = """float x[3] = {4, 4, 4}, y[3] = {0}; int code = add(x, y);
    printf("%d %d %g %s", multiply(13, 37, 5), code, y[2], add_error(code)); add_release();"""
    assert run_c(["matmul.o", "add.o"], main, MULTIPLY, f"{compiler} -static", f"{emulator} -cpu {capable}") == "0 0 7 no error"  # fmt: skip
    for older in lacking:
        assert shell(f"{emulator} -cpu {older} ./main").startswith("-1 -1 0 this processor lacks")


def test_a_library_loads_into_python_without_llvmlite(matmul):
    program = """import sys
sys.modules["llvmlite"] = None
import numpy as np, transform_dsl as td
kernel, a = td.load_kernel(sys.argv[1]), np.arange(6, dtype="f4").reshape(2, 3)
print(kernel(a, a.T, np.ones((2, 2), "f4")).tolist())
try:
    kernel(a, a, a)
except td.Fault as fault:
    print(fault)"""
    printed = subprocess.check_output([sys.executable, "-c", program, matmul], text=True)
    assert printed.startswith("[[6.0, 15.0], [15.0, 51.0]]\nmodel.mlir:")


def test_a_rebuilt_library_is_loaded_anew():
    build("add.so", adding([1.0, 2.0, 3.0]))
    first = td.load_kernel("add.so")
    build("add.so", adding([4.0, 5.0, 6.0]))
    assert (first([0, 0, 0]).tolist(), td.load_kernel("add.so")([0, 0, 0]).tolist()) == ([1, 2, 3], [4, 5, 6])


def test_what_cannot_be_loaded(matmul):
    Path("short.so").write_bytes(matmul.read_bytes()[:5000])
    Path("empty.so").touch()
    shell("echo 'int f;' | cc -shared -x c - -o foreign.so")
    for name, message in [("short", "cut short"), ("empty", "not a shared"), ("foreign", "did not build"), ("absent", "No such")]:  # fmt: skip
        with pytest.raises(td.BadInput, match=message):
            td.load_kernel(f"{name}.so")


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [("my-layer.so", {}, "run_my_layer"), ("exp.o", {}, "C library"), ("free.o", {}, "C library"), ("class.o", {}, "reserved"),
     ("add.dll", {}, ".so or .o"), ("no/add.o", {}, "cannot write"), ("mine.o", {}, "did not write"), ("add.o", {"threads": 0}, "0 threads"),
     ("add.o", {"cpu": "i686"}, "knows no"), ("add.o", {"cpu": "help"}, "knows no"), ("add.o", {"function": "g"}, "no function @g"),
     ("add.so", {"cpu": "neoverse-n1" if platform.machine() == "x86_64" else "x86-64"}, "cross compiler")],
)  # fmt: skip
def test_what_cannot_be_built(path, options, message):
    Path("mine.h").write_text("int mine;")
    with pytest.raises(td.BadInput, match=message):
        build(path, adding(1.0), **options)
    assert files() == {"mine.h": b"int mine;"}


def test_a_failure_changes_neither_file(monkeypatch):
    build("add.so", adding(1.0))
    before, write_file = files(), writing.write_file

    def on_a_full_disk(path, data):
        if path.endswith(".so"):
            raise td.BadInput("no space left")
        write_file(path, data)

    monkeypatch.setattr(writing, "write_file", on_a_full_disk)
    for name, variable, value, message in [
        ("add.so", "CC", "false", "false could not link"), ("add.so", "CC", "cc", "no space"), ("fresh.so", "CC", "cc", "no space"),
        ("add.so", "PATH", "", r"there is no cc on the PATH\n.*add\.o"),
    ]:  # fmt: skip
        monkeypatch.setenv(variable, value)
        with pytest.raises(td.BadInput, match=message):
            build(name, MATMUL, verify="none")
        assert files() == before


def test_abi_h_has_the_layout_that_the_code_uses():
    fields = " && ".join(f"offsetof(td_runtime, {field.name.lower()}) == {8 * field}" for field in abi.Field)
    run_c([], f"assert({fields});", f'#include <stddef.h>\n#include "{Path(abi.__file__).with_suffix(".h")}"')


@pytest.mark.parametrize(("element", "wide", "instruction"), [("i8", "i32", "sdot"), ("bf16", "f32", "bfdot")])
def test_dot_products_on_aarch64(element, wide, instruction):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64")
    a, b, c = f"tensor<7x37x{element}>", f"tensor<37x21x{element}>", f"tensor<7x21x{wide}>"
    text = f"""func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c} return %r : {c} }}"""
    part = f"{{file: parts/dots, inputs: {{products: mm}}, params: {{group: {4 if element == 'i8' else 2}}}}}"
    recipe = td.parse_recipe(f"version: 1\nsteps: [match: {{kind: contraction, as: mm}}, include: {part}]")
    build("dots.o", text, recipe, verify="none", cpu="neoverse-v1")
    assert instruction in shell("aarch64-linux-gnu-objdump -d dots.o")
    narrow, result = ("int8_t", "int32_t") if element == "i8" else ("uint16_t", "float")
    stored = "n" if element == "i8" else "((union { float f; uint32_t u; }){n}).u >> 16"
    before = f"""static int number(int i) {{ return i * 37 % 256 - 128; }}
    static {narrow} element(int i) {{ int n = number(i); return {stored}; }}"""
    main = f"""{narrow} a[7 * 37], b[37 * 21]; {result} c[7 * 21] = {{0}}, got[7 * 21]; int wrong = 0;
    for (int i = 0; i < 37 * 21; i++) a[i % (7 * 37)] = element(i % (7 * 37)), b[i] = element(i + 5);
    printf("%d ", dots(a, b, c, got));
    for (int i = 0; i < 7 * 21; i++) {{
      for (int k = 0; k < 37; k++) c[i] += number(i / 21 * 37 + k) * number(k * 21 + i % 21 + 5);
      wrong += c[i] != got[i];
    }}
    printf("%d", wrong);"""
    assert run_c(["dots.o"], main, before, "aarch64-linux-gnu-gcc -static", "qemu-aarch64 -cpu max") == "0 0"
