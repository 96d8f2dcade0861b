"""Makers of loops and branches that update tensors."""

from kit.makers.movement import extracted, insert, inserted
from kit.makers.structured import mapped
from kit.writer import Tensor, listed, names, types


def open_for(w, bounds, inits):
    """Start an scf.for, and give its induction variable, its carried values and its results."""
    index, carried, results = w.name(), w.fresh(inits), w.fresh(inits)
    pairs = ", ".join(f"{argument.name} = {init.name}" for argument, init in zip(carried, inits))
    head = f"scf.for {index} = {bounds[0]} to {bounds[1]} step {bounds[2]} iter_args({pairs}) -> ({types(inits)})"
    w.lines.append(f"{names(results)} = {head} {{")
    return index, carried, results


def close(w, yielded):
    w.lines.append(f"scf.yield {listed(yielded)} }}")


def loop(w, source):
    """Up to four trips that carry two tensors, each of which stays, moves or is updated."""
    inits, outside = [source, w.defined(*source.like())], list(w.values)
    numbers = w.rng.randint(0, 1), w.rng.randint(0, 4), w.rng.randint(1, 2)
    bounds = [w.index(number) if w.chance(0.3) else w.constant(number) for number in numbers]
    _, inside, results = open_for(w, bounds, inits)
    inside.append(source)
    for _ in range(2):
        w.values = outside + inside
        inside += w.rng.choice([mapped, mapped, insert])(w, w.rng.choice(inside)) or []
    close(w, w.shuffled([inside[-1] if w.chance(0.7) else w.rng.choice(inside), w.rng.choice(inside)]))
    w.values = outside
    return w.rng.choice([results, results[:1], results[1:]])


def nest(w, _):
    """Two loops that read and write windows of one grid. The windows mostly coincide, and sometimes collide."""
    grid, padding = w.argument([16, 16], "i32", [16, 16]), w.scalar("i32")
    habit = w.rng.choices(["0", "d0", "d1", "d0 * 2", "d1 * 2"], k=2)
    zero, one = w.constant(0), w.constant(1)
    rows, columns = (w.constant(w.rng.choice(trips)) for trips in ([0, 1, 4, 4, 5, 5], [0, 1, 3, 3, 3, 3]))

    def place(loops):
        forms = ["0", "1", "3", *(f"d{i}{form}" for i in range(len(loops)) for form in ("", " + 1", " * 2"))]
        chosen = [usual if usual in forms and w.chance(0.85) else w.rng.choice(forms) for usual in habit]
        return f"[{', '.join(w.affine('apply', form, *loops) for form in chosen)}]"

    def update(state, loops, share=1):
        if not w.chance(share):
            return state
        source, dest, width = f"{state.name}{place(loops)}", f"{state.name}{place(loops)}", w.rng.choice([1, 2])
        vector, tile, whole = f"vector<{width}xi32>", f"tensor<1x{width}xi32>", state.type
        length = w.affine("min", f"d0, {width}", w.rng.choice(loops))
        mask = w.rng.choice(["", ", " + w.emit(f"vector.create_mask {length} : vector<{width}xi1>")])
        read, type, write = w.rng.choice([
            (f"tensor.extract {source} : {whole}", "i32", f"tensor.insert NEW into {dest} : {whole}"),
            (f"vector.transfer_read {source}, {padding}{mask} : {whole}, {vector}", vector, f"vector.transfer_write NEW, {dest}{mask} : {vector}, {whole}"),
            (f"tensor.extract_slice {source} [1, {width}] [1, 1] : {whole} to {tile}", tile, f"tensor.insert_slice NEW into {dest} [1, {width}] [1, 1] : {tile} into {whole}"),
        ])  # fmt: skip
        old = w.emit(read)
        square = w.emit(f"arith.muli {old}, {old} : {type}")
        return w.define(state, write.replace("NEW", w.emit(f"arith.subi {square}, {old} : {type}")))

    i, (outer,), results = open_for(w, (zero, rows, one), [grid])
    j, (inner,), (swept,) = open_for(w, (zero, columns, one), [update(outer, [i], 0.3)])
    close(w, [update(update(inner, [i, j]), [i, j], 0.4)])
    close(w, [update(swept, [i], 0.3)])
    return results


def aliases(w, _):
    """Slices, updates, loops and branches on 1-D tensors, which take their operands from all that came before."""
    tensors = [w.argument([size], "i32", [size], least=100, most=999) for size in (8, 8, 4)]
    scope = _Aliases(w, tensors, [w.constant(n) for n in range(3)], w.emit("arith.constant 9 : i32"))
    scope.block(8)
    return [scope.pick() for _ in range(w.rng.randint(1, 3))]


