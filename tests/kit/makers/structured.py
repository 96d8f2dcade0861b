"""Makers of linalg ops that compute."""

from kit.makers import bodies
from kit.writer import ELEMENTS, is_float, listed
from transform_dsl.dialects.linalg.named import DEFINITIONS

EINSUMS = [name for name, each in DEFINITIONS.items() if each.einsum and len(each.loops) <= 7]
PRODUCTS = [name for name in EINSUMS if DEFINITIONS[name].loops.islower()]


def argument(w, _):
    return [w.argument([w.size() for _ in range(w.rng.choice([1, 2, 2, 2, 3]))], w.element)]


def generic(w, source):
    element = source.element
    extents, indices = _loops_over(w, source)
    loops = w.shuffled(extents, 0.3)
    reduced = [loop for loop in loops if w.chance(0.22)]

    def operand(make, used, element=element, **options):
        used = w.shuffled(used, 0.25)
        return make([extents[loop] for loop in used], element, **options), ", ".join(used)

    def some(share):
        return [loop for loop in extents if w.chance(share)]

    ins = [(source, ", ".join(indices))] + [operand(w.defined, some(0.75)) for _ in range(w.rng.choice([0, 1, 1, 2]))]
    ins += _unusual_inputs(w, extents, element)
    if unbound := [loop for loop in reduced if loop not in indices]:
        ins.append(operand(w.defined, unbound))
    body, terms = [], [f"%x{i}" for i in range(len(ins)) if not i or w.chance(0.93)]
    for dim, loop in enumerate(loops):
        if w.chance(0.1):
            terms.append(bodies.from_index(w, bodies.position(w, dim, body), element, body))
        if w.chance(0.04):
            terms.append(bodies.gathered(w, dim, extents[loop], element, body))
    if w.chance(0.25):
        terms.append(w.scalar(element, w.rng.choice([body, None])))
    if element != "i1" and w.chance(0.18):
        divide, least = w.rng.choice([(bodies.partial_function, 1)] * 2 + [(bodies.guarded_division, -3)])
        ins.append(operand(w.argument, some(0.8), least=least))
        terms[0] = divide(w, terms[0], f"%x{len(ins) - 1}", element, body)
    outs, yielded, first_is_read = [], [], False
    for i in range(w.rng.choice([1] * 5 + [2])):
        value, wanted = bodies.combined(w, terms, element, body), w.rng.choice((element,) * 150 + ELEMENTS)
        if name := bodies.conversion(element, wanted):
            value = w.emit(f"arith.{name} {value} : {element} to {wanted}", body)
        wanted, is_read = wanted if name else element, bool(reduced) or w.chance(0.15)
        kept = [loop for loop in extents if loop not in reduced or (i and w.chance(0.3))]
        outs.append(operand(w.accumulator if is_read else w.destination, kept, wanted))
        is_scan = first_is_read and outs[0][0].element == wanted and w.chance(0.3)  # it reads the first accumulator
        yielded.append(bodies.updated(w, f"%o{0 if is_scan else i}", value, wanted, body) if is_read else value)
        first_is_read = is_read
    body.append(f"linalg.yield {', '.join(yielded)} : {', '.join(out.element for out, _ in outs)}")
    return w.generic(ins, outs, body, loops, reduced)


