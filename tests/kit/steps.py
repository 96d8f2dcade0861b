"""Random editing steps, chosen by looking at the IR so that most of them apply."""

from transform_dsl.dialects.linalg import Structured

WEIGHTS = {
    "tile": 9, "tile_reduction": 6, "split_reduction": 4, "split": 2, "peel": 6, "interchange": 1, "generalize": 0.5,
    "decompose": 6, "to_loops": 1, "forall_to_for": 5, "fuse": 10, "fuse_producer": 10, "fuse_consumer": 14,
    "fuse_sibling": 8, "fuse_elementwise": 5, "fuse_reshapes": 7, "collapse": 2, "pack": 6, "pack_transpose": 4,
    "pack_propagate": 10, "fold_packs": 3, "lower_pack": 4, "pad": 4, "lower_pad": 3, "insert_to_copy": 1.5,
    "vectorize": 7, "unroll": 4, "unroll_and_jam": 5, "unroll_vector": 8, "hoist": 4, "canonicalize": 4, "cse": 0.7,
    "dce": 0.5, "licm": 2,
}  # fmt: skip
# A kind of op is a tuple of names, in which STRUCTURED stands for all structured ops.
STRUCTURED, FOR, FORALL, PAD = ("structured",), ("scf.for",), ("scf.forall",), ("tensor.pad",)
LOOP, RELAYOUT = FOR + FORALL, ("linalg.pack", "linalg.unpack")
TILEABLE = STRUCTURED + RELAYOUT + PAD + ("linalg.softmax",)
RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")