class _Aliases:
    """One block, with the tensors and the offsets that it sees."""

    def __init__(self, w, tensors, offsets, nine, depth=0):
        self.w, self.tensors, self.offsets, self.nine, self.depth = w, tensors, offsets, nine, depth

    def inner(self, tensors=(), offsets=()):
        return _Aliases(self.w, [*self.tensors, *tensors], [*self.offsets, *offsets], self.nine, self.depth + 1)

    def block(self, most):
        kinds = [self.slice, self.insert, self.update, self.update, self.tile, self.tile, self.write, self.empty]
        for _ in range(self.w.rng.randint(1, most)):
            made = self.w.rng.choice(kinds + [self.loop, self.loop, self.forall, self.branch] * (self.depth < 2))()
            self.tensors += made

    def region(self, like):
        self.block(4)
        close(self.w, [self.pick(each) for each in like])

    def pick(self, like=None):
        """Mostly a recent tensor, so that many are dead and may be updated in place."""
        if not (fitting := [each for each in self.tensors if like is None or each.sizes == like.sizes]):
            return self.w.define(like, f"tensor.splat {self.nine} : {like.type}")
        return fitting[-1 - min(int(self.w.rng.expovariate(0.7)), len(fitting) - 1)]

    def window(self):
        """A tensor, the type of a slice of it, and the slice's place."""
        whole = self.pick()
        size = self.w.rng.choice([n for n in (2, 4, 8) if n <= whole.sizes[0]])
        offset = self.w.rng.choice(self.offsets) if size < whole.sizes[0] else 0
        return whole, Tensor("", (size,), (size,), "i32"), f"[{offset}] [{size}] [1]"

    def slice(self):
        return [extracted(self.w, *self.window())]

    def insert(self):
        whole, like, window = self.window()
        return [inserted(self.w, self.pick(like), whole, window)]

    def tile(self):
        whole, like, window = self.window()
        inner = self.inner([extracted(self.w, whole, like, window)])
        if self.depth < 3:
            inner.block(2)
        else:
            inner.tensors += inner.update()
        return [*inner.tensors[len(self.tensors) :], inserted(self.w, inner.pick(like), whole, window)]

    def empty(self):
        return self.update(self.w.empty(*self.pick().like()))

    def update(self, empty=None):
        dest, nine = empty or self.pick(), self.nine
        read, term = self.w.rng.choice(["i", "i", f"{dest.sizes[0] - 1} - i"]), self.w.rng.choice(["%o0", nine])
        body = [f"%y = arith.muli %x0, {nine} : i32", f"%z = arith.addi %y, {nine if empty else term} : i32"]
        return self.w.generic([(self.pick(dest), read)], [(dest, "i")], [*body, "linalg.yield %z : i32"], "i")

    def write(self):
        source, dest, at = self.pick(), self.pick(), self.w.rng.choice(self.offsets[:2])
        lanes = self.w.emit(
            f"vector.transfer_read {source.name}[{self.offsets[1]}], {self.nine} : {source.type}, vector<4xi32>"
        )
        return [self.w.define(dest, f"vector.transfer_write {lanes}, {dest.name}[{at}] : vector<4xi32>, {dest.type}")]

    def loop(self):
        inits = [self.pick() for _ in range(self.w.rng.randint(1, 2))]
        stop = self.w.rng.choice([self.w.constant(3)] * 2 + self.offsets)
        index, carried, results = open_for(self.w, (self.offsets[0], stop, self.offsets[1]), inits)
        self.inner(carried, [index]).region(inits)
        return results

    def branch(self):
        w, like = self.w, self.pick()
        test = w.emit(f"arith.cmpi eq, {self.offsets[-1]}, {w.rng.choice(self.offsets)} : index")
        result = w.define(like, f"scf.if {test} -> {like.type} {{")
        self.inner().region([like])
        w.lines.append("else {")
        self.inner().region([like])
        return [result]

    def forall(self):
        w, init, index = self.w, self.pick(), self.w.name()
        (shared,), like, window = w.fresh([init]), Tensor("", (2,), (2,), "i32"), f"[{index}] [2] [1]"
        head = f"scf.forall ({index}) = (0) to ({init.sizes[0]}) step (2) shared_outs({shared.name} = {init.name})"
        result = w.define(init, f"{head} -> ({init.type}) {{")
        inner = self.inner([extracted(w, shared, like, window)])
        inner.block(3)
        write = f"{inner.pick(like).name} into {shared.name}{window} : {like.type} into {init.type}"
        w.lines.append(f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {write} }} }}")
        return [result]
