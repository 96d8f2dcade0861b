"""Random editing steps, chosen by looking at the IR so that most of them apply."""

from collections.abc import Callable
from typing import NamedTuple

from transform_dsl.dialects.linalg import Structured
from transform_dsl.ir import Op

# A kind of op is a tuple of names, in which STRUCTURED stands for all structured ops.
STRUCTURED, FOR, FORALL, PAD = ("structured",), ("scf.for",), ("scf.forall",), ("tensor.pad",)
LOOP, RELAYOUT = FOR + FORALL, ("linalg.pack", "linalg.unpack")
TILEABLE = STRUCTURED + RELAYOUT + PAD + ("linalg.softmax",)
RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")


class Drawn(NamedTuple):
    fields: Callable
    weight: float
    anywhere: bool


DRAWN = {}  # by the step's name; `kit.families` fills it


def drawn(weight, anywhere=True):
    """Marks a function of a Chooser that is named as a step, and gives its fields or nothing if the IR has no use for it.

    An op in a field stands for a handle to that op. Without `anywhere`, only the themes that name the step draw it.
    """

    def register(fields):
        DRAWN[fields.__name__] = Drawn(fields, weight, anywhere)
        return fields

    return register


class Chooser:
    """Draws one step for a module, and has the means with which a family picks the step's fields."""

    def __init__(self, rng, module):
        self.rng, self.ops = rng, module.walk(post_order=True)

    def draw(self, names, handle):
        """The steps of a recipe: matches, whose names start with `handle`, and then one of the named steps.

        A name that is listed twice is twice as likely. Gives nothing if the IR has no use for any of them.
        """
        for _ in range(20):
            (name,) = self.rng.choices(names, [DRAWN[name].weight for name in names])
            if (fields := DRAWN[name].fields(self)) is not None and all(op is not None for op in fields.values()):
                break
        else:
            return []
        matches = []
        if name in ("tile", "fuse", "tile_reduction", "pack", "split") and (
            size := self.computed_size(fields["target"])
        ):
            for key in [key for key in ("sizes", "threads") if isinstance(fields.get(key), list)]:
                fields[key] = [each and self.rng.choice([each, f"{handle}_size"]) for each in fields[key]]
            if "at" in fields:
                fields["at"] = f"{handle}_size"
            matches.append({"match": {"op": size.name, "index": self.position(size), "as": f"{handle}_size"}})
        for key, op in sorted(fields.items(), key=lambda field: field[0] != "target"):
            if isinstance(op, Op):
                fields[key] = f"{handle}_{key}"
                position = {"index": self.position(op)}
                if key == "target" and self.rng.random() < (0.5 if name == "unroll_vector" else 0.1):
                    # All the ops of that name. With `optional`, each refused one is undone.
                    position, fields["optional"] = {}, True
                matches.append({"match": {"op": op.name, **position, "as": fields[key]}})
        return [*matches, {name: fields}]

    def position(self, op):
        return [other for other in self.ops if other.name == op.name].index(op)

    def computed_size(self, target):
        """Now and then, an op whose result can be a tile size of the target."""
        if self.rng.random() < 0.15:
            return self.pick(
                ("tensor.dim", "affine.min", "arith.index_cast"),
                lambda op: str(op.results[0].type) == "index" and op.results[0].dominates(target),
            )
        return None

    def pick(self, kind=None, test=lambda op: True):
        found = [op for op in self.ops if (kind is None or is_of(op, kind)) and test(op)]
        return self.rng.choice([found[-1], *found]) if found else None

    def options(self, share=0.3, **choices):
        return {key: self.rng.choice(values) for key, values in choices.items() if self.rng.random() < share}

    def flags(self, *names):
        return self.options(0.25, **dict.fromkeys(names, (True,)))

    def shuffled(self, dims):
        return self.rng.sample(list(dims), len(dims))

    def sizes(self, count, allowed=None, choices=(1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8)):
        """Sizes for one to three of the allowed dims; now and then for others, which should be refused."""
        allowed = list(allowed if allowed and self.rng.random() < 0.93 else range(count))
        cut = self.rng.sample(allowed, min(len(allowed), self.rng.choice([1, 1, 2, 2, 3, 4])))
        return [self.rng.choice(choices) if dim in cut else 0 for dim in range(count)]

    def schedule(self, op, allowed=None):
        count, form = dim_count(op), self.rng.choice(["for"] * 4 + ["forall", "threads"])
        if allowed is None and form != "for" and isinstance(op, Structured):
            allowed = [dim for dim in range(count) if dim not in op.reduction_dims]
        fields = {"target": op, "threads" if form == "threads" else "sizes": self.sizes(count, allowed)}
        return fields | (self.options(order=[self.shuffled(range(count))]) if form == "for" else {"loop": "forall"})

    def whole_function(self, kind, **fields):
        """A step for every function, or for one op of this kind, of which there must be one."""
        op = self.pick(kind)
        return op and fields | self.options(0.25, target=[op])


def dim_count(op):
    """How many sizes `tile` takes for the op."""
    if isinstance(op, Structured):
        return op.loop_count
    return (op.operands if op.name == "linalg.pack" else op.results)[0].type.rank


def is_of(op, kind):
    return op.name in kind or ("structured" in kind and isinstance(op, Structured))


def is_computed(value):
    return value.producer is not None and value.type.rank > 0 and value.producer.name != "tensor.empty"
