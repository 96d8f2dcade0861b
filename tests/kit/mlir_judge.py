"""Real MLIR's verdict on many cases, with one start of each tool for all of them."""

import ctypes
import os
import re
import resource
import subprocess
import tempfile
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
from support import real_mlir

from kit.isolation import Died, isolated_map

RUNTIME = next((real_mlir.MLIR / "lib").glob("libmlir_c_runner_utils.so*"), None)
GROUP = 8  # functions in a module
NOT_LOWERED = "not lowered"
EXPANSION = re.compile(r"%(\w+) = tensor.expand_shape (\S+) .* output_shape \[(.*)\] : (\S+) into (\S+)")
OFTEN_NOT_LOWERED = re.compile(r"inner_tiles = \[[^]]*%")
MARKER = "// -----\n"
DECOMPOSE = (
    f"transform-preload-library{{transform-library-paths={Path(real_mlir.__file__).with_name('decompose.mlir')}}},"
    "transform-interpreter{entry-point=decompose},"
)
LOWERING = real_mlir.LOWERING.format(checks="")
# With a copy before each write, MLIR's analysis of which tensors may share memory has no say.
COPYING = LOWERING.replace("one-shot-bufferize{", "one-shot-bufferize{copy-before-write ")


def each_through(tool, texts, *flags):
    """For each text, the tool's output, or None. A crash loses only the text that caused it."""
    command = [real_mlir.MLIR / "bin" / tool, "--split-input-file", f"--output-split-marker={MARKER.strip()}", *flags]
    outputs, environment = [], os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"}
    while rest := [text or "" for text in texts[len(outputs) :]]:
        seconds = 2 + len(rest) // 2  # of CPU: some of MLIR's patterns never end
        limit = partial(resource.setrlimit, resource.RLIMIT_CPU, (seconds, seconds))
        done = subprocess.run(
            command, input=f"\n{MARKER}".join(rest), text=True, capture_output=True, env=environment, preexec_fn=limit
        )
        parts = done.stdout.split(MARKER)
        if done.returncode in (0, 1) and len(parts) == len(rest):
            outputs += parts
        elif len(rest) == 1:
            outputs.append("")
        else:
            outputs += parts[:-1] + each_through(tool, rest[len(parts) - 1 : len(parts)], *flags)
    return [output if text and output and output.strip() else None for text, output in zip(texts, outputs)]


def _as_reshape(expansion):
    """MLIR's bufferization crashes where a dim expands into several dynamic ones, but takes this way to say it."""
    name, source, sizes, before, after = expansion.groups()
    if after.count("?") <= before.count("?"):
        return expansion[0]
    sizes, prefix = sizes.split(", "), f"%reshape_{name}"
    values = [size if size[0] == "%" else f"{prefix}_{dim}" for dim, size in enumerate(sizes)]
    lines = [f"{value} = arith.constant {size} : index" for value, size in zip(values, sizes) if value != size]
    shape = f"tensor<{len(sizes)}xindex>"
    lines.append(f"{prefix} = tensor.from_elements {', '.join(values)} : {shape}")
    return "\n".join([*lines, f"%{name} = tensor.reshape {source}({prefix}) : ({before}, {shape}) -> {after}"])


def without_dynamic_expansions(text):
    return EXPANSION.sub(_as_reshape, text)


def _module_of(texts):
    """One module, in which the function of each text is @case0, @case1 and so on."""
    aliases, functions = [], []
    for number, text in enumerate(texts):
        text = without_dynamic_expansions(text).replace("#map", f"#case{number}_map")
        aliases += re.findall(r"(?m)^#.*", text)
        signature, body = re.search(r"(?s)func.func @f([^\n]*)\{\n(.*return[^\n]*)", text).groups()
        functions.append(f"func.func @case{number}{signature} attributes {{llvm.emit_c_interface}} {{\n{body}\n}}")
    return "\n".join(aliases + functions)


def pipeline(lowering):
    return f"--pass-pipeline=builtin.module({DECOMPOSE}{lowering})"


def _lowered(groups, lowering):
    """For each group: LLVM IR, or an object file if it has just one function, or None."""
    modules = [_module_of(group) for group in groups]
    lowered = each_through("mlir-opt", modules, "--mlir-disable-threading", "--verify-each=0", pipeline(lowering))
    if all(len(group) == 1 for group in groups):
        return [module and _object_file(module) for module in lowered]
    return each_through("mlir-translate", lowered, "--mlir-to-llvmir")


def _object_file(module):
    """MLIR's own build of LLVM is slow to start, but llvmlite's fails an assertion on some vectors of odd lengths."""
    with_main = module.rstrip().removesuffix("}") + "llvm.func @main() { llvm.return } }"
    with tempfile.NamedTemporaryFile() as file, suppress(real_mlir.MlirError):
        flags = ["--entry-point-result=void", "--dump-object-file", f"--object-filename={file.name}"]
        real_mlir.tool("mlir-runner", with_main, *flags, f"--shared-libs={RUNTIME}")
        return Path(file.name).read_bytes()