class Chooser:
    """Draws one step. A method for each gives its fields, with ops in place of handles, or nothing if it has no use."""

    def __init__(self, rng, module):
        self.rng, self.ops = rng, module.walk(post_order=True)

    def draw(self, names, handle):
        """The steps of a recipe: matches, whose names start with `handle`, and then one of the named steps.

        A name that is listed twice is twice as likely. Gives nothing if the IR has no use for any of them.
        """
        for _ in range(20):
            (name,) = self.rng.choices(names, [WEIGHTS[name] for name in names])
            if (fields := getattr(self, name)()) is not None and all(op is not None for op in fields.values()):
                break
        else:
            return []
        matches = []
        if name in ("tile", "fuse", "tile_reduction", "pack", "split") and (
            size := self.computed_size(fields["target"])
        ):
            for key in {"sizes", "threads"} & fields.keys():
                fields[key] = [each and self.rng.choice([each, f"{handle}_size"]) for each in fields[key]]
            if "at" in fields:
                fields["at"] = f"{handle}_size"
            matches.append({"match": {"op": size.name, "index": self.position(size), "as": f"{handle}_size"}})
        for key in ("target", "into", "keep_out"):
            if op := fields.get(key):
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
        found = [op for op in self.ops if (kind is None or _is(op, kind)) and test(op)]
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

    # Tiling

    def tile(self, test=lambda op: True):
        op = self.pick(TILEABLE, lambda op: dim_count(op) and test(op))
        fields = op and self.schedule(op)
        return fields and fields | ({} if "loop" in fields else self.options(0.2, remainder=["peel"]))

    def reduction(self):
        return self.pick(STRUCTURED, lambda op: op.reduction_dims)

    def tile_reduction(self):
        op = self.reduction()
        return op and self.schedule(op, op.reduction_dims) | self.options(0.15, dims=[[d] for d in op.reduction_dims])

    def split_reduction(self):
        if not (op := self.reduction()):
            return None
        dim = self.rng.choice(op.reduction_dims)
        factor = self.rng.choice([n for n in range(2, 8) if (op.loop_shape[dim] or 2) % n == 0] or [1, 2])
        position = self.options(position=range(op.outputs[0].type.rank + 1))
        return {"target": op, "dim": dim, "factor": factor} | position | self.flags("inner_parallel")

    def split(self):
        op = self.pick(TILEABLE, dim_count)
        return op and {"target": op, "dim": self.rng.randrange(dim_count(op)), "at": self.rng.choice([1, 1, 2, 3, 4])}

    def peel(self):
        return {"target": self.pick(FOR)} | self.flags("front")

    def interchange(self):
        op = self.pick(STRUCTURED, lambda op: op.loop_count > 1)
        return op and {"target": op, "order": self.shuffled(range(op.loop_count))}

    def generalize(self):
        return {"target": self.pick(STRUCTURED, lambda op: op.name != "linalg.generic")}

    def decompose(self):
        return {
            "target": self.pick(test=lambda op: op.name == "linalg.softmax" or "conv_2d" in op.name or "hw" in op.name)
        }

    def to_loops(self):
        return {"target": self.pick(STRUCTURED)}

    def forall_to_for(self):
        return {"target": self.pick(FORALL)}

    # Fusion

    def fuse(self):
        fields = self.tile(lambda op: any(_is_computed(value) for value in op.operands))
        stops = self.options(0.1, stop_at=["linalg.pack", "linalg.fill"], keep_out=[self.pick(TILEABLE)])
        return fields and fields | stops | self.options(shared=["recompute"]) | self.flags("innermost")

    def fuse_producer(self):
        loop = self.pick(LOOP)
        read = loop and [value.producer for op in loop.walk() for value in op.operands if _is_computed(value)]
        producer = read and self.pick(test=lambda op: op in read and not loop.contains(op))
        options = self.options(shared=["recompute", "mlir"]) | self.flags("innermost")
        return {"target": producer or None, "into": loop} | options

    def fuse_consumer(self):
        op = self.pick(TILEABLE, lambda op: any(value.producer and _is(value.producer, LOOP) for value in op.operands))
        return {"target": op} | self.flags("keep_results")

    def fuse_sibling(self):
        loop = self.pick(LOOP)
        other = loop and self.pick((loop.name,), lambda op: op is not loop and op.parent is loop.parent)
        return {"target": loop, "into": other}

    def fuse_elementwise(self):
        op = self.pick(STRUCTURED, lambda op: any(_is_computed(value) for value in op.inputs))
        flags = self.flags("multi_use", "avoid_recompute", "generic_only", "through_reshapes")
        return op and flags | self.options(target=[op])

    def fuse_reshapes(self):
        reshape = self.pick(RESHAPES)
        return reshape and self.whole_function(STRUCTURED + PAD, by=self.rng.choice(["expansion", "collapsing"]))

    def collapse(self):
        op = self.pick(STRUCTURED, lambda op: op.loop_count > 1)
        return op and {"target": op} | self.options(
            0.8, dims=[[1, 0], *([dim, dim + 1] for dim in range(op.loop_count - 1))]
        )

    # Layout

    def paddings(self, op):
        return [0, 1, [self.rng.choice([0, 1, "auto"]) for _ in op.operands]]

    def pack(self):
        if not (op := self.pick(STRUCTURED, lambda op: 0 < op.loop_count < 8)):
            return None
        sizes = self.sizes(op.loop_count, choices=(1, 2, 2, 2, 3, 4))
        cut = self.shuffled([dim for dim, size in enumerate(sizes) if size])
        orders = self.options(outer_order=[self.shuffled(range(op.loop_count))], inner_order=[cut])
        return (
            {"target": op, "sizes": sizes}
            | orders
            | self.options(0.1, operand=range(len(op.operands)), padding=self.paddings(op))
        )

    def pack_transpose(self):
        if not (op := self.pick(RELAYOUT, lambda op: any(isinstance(other, Structured) for other in _neighbours(op)))):
            return None
        rank = dim_count(op)
        orders = {
            "outer_order": self.shuffled(range(rank)),
            "inner_order": self.shuffled(range(abs(op.operands[0].type.rank - op.results[0].type.rank))),
        }
        return {"target": op} | {key: order for key, order in orders.items() if order}

    def pack_propagate(self):
        return self.whole_function(RELAYOUT, **self.options(direction=["up", "down"]))

    def fold_packs(self):
        return self.pick(RELAYOUT) and {}

    def lower_pack(self):
        return {"target": self.pick(RELAYOUT)} | self.flags("always_transpose")

    def pad(self):
        if not (op := self.pick(STRUCTURED, dim_count)):
            return None
        lengths = self.sizes(op.loop_count)
        forms = [{"multiple_of": lengths}] * 3 + [{}] * 3 * (None in op.loop_shape)
        forms.append({"sizes": [extra and (size or 4) + extra % 3 for size, extra in zip(op.loop_shape, lengths)]})
        options = self.options(
            0.15, nofold=range(len(op.operands)), padding=self.paddings(op), copy_back=["copy", "materialize"]
        )
        return {"target": op} | self.rng.choice(forms) | options

    def lower_pad(self):
        return {"target": self.pick(PAD)}

    def insert_to_copy(self):
        return {"target": self.pick(test=lambda op: op.name.endswith("insert_slice"))}

    # Vectors and loops

    def vectorize(self):
        fields = self.whole_function(STRUCTURED + RELAYOUT + PAD)
        if fields and isinstance(op := fields.get("target"), Structured) and op.loop_count and self.rng.random() < 0.5:
            fields["sizes"] = [
                size + self.rng.choice([0, 0, 1, 3]) if size else self.rng.choice([0, 0, 8]) for size in op.loop_shape
            ]
        return fields

    def unroll(self):
        return {"target": self.pick(FOR)} | self.options(0.85, factor=[2, 2, 3])

    def unroll_and_jam(self):
        return {"target": self.pick(FOR, lambda op: sum(_is(inner, FOR) for inner in op.walk()) > 1)} | self.options(
            0.9, factor=[2, 2, 3]
        )

    def unroll_vector(self):
        if not (op := self.pick(test=lambda op: _vector_rank(op) and op.name != "arith.constant")):
            return None
        rank = op.maps[0].dim_count if op.name == "vector.contract" else _vector_rank(op)
        shape = [self.rng.choice([1, 1, 2, 2, 3, 4, 8]) for _ in range(rank)]
        if self.rng.random() < 0.3:
            return {"target": op, "shape": shape[-2:]}
        return {"target": op, "shape": shape} | self.options(order=[self.shuffled(range(rank))])

    def hoist(self):
        return self.whole_function(FOR)

    def canonicalize(self):
        return self.options(0.1, target=[self.pick(LOOP)])

    cse = dce = canonicalize

    def licm(self):
        return self.whole_function(LOOP)


def dim_count(op):
    """How many sizes `tile` takes for the op."""
    if isinstance(op, Structured):
        return op.loop_count
    return (op.operands if op.name == "linalg.pack" else op.results)[0].type.rank


def _is(op, kind):
    return op.name in kind or ("structured" in kind and isinstance(op, Structured))


def _is_computed(value):
    return value.producer is not None and value.type.rank > 0 and value.producer.name != "tensor.empty"


def _neighbours(op):
    return op.results[0].users if op.name == "linalg.pack" else [op.operands[0].producer]


def _vector_rank(op):
    types = [value.type for value in (*op.operands, *op.results)]
    return max((type.rank for type in types if str(type).startswith("vector")), default=0)
