"""Layers in any layout and rank. A dim is a letter, and `sizes` maps letters to sizes, of which None is dynamic."""

from transform_dsl.dialects.linalg.named import DEFINITIONS


def tensor(shape, element="f32"):
    return "tensor<" + "x".join([*("?" if size is None else str(size) for size in shape), element]) + ">"


def generic(name, loops, operands, body, element="f32"):
    """`operands` are (value, type, indices), the output last. The body sees %x0, %x1 and so on, and yields %y."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(indices)})>" for _, _, indices in operands)
    kinds = ", ".join('"parallel"' if loop in operands[-1][2] else '"reduction"' for loop in loops)
    *inputs, (output, type, _) = operands
    arguments = ", ".join(f"%x{i}: {element}" for i in range(len(operands)))
    return f"""{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        ins({", ".join(each[0] for each in inputs)} : {", ".join(each[1] for each in inputs)}) outs({output} : {type}) {{
      ^bb0({arguments}): {body} linalg.yield %y : {element}
    }} -> {type}
    """


def _with_relu(types, layer, letters, element):
    """The function of %a, %b and %c in which `layer` computes %sum."""
    out = types[-1]
    rectify = f"%zero = arith.constant 0.0 : {element} %y = arith.maximumf %x0, %zero : {element}"
    relu = generic("%r", letters, [("%sum", out, letters), ("%c", out, letters)], rectify, element)
    return f"func.func @f(%a: {types[0]}, %b: {types[1]}, %c: {out}) -> {out} {{ {layer}\n {relu} return %r : {out} }}"


def product(einsum, loops=None, element="f32", **sizes):
    """A contraction as a generic with its loops in the given order, and a ReLU."""
    letters = einsum.replace("->", ",").split(",")
    types = [tensor([sizes[letter] for letter in own], element) for own in letters]
    body = f"%p = arith.mulf %x0, %x1 : {element} %y = arith.addf %x2, %p : {element}"
    layer = generic("%sum", loops or sorted(sizes), list(zip(("%a", "%b", "%c"), types, letters)), body, element)
    return _with_relu(types, layer, letters[-1], element)


WINDOW_SIZES = {"n": 2, "g": 2, "c": 17, "f": 18, "m": 2, "d": 2, "h": 3, "w": 7, "D": 2, "H": 2, "W": 3}


def windowed(name, stride=1, dilation=1, **given):
    """A named convolution or pool, and a ReLU. A window's letter is the capital of its dim's."""
    definition, sizes = DEFINITIONS[f"linalg.{name}"], WINDOW_SIZES | given
    letters = definition.einsum.replace("->", ",").split(",")
    sliding = [letter for letter in letters[0] if letter.upper() in definition.loops]
    image = sizes | {s: sizes[s] and (sizes[s] - 1) * stride + (sizes[s.upper()] - 1) * dilation + 1 for s in sliding}
    types = [tensor([own[letter] for letter in dims]) for own, dims in zip((image, sizes, sizes), letters)]
    steps = {"strides": stride, "dilations": dilation} if definition.options else {}
    options = ", ".join(f"{key} = dense<{step}> : tensor<{len(sliding)}xi64>" for key, step in steps.items())
    layer = (
        f"%sum = linalg.{name} {{{options}}} ins(%a, %b : {types[0]}, {types[1]}) outs(%c : {types[2]}) -> {types[2]}"
    )
    return _with_relu(types, layer, letters[-1], "f32")


def normalization(kind, shape, axes):
    """A softmax or a layer norm along the axes, as torch-mlir decomposes it: each reduction keeps its dims, at size 1."""
    loops = [f"d{dim}" for dim in range(len(shape))]
    whole, row = tensor(shape), tensor([1 if dim in axes else size for dim, size in enumerate(shape)])
    kept = ["0" if dim in axes else loop for dim, loop in enumerate(loops)]
    dynamic = [dim for dim, size in enumerate(shape) if size is None]
    lines = [f"%i{dim} = arith.constant {dim} : index %n{dim} = tensor.dim %a, %i{dim} : {whole}" for dim in dynamic]
    lines += [f"%empty = tensor.empty({', '.join(f'%n{dim}' for dim in dynamic)}) : {whole}"]
    lines += [f"%small = tensor.empty({', '.join(f'%n{dim}' for dim in dynamic if dim not in axes)}) : {row}"]

    def reduce(name, source, combine, start):
        lines.append(f"{name}0 = arith.constant {start} : f32")
        lines.append(f"{name}1 = linalg.fill ins({name}0 : f32) outs(%small : {row}) -> {row}")
        operands = [(source, whole, loops), (f"{name}1", row, kept)]
        lines.append(generic(name, loops, operands, f"%y = arith.{combine} %x0, %x1 : f32"))

    def spread(name, source, statistic, body):
        operands = [(source, whole, loops), (statistic, row, kept), ("%empty", whole, loops)]
        lines.append(generic(name, loops, operands, body))

    if kind == "softmax":
        reduce("%max", "%a", "maximumf", "0xFF800000")
        spread("%exp", "%a", "%max", "%d = arith.subf %x0, %x1 : f32 %y = math.exp %d : f32")
        reduce("%sum", "%exp", "addf", "0.0")
        spread("%r", "%exp", "%sum", "%y = arith.divf %x0, %x1 : f32")
    else:
        scaled = "%scale = arith.constant 0.125 : f32 %m = arith.mulf %x1, %scale : f32"
        reduce("%sum", "%a", "addf", "0.0")
        spread("%centred", "%a", "%sum", f"{scaled} %y = arith.subf %x0, %m : f32")
        squaring = [("%centred", whole, loops), ("%empty", whole, loops)]
        lines.append(generic("%square", loops, squaring, "%y = arith.mulf %x0, %x0 : f32"))
        reduce("%spread", "%square", "addf", "1.0e-05")
        spread("%r", "%centred", "%spread", f"{scaled} %s = math.rsqrt %m : f32 %y = arith.mulf %x0, %s : f32")
    return f"func.func @f(%a: {whole}) -> {whole} {{\n" + "\n".join(lines) + f"return %r : {whole} }}"