def _loops_over(w, source):
    """The extents of some loops, and the source's indices in them."""
    extents, indices = {}, []
    for size, loop in zip(source.sizes, "abcdef"):
        forms = [(loop, {loop: size})] * 25 + [("0", {})] * 6 * (size == 1)
        if size > 1:
            stride, width = w.rng.randint(1, 2), w.rng.randint(1, 2)
            forms += [(f"{loop} * {stride} + w{loop}", {loop: (size - width) // stride + 1, f"w{loop}": width})] * 2
            forms += [(f"{loop} floordiv 2", {loop: 2 * size}), (f"{loop} * 2", {loop: (size + 1) // 2})]
            forms += [(f"{loop} + 1", {loop: size - 1})]
            forms += [(f"{size - 1} - {loop}", {loop: size})] * (None not in source.shape)
        index, new = w.rng.choice(forms)
        indices.append(index)
        extents |= new
    return extents | ({"g": w.size()} if len(extents) < 4 and w.chance(0.22) else {}), indices


def _unusual_inputs(w, extents, element):
    """Now and then: an earlier value in any order of dims, a diagonal, or an index that is not just a loop."""
    found, other = [], w.rng.choice(w.values)
    places = [[loop for loop in extents if extents[loop] == size] for size in other.sizes]
    if other.element == element and other.kind == "tensor" and all(places) and w.chance(0.15):
        found.append((other, ", ".join(map(w.rng.choice, places))))
    if extents and all(extents.values()) and w.chance(0.22):
        (a, m), (b, n) = w.rng.choices(list(extents.items()), k=2)
        stride, dilation = w.rng.randint(1, 2), w.rng.randint(1, 2)
        window = f"{a} * {stride} + {b} * {dilation}", [(m - 1) * stride + (n - 1) * dilation + 1]
        forms = [window, window, (f"{a}, {a}", [m, m]), (f"{a} mod 3", [3]), (f"{a} * 2 + 1", [2 * m])]
        indices, sizes = w.rng.choice([*forms, (f"{m} - {a}", [m + 2]), (f"{a} floordiv 2", [m])])
        if w.chance(0.4):
            indices, sizes = f"{b}, {indices}", [n, *sizes]
        found.append((w.defined(sizes, element), indices))
    return found


def named(w, _):
    """Any product, convolution or pooling."""
    element = "i32" if w.element in ("index", "i1") else w.element
    return einsum(w, w.rng.choice(w.rng.choice([EINSUMS, PRODUCTS])), element)


def product(w, source):
    names = [n for n in PRODUCTS if DEFINITIONS[n].einsum.index(",") == len(source.sizes) and "quantized" not in n]
    return names and source.element != "index" and einsum(w, w.rng.choice(names), source.element, source)


def einsum(w, name, element, source=None):
    """The named op. The source, if there is one, is its first operand."""
    rng, definition = w.rng, DEFINITIONS[name]
    if ("unsigned" in name or definition.formula == "quantized") and is_float(element):
        element = "i8"
    first, second, *_, last = definition.einsum.replace("->", ",").split(",")
    small = [1, 1, 2, 2, 3] + [4, 5] * (len(definition.loops) < 6)
    sizes = {loop: w.size() if len(definition.loops) < 4 else rng.choice(small) for loop in definition.loops}
    sizes |= dict(zip(first, source.sizes)) if source else {}
    sliding = [loop for loop in first if loop.upper() in sizes]
    sizes |= {loop: max(1, sizes[loop]) for slider in sliding for loop in (slider, slider.upper())}
    steps = {key: [rng.choice([1, 1, 2]) for _ in sliding] for key in definition.options if key != "cast"}
    reach = dict(sizes)
    for i, loop in enumerate(sliding):
        stride, dilation = (steps[key][i] if steps else 1 for key in ("strides", "dilations"))
        reach[loop] = (sizes[loop] - 1) * stride + (sizes[loop.upper()] - 1) * dilation + 1
    ins = [source or w.defined([reach[loop] for loop in first], element)]
    ins.append(w.defined([sizes[loop] for loop in second], element))
    wide = {"i8": "i32", "i16": "i32", "f16": "f32", "bf16": "f32"}.get(element, element)
    out = w.accumulator([sizes[loop] for loop in last], rng.choice([element, wide]))
    for _ in range(definition.input_count - 2):  # zero points
        ins.append(w.tensor((), out.element, kind="scalar")._replace(name=w.scalar(out.element)))
    options = ", ".join(f"{key} = dense<{value}> : tensor<{len(value)}xi64>" for key, value in steps.items())
    return [apply(w, f"{name.removeprefix('linalg.')} {options and f'{{{options}}}'}", ins, out)]


def apply(w, name, ins, out, ending=None):
    """The result of the linalg op of this name. `ending` stands in place of its result type."""
    return w.define(out, f"linalg.{name} ins({listed(ins)}) outs({out}) {ending or f'-> {out.type}'}")


def elementwise(w, source):
    if source.element in ("index", "i1"):
        return None
    unary = ["copy", "abs", "negf", "tanh", "square"] if is_float(source.element) else ["copy"]
    name = w.rng.choice([w.rng.choice(unary), "add", "sub", "mul", "max", "min"])
    ins = [source] + [w.defined(source.sizes, source.element) for _ in range(name not in unary)]
    if name in ("add", "sub", "mul") and w.chance(0.3):
        name = f"elementwise kind=#linalg.elementwise_kind<{name}>"
    return [apply(w, name, ins, w.destination(source.sizes, source.element))]


def mapped(w, source):
    other, out, body, element = w.defined(*source.like()), w.destination(*source.like()), [], source.element
    body.append(f"linalg.yield {bodies.combined(w, ['%x', '%y'], element, body)} : {element}")
    region = f"(%x: {element}, %y: {element}, %o: {element}) {{\n" + "\n".join(body) + "\n}"
    return [apply(w, "map", [source, other], out, region)]


def transpose(w, source, order=None):
    order = order or w.shuffled(range(len(source.sizes)))
    return [apply(w, "transpose", [source], w.destination(*source.like(order)), f"permutation = {order}")]


def broadcast(w, source):
    dim, size = w.rng.randint(0, len(source.sizes)), min(w.size(), 5)
    sizes, shape = ((*known[:dim], size, *known[dim:]) for known in (source.sizes, source.shape))
    return [apply(w, "broadcast", [source], w.destination(sizes, source.element, shape), f"dimensions = [{dim}]")]


def reduce(w, source):
    dims, element, body = range(len(source.sizes)), source.element, []
    reduced = sorted(w.rng.sample(dims, w.rng.choice([1, len(dims)])))
    out = w.accumulator(*source.like([dim for dim in dims if dim not in reduced]))
    body.append(f"linalg.yield {bodies.updated(w, '%o', '%x', element, body)} : {element}")
    region = f"(%x: {element}, %o: {element}) {{\n" + "\n".join(body) + "\n}"
    return [apply(w, "reduce", [source], out, f"dimensions = {reduced} {region}")]


def softmax(w, source):
    if source.element not in ("f32", "f64"):
        return None
    dim = w.rng.randrange(len(source.sizes))
    return [apply(w, f"softmax dimension({dim})", [source], w.destination(*source.like()))]