@lru_cache(maxsize=1)
def _compiled(code):
    """Only for a child process: MLIR's runtime brings in the system's z3, whose symbols break the verifier's."""
    is_text = isinstance(code, str)
    llvm.load_library_permanently(str(RUNTIME))
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*processor, opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(code if is_text else ""), machine)
    if not is_text:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _departure(job):
    code, number, case = job
    outs = [real_mlir.Type.parse(type) for type in re.findall(r"tensor<\S*>", re.search("->.*", case.payload)[0])]
    fields = [(f"r{i}", real_mlir._descriptor(len(type.shape))) for i, type in enumerate(outs)]
    returned = type("Results", (ctypes.Structure,), {"_fields_": fields})()
    arrays = [array.copy() for array in case.inputs]  # MLIR may write into its arguments
    entry = ctypes.CFUNCTYPE(None)(_compiled(code).get_function_address(f"_mlir_ciface_case{number}"))
    is_shaped = ["<" in type for type in case.input_types]
    arguments = [
        ctypes.byref(real_mlir.describe(array)) if shaped else np.ctypeslib.as_ctypes_type(array.dtype)(array.item())
        for array, shaped in zip(arrays, is_shaped, strict=True)
    ]
    entry(ctypes.byref(returned), *arguments)
    results = [_array(getattr(returned, name), out.element) for (name, _), out in zip(fields, outs)]
    return case.departure(results + [array for array, type in zip(arrays, case.input_types) if "memref" in type])


def _array(descriptor, element):
    """A result of dynamic shape may be a view with gaps, whatever its type says."""
    dtype = np.dtype(np.uint8 if element == "i1" else real_mlir.DTYPES[element])
    start = (descriptor.data or 0) + descriptor.offset * dtype.itemsize
    shape, strides = tuple(descriptor.sizes), [stride * dtype.itemsize for stride in descriptor.strides]
    if 0 in shape:
        return np.zeros(shape, real_mlir.DTYPES[element])
    length = dtype.itemsize + sum((size - 1) * stride for size, stride in zip(shape, strides))
    array = np.ndarray(shape, dtype, ctypes.string_at(start, length), strides=strides)
    return np.asarray(array & 1 == 1) if element == "i1" else array


def departures(texts, cases, lowering=LOWERING, group_size=1):
    """For each program: None if it computes its case's values, else NOT_LOWERED or what went wrong."""
    modules = _lowered([texts[first : first + group_size] for first in range(0, len(texts), group_size)], lowering)
    jobs = [(modules[i // group_size], i % group_size, case) for i, case in enumerate(cases)]
    found = isolated_map(lambda job: _departure(job) if job[0] else NOT_LOWERED, jobs)
    return [str(each) if isinstance(each, Died) else each for each in found]


def _why_not_lowered(text):
    try:
        real_mlir.tool(
            "mlir-translate",
            real_mlir.tool("mlir-opt", _module_of([text]), pipeline(LOWERING), timeout=10),
            "--mlir-to-llvmir",
        )
    except real_mlir.MlirError as error:
        return re.sub(r"[\d<].*", "", str(error).rpartition("error: ")[2])[:80]
    return "it is lowered when alone"


def accept(cases):
    """Have mlir-opt parse and verify each result, which costs far less than running it."""
    for case, read in zip(cases, each_through("mlir-opt", [case.result for case in cases])):
        case.counts["mlir-opt: agreed"] += bool(read)
        if not read:
            case.fail("mlir: rejected", _why_not_lowered(case.result))


def judge(cases):
    """Count MLIR's verdict in each case."""
    cases = sorted(cases, key=lambda case: bool(OFTEN_NOT_LOWERED.search(case.result)))  # these share groups
    for group_size in (GROUP, 1):  # one case that is not lowered, or that writes out of bounds, spoils its group
        found = departures([case.result for case in cases], cases, group_size=group_size)
        for case, outcome in zip(cases, found):
            case.counts["mlir: agreed"] += outcome is None
        failed = [(case, outcome) for case, outcome in zip(cases, found) if outcome]
        cases = [case for case, _ in failed]
    unlowered = [case for case, outcome in failed if outcome == NOT_LOWERED]
    originals = each_through("mlir-opt", [_module_of([case.payload]) for case in unlowered], pipeline(LOWERING))
    for case, original, read in zip(
        unlowered, originals, each_through("mlir-opt", [case.result for case in unlowered])
    ):
        if read and not original:
            case.counts["mlir: accepted, but not lowered, nor is the original"] += 1
        elif read:
            case.counts[f"mlir: accepted, but not lowered: {_why_not_lowered(case.result)}"] += 1
        else:
            case.fail("mlir: rejected", _why_not_lowered(case.result))
    _blame([(case, outcome) for case, outcome in failed if outcome != NOT_LOWERED])


def _blame(wrong):
    """A wrong result counts as MLIR's own fault only with evidence."""
    for excuse, text_of, lowering, excused in [
        ("right only if it copies before each write", lambda case: case.result, COPYING, lambda again: again is None),
        (
            "wrong on the original too",
            lambda case: case.payload,
            LOWERING,
            lambda again: again not in (None, NOT_LOWERED),
        ),
    ]:
        again = departures([text_of(case) for case, _ in wrong], [case for case, _ in wrong], lowering)
        for (case, _), outcome in zip(wrong, again):
            case.counts[f"mlir: {excuse}"] += excused(outcome)
        wrong = [entry for entry, outcome in zip(wrong, again) if not excused(outcome)]
    for case, outcome in wrong:
        case.fail("mlir: different", outcome)
