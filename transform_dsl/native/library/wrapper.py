"""The LLVM IR that makes a td_kernel a C function: library.ll, its tables, and the function itself.

Text from the payload is written only as escaped bytes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from transform_dsl.native.abi import SERVICES, Field, Target
from transform_dsl.native.library.loading import DESCRIPTOR, FORMAT
from transform_dsl.native.library.parameters import Buffer, ErrorCode, buffers_of, error_codes
from transform_dsl.native.library.processors import ARCHITECTURES, architecture_of, needed_bits, needed_features
from transform_dsl.native.link.services import llvm_file
from transform_dsl.native.runtime.interface import Interface

WEIGHTS_SECTION = ".lrodata"  # linkers put it last, so its size does not push code and data apart

_MOST_IDLE_WORKSPACES = 64


def wrapper_text(name: str, interface: Interface, target: Target, weight_offsets: Sequence[int]) -> str:
    """`weight_offsets` says where each constant will lie in the section of weights, which is one byte long so far."""
    messages, codes = error_codes(interface)
    needed, texts = needed_bits(target), [*messages.values(), "unknown error code"]
    fields: dict[int, str] = {field: f"@{service}" for field, service in SERVICES.items()}
    fields |= {Field.CONSTANTS: "@td_constants", Field.ALLOCATE: "@td_allocate"}
    runtime = [fields.get(word, "null") for word in range(max(Field) + 1)]
    fixed = llvm_file(
        "library/library.ll",
        name=name,
        baseline=ARCHITECTURES[architecture_of(target)].baseline,
        runtime_words=len(runtime),
        scratch=Field.SCRATCH.value,
        memory_left=Field.MEMORY_LEFT.value,
        slot_count=interface.slot_count,
        most_idle=_MOST_IDLE_WORKSPACES,
        needed_count=len(needed),
        least_code=int(min(messages)),
        code_count=len(messages),
        **{code.name: code.value for code in ErrorCode},
    )
    descriptor = [f"inttoptr (i64 {FORMAT} to ptr)", "@td_interface", "@td_features", "@td_check_processor"]
    lines = [
        fixed,
        f'@td_weights = externally_initialized constant i8 0, section "{WEIGHTS_SECTION}", align 64',
        _table("td_constants", "ptr", (f"getelementptr (i8, ptr @td_weights, i64 {at})" for at in weight_offsets)),
        _table("td_runtime", "ptr", runtime),
        _table("td_needed", "%needed", ("{{i32 {}, i32 {}, i32 {}, i64 {}}}".format(*w, m) for w, m in needed.items())),
        _table("td_codes", "i32", [0, *codes]),
        *(_string(f"td_message.{number}", text) for number, text in enumerate(texts)),
        _table("td_messages", "ptr", (f"@td_message.{number}" for number in range(len(texts)))),
        _string("td_interface", interface.to_json()),
        _string("td_features", " ".join(needed_features(target))),
        _table(DESCRIPTOR, "ptr", [*descriptor, "@td_kernel", "@td_runtime"]),
        *_c_function(name, buffers_of(interface)),
    ]
    return "\n".join(lines)


def _table(name: str, type: str, values: Iterable[object]) -> str:
    entries = [f"{type} {value}" for value in values]
    return f"@{name} = constant [{len(entries)} x {type}] [{', '.join(entries)}]"


def _string(name: str, text: str) -> str:
    data = text.encode(errors="backslashreplace") + b"\0"
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'@{name} = constant [{len(data)} x i8] c"{escaped}"'


def _c_function(name: str, buffers: Sequence[Buffer]) -> Iterator[str]:
    """It describes its parameters as td_tensors and spans, and calls `td_call`."""
    types = {key: "ptr" if "*" in type else "i64" for buffer in buffers for key, type in buffer.parameters.items()}
    yield f"define i32 @{name}({', '.join(f'{type} %{key}' for key, type in types.items())}) #0 {{"
    arguments, results = ([each for each in buffers if each.is_result is wanted] for wanted in (False, True))
    spans = []
    for buffer in buffers:
        key, size = buffer.name, str(buffer.type.element.byte_size)
        factors = [f"%{each}" if isinstance(each, str) else str(each) for each in buffer.sizes]
        yield from _record(f"{key}.sizes", "{ i64 }", [["i64 0" if buffer.is_result else f"i64 {n}"] for n in factors])
        if buffer.has_capacity:
            factors = [f"%{key}_capacity"]
            yield f"%{key}.unwanted = icmp eq ptr %{key}_shape, null"
            yield f"%{key}.shape = select i1 %{key}.unwanted, ptr %{key}.sizes, ptr %{key}_shape"
        for step, factor in enumerate(factors):
            yield f"%{key}.bytes{step} = call i64 @llvm.smul.fix.sat.i64(i64 {size}, i64 {factor}, i32 0)"
            size = f"%{key}.bytes{step}"
        # Of a memref with a layout, only the first byte is known to be its own.
        yield f"%{key}.bytes = call i64 @llvm.smin.i64(i64 {size}, i64 {1 << 56 if buffer.is_row_major else 1})"
        spans.append([f"ptr %{key}", f"i64 %{key}.bytes", f"i1 {int(buffer.is_written)}"])
    tensors = [[f"ptr %{each.name}", f"ptr %{each.name}.sizes"] for each in arguments]
    for buffer in filter(lambda each: each.has_strides, arguments):
        tensors.append([f"ptr %{buffer.name}_strides", "ptr null"])
        spans.append([f"ptr %{buffer.name}_strides", f"i64 {8 * buffer.type.rank}", "i1 0"])
    yield from _record("arguments", "{ ptr, ptr }", tensors)
    shapes = [f"ptr %{each.name}.shape" if each.has_capacity else "ptr null" for each in results]
    yield from _record("results", "{ ptr, ptr }", [[f"ptr %{it.name}", shape] for it, shape in zip(results, shapes)])
    yield from _record("spans", "%span", spans)
    yield f"%rest = getelementptr %span, ptr %spans, i64 {len(arguments)}"
    yield f"%code = call i32 @td_call(ptr %arguments, ptr %results, ptr %spans, i64 {len(spans)}, ptr %rest)"
    yield "ret i32 %code\n}"


def _record(name: str, type: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """An array on the stack. Each row has the fields of one element."""
    yield f"%{name} = alloca {type}, i64 {len(rows)}"
    for number, row in enumerate(rows):
        for field, value in enumerate(row):
            yield f"%{name}.{number}.{field} = getelementptr {type}, ptr %{name}, i64 {number}, i32 {field}"
            yield f"store {value}, ptr %{name}.{number}.{field}"
