"""Small chains of row reductions, as MLIR text."""

from kit.writer import generic

LOWEST = {"f32": "0xFF800000", "f16": "0xFC00"}


class Chain:
    """Each tensor is indexed by some of i (rows), j (the reduced dim) and k. Its name ends in those letters."""

    def __init__(self, *arguments, length=12, element="f32"):
        self.sizes, self.element, self.arguments = {"i": 3, "j": length, "k": 2}, element, arguments
        self.lines = [
            f"%zero = arith.constant 0.0 : {element}",
            f"%lowest = arith.constant {LOWEST[element]} : {element}",
        ]
        if length == "?":
            self.lines += ["%c1 = arith.constant 1 : index", f"%n = tensor.dim %x_ij, %c1 : {self.type('x_ij')}"]

    def type(self, name):
        element = "i1" if name.startswith("mask") else self.element
        return f"tensor<{''.join(f'{self.sizes[dim]}x' for dim in name.partition('_')[2])}{element}>"

    def op(self, name, inputs, *body, start=None, into=None):
        """The lines of the body are %t0, %t1 and so on, and the last is yielded. The op reduces j if its result lacks it."""
        type, element, inputs = self.type(name), self.element, inputs.split()
        self.lines.append(f"%{name}_e = tensor.empty({'%n' * ('?' in type)}) : {type}")
        dest = f"%{into or name + '_e'}"
        if start:
            self.lines.append(f"%{name}_f = linalg.fill ins(%{start} : {element}) outs({dest} : {type}) -> {type}")
            dest = f"%{name}_f"
        lines = [f"%t{count} = {line} : {element}" for count, line in enumerate(body)]
        lines.append(f"linalg.yield {f'%t{len(body) - 1}' if body else '%x0'} : {element}")
        ins = [(f"%{each}", self.type(each), ", ".join(each.partition("_")[2])) for each in inputs]
        own = name.partition("_")[2]
        loops = sorted({dim for each in (name, *inputs) for dim in each.partition("_")[2]})
        reduced = set(loops) - set(own)
        self.lines.append(generic(f"%{name}", ins, [(dest, type, ", ".join(own))], "\n".join(lines), loops, reduced))
        return self

    def exponentials(self, scores="x_ij"):
        self.op("max_i", scores, "arith.maximumf %o0, %x0", start="lowest")
        return self.op("e_ij", f"{scores} max_i", "arith.subf %x0, %x1", "math.exp %t0")

    def sum(self, name, terms):
        return self.op(name, terms, "arith.addf %o0, %x0", start="zero")

    def softmax(self):
        return self.exponentials().sum("sum_i", "e_ij").op("p_ij", "e_ij sum_i", "arith.divf %x0, %x1")

    def mix(self, weights, into=None):
        body = "arith.mulf %x0, %x1", "arith.addf %o0, %t0"
        return self.op("out_ik", f"{weights} v_jk", *body, start=None if into else "zero", into=into)

    def returning(self, *names):
        head = ", ".join(f"%{name}: {self.type(name)}" for name in self.arguments)
        types = ", ".join(map(self.type, names))
        end = f"return {', '.join(f'%{name}' for name in names)} : {types}"
        return "\n".join([f"func.func @f({head}) -> ({types}) {{", *self.lines, end, "}"])


def attention(**options):
    return Chain("x_ij", "v_jk", **options).softmax().mix("p_ij").returning("out_ik")
