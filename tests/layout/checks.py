"""What the layout tests ask of a result."""

from support import applied, recipe

from transform_dsl.dialects.linalg import Pack, Unpack


def after(text, *steps):
    """The module after the steps, shown to have kept its meaning."""
    return applied(recipe(*steps), text)


def names(module):
    """The ops that move or compute data, in order, without their dialect."""
    quiet = ("linalg.yield", "linalg.index", "tensor.yield", "tensor.empty", "tensor.dim", "tensor.cast")
    ops = [op for op in module.walk() if op.name.startswith(("linalg.", "tensor.")) and op.name not in quiet]
    return " ".join(op.name.partition(".")[2] for op in ops)


def packed_shapes(module):
    return [op.result.type.shape for op in module.find(Pack)]


def relayouts(module):
    return len(module.find(Pack)), len(module.find(Unpack))


def is_masked(module):
    return any(op.name == "linalg.index" for op in module.walk())
