"""Random functions of one vector op, as MLIR text."""

import math


def vector(shape, element):
    return f"vector<{''.join(f'{size}x' for size in shape)}{element}>" if shape else element


def function(types, op, result, mask=None):
    """The operands are %a, %b and %c. With `mask`, a shape, the op is inside a vector.mask."""
    arguments = [f"%{name}: {type}" for name, type in zip("abc", types)]
    if mask:
        arguments.append(f"%mask: {vector(mask, 'i1')}")
        op = f"vector.mask %mask {{ {op} }} : {vector(mask, 'i1')} -> {result}"
    return f"func.func @f({', '.join(arguments)}) -> {result} {{\n  %r = {op}\n  return %r : {result}\n}}\n"


def _shape(rng, rank):
    return [rng.choice([1, 2, 2, 3, 4]) for _ in range(rank)]


def _kind(rng, element):
    return rng.choice(["add"] * 6 + ["mul", "maximumf" if element[0] == "f" else "minui"])


def contract(rng):
    roles = rng.choice(["k", "mk", "nk", "mnk", "mnk", "mnk", "bk", "bmnk", "kl", "mnkl", "mpnk"])
    sizes = dict(zip(roles, _shape(rng, len(roles))))
    loops = roles if rng.random() < 0.7 else "".join(rng.sample(roles, len(roles)))
    own = [rng.sample(dims, len(dims)) for dims in ([d for d in roles if d in of] for of in ("bmpkl", "bnkl", "bmpn"))]
    narrow, wide = rng.choice([("f32", "f32")] * 5 + [("i32", "i32"), ("f16", "f32"), ("i8", "i32")])
    types = [vector([sizes[dim] for dim in dims], element) for dims, element in zip(own, (narrow, narrow, wide))]
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(dims)})>" for dims in own)
    kinds = ", ".join('"reduction"' if loop in "kl" else '"parallel"' for loop in loops)
    traits = f"indexing_maps = [{maps}], iterator_types = [{kinds}], kind = #vector.kind<{_kind(rng, wide)}>"
    op = f"vector.contract {{{traits}}} %a, %b, %c : {types[0]}, {types[1]} into {types[2]}"
    return function(types, op, types[2], rng.random() < 0.25 and [sizes[loop] for loop in loops])


def outerproduct(rng):
    shape, element, has_acc = _shape(rng, rng.choice([1, 2])), rng.choice(["f32", "i32"]), rng.random() < 0.7
    types = [vector(part, element) for part in (shape[:1], shape[1:], shape)]
    acc = f", %c {{kind = #vector.kind<{_kind(rng, element)}>}}" * has_acc
    op = f"vector.outerproduct %a, %b{acc} : {types[0]}, {types[1]}"
    return function(types, op, types[2], has_acc and rng.random() < 0.3 and shape)


def multi_reduction(rng):
    shape, element = _shape(rng, rng.randint(1, 4)), rng.choice(["f32", "f32", "i32"])
    dims = sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
    types = [vector(shape, element), vector([size for dim, size in enumerate(shape) if dim not in dims], element)]
    op = f"vector.multi_reduction <{_kind(rng, element)}>, %a, %b {dims} : {types[0]} to {types[1]}"
    return function(types, op, types[1], rng.random() < 0.3 and shape)


def _moving(name, old, new, detail=""):
    source, result = vector(old, "f32"), vector(new, "f32")
    return function([source], f"vector.{name} %a{detail} : {source} to {result}", result)


def transpose(rng):
    shape = _shape(rng, rng.randint(2, 4))
    order = rng.sample(range(len(shape)), len(shape))
    return _moving("transpose", shape, [shape[dim] for dim in order], f", {order}")


def broadcast(rng):
    shape = [size + 1 for size in _shape(rng, rng.randint(2, 3))]
    return _moving("broadcast", [rng.choice([size, size, 1]) for size in shape[1:]], shape)


def shape_cast(rng):
    shape = _shape(rng, 3)
    return _moving("shape_cast", shape, rng.choice([[math.prod(shape)], shape[::-1], [shape[0] * shape[2], shape[1]]]))


def mask(rng):
    shape = _shape(rng, rng.randint(1, 3))
    sizes = "".join(f"%s{dim} = arith.constant {rng.randint(-1, 4)} : index\n" for dim in range(len(shape)))
    op = f"vector.create_mask {', '.join(f'%s{dim}' for dim in range(len(shape)))} : {vector(shape, 'i1')}"
    return function([], op, vector(shape, "i1")).replace("  %r =", f"{sizes}%r =")


def transfer(rng):
    is_read, order = rng.random() < 0.5, rng.choice([["j", "i"], ["k", "i", "j"], ["k", "j"]])
    if is_read and rng.random() < 0.5:
        order.insert(rng.randint(0, len(order)), "0")
    whole, part = "tensor<3x3x3xf32>", vector(_shape(rng, len(order)), "f32")
    flags = ", ".join("true" if dim == "0" else "false" for dim in order)
    traits = f"{{in_bounds = [{flags}], permutation_map = affine_map<(i, j, k) -> ({', '.join(order)})>}}"
    if is_read:
        text = function([whole, "f32"], f"vector.transfer_read %a[%i, %i, %i], %b {traits} : {whole}, {part}", part)
    else:
        text = function([whole, part], f"vector.transfer_write %b, %a[%i, %i, %i] {traits} : {part}, {whole}", whole)
    return text.replace("  %r =", "%i = arith.constant 1 : index\n%r =")
