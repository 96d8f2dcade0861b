"""Random loop nests on memrefs that alias, accumulate, reuse scratch memory, recur and race."""

import random
from itertools import count

import numpy as np

N = 8
SQUARE = f"memref<{N}x{N}xi32>"
ANY = "memref<?x?xi32, strided<[?, ?], offset: ?>>"


class Writer:
    """Every index is below N / 2, and every view has at least N / 2 rows and columns."""

    def __init__(self, seed):
        self.rng, self.numbers, self.lines = random.Random(seed), count(), []

    def emit(self, text):
        self.lines.append(f"{(name := f'%v{next(self.numbers)}')} = {text}")
        return name

    def index(self, loops):
        if not loops or self.rng.random() < 0.2:
            return f"%c{self.rng.randrange(4)}"
        index = self.rng.choice(loops)
        if self.rng.random() < 0.2:
            map = self.rng.choice(["(a + b) mod 4", "3 - a", "a floordiv 2", "(a * 2 + 1) mod 4"])
            return self.emit(f"affine.apply affine_map<(a, b) -> ({map})>({index}, {self.rng.choice(loops)})")
        return index

    def place(self, views, loops):
        return f"{self.rng.choice(views)}[{self.index(loops)}, {self.index(loops)}]"

    def term(self, views, loops):
        first = self.emit(f"memref.load {self.place(views, loops)} : {ANY}")
        if self.rng.random() < 0.5:
            return first
        return self.emit(f"arith.{self.rng.choice(['muli', 'xori'])} {first}, {self.term(views, loops)} : i32")

    def cast(self, name, type):
        return self.emit(f"memref.cast {name} : {type} to {ANY}")

    def tile(self, views, loops):
        corner = f"{self.index(loops)}, {self.index(loops)}"
        type = "memref<?x?xi32, strided<[?, ?], offset: ?>>"
        return self.emit(f"memref.subview {self.rng.choice(views)}[{corner}] [%c1, %c1] [1, 1] : {ANY} to {type}")

    def quarter(self, views):
        return self.emit(f"memref.subview {self.rng.choice(views)}[0, 0] [%c4, %c4] [1, 1] : {ANY} to {ANY}")

    def statement(self, sources, dests, loops):
        rng, views = self.rng, sources * 3 + dests
        kind = rng.choice(["store", "update", "update", "scratch", "copy", "linalg", "atomic", "branch"])
        place, word = self.place(dests, loops), rng.choice(["addi", "addi", "maxsi", "subi"])
        if kind == "store":
            self.lines.append(f"memref.store {self.term(views, loops)}, {place} : {ANY}")
        elif kind == "update":
            old = self.emit(f"memref.load {place} : {ANY}")
            new = self.emit(f"arith.{word} {old}, {self.term(views, loops)} : i32")
            self.lines.append(f"memref.store {new}, {place} : {ANY}")
        elif kind == "scratch":
            spot = self.place(["%scratch"], loops if rng.random() < 0.3 else [])
            first = self.emit(f"memref.load {place} : {ANY}") if rng.random() < 0.5 else self.term(views, loops)
            self.lines.append(f"memref.store {first}, {spot} : {ANY}")
            self.loop(sources, ["%scratch"], loops, 1)
            self.lines.append(f"memref.store {self.emit(f'memref.load {spot} : {ANY}')}, {place} : {ANY}")
        elif kind == "copy":
            self.lines.append(f"memref.copy {self.tile(views, loops)}, {self.tile(dests, loops)} : {ANY} to {ANY}")
        elif kind == "linalg":
            a, b, c = self.quarter(views), self.quarter(views), self.quarter(dests)
            name = rng.choice(["matmul", "add"])
            self.lines.append(f"linalg.{name} ins({a}, {b} : {ANY}, {ANY}) outs({c} : {ANY})")
        elif kind == "atomic":
            self.emit(f"memref.atomic_rmw addi {self.term(sources, loops)}, {place} : (i32, {ANY}) -> i32")
        else:
            on_data = f"arith.cmpi sgt, {self.term(sources, loops)}, %zero : i32"
            test = self.emit(rng.choice([on_data, f"arith.cmpi ne, {self.index(loops)}, %c0 : index"]))
            self.lines.append(f"scf.if {test} {{")
            self.statement(sources, dests, loops)
            self.lines.append("}")

    def loop(self, sources, dests, loops, depth):
        rng, index = self.rng, f"%i{next(self.numbers)}"
        end = rng.choice(loops) if loops and rng.random() < 0.1 else rng.choice(["%c4", "%c4", "%c3"])
        is_parallel = rng.random() < 0.08
        head = (
            f"parallel ({index}) = (%c0) to ({end}) step (%c1)"
            if is_parallel
            else f"for {index} = %c0 to {end} step %c1"
        )
        self.lines.append(f"scf.{head} {{")
        loops = [*loops, index]
        if rng.random() < 0.15:
            local = self.cast(self.emit(f"memref.alloc() : {SQUARE}"), SQUARE)
            self.lines.append(f"memref.copy {self.quarter(sources + dests)}, {self.quarter([local])} : {ANY} to {ANY}")
            sources, dests = [*sources, local], [*dests, local]
        if rng.random() < 0.2:
            corner = f"{self.index(loops)}, {self.index(loops)}"
            dests = [self.emit(f"memref.subview %wide[{corner}] [%c4, %c4] [1, 1] : {ANY} to {ANY}")]
        for _ in range(rng.choice([1, 1, 1, 2])):
            if depth > 1 and rng.random() < 0.85:
                self.loop(sources, dests, loops, depth - 1)
            else:
                self.statement(sources, dests, loops)
        self.lines.append("}")


def memory_program(seed):
    """The text of a function, and inputs for it."""
    w = Writer(seed)
    w.lines += [f"%c{n} = arith.constant {n} : index" for n in range(5)] + ["%zero = arith.constant 0 : i32"]
    w.lines.append(f"%wide = memref.cast %out : {SQUARE} to {ANY}")
    w.lines.append(f"%scratch = memref.cast {w.emit(f'memref.alloca() : {SQUARE}')} : {SQUARE} to {ANY}")
    if w.rng.random() < 0.7:
        w.lines.append(f"linalg.fill ins(%zero : i32) outs(%scratch : {ANY})")
    turned = w.emit(f"memref.transpose %wide (i, j) -> (j, i) : {ANY} to {ANY}")
    dests = w.rng.choice([["%wide"], ["%wide"], ["%wide", turned], ["%wide", w.cast("%other", SQUARE)]])
    for _ in range(w.rng.choice([1, 1, 2])):
        w.loop([w.cast("%in", SQUARE)], dests, [], w.rng.choice([1, 2, 3, 3]))
    if w.rng.random() < 0.5:
        w.lines.append(f"memref.copy %scratch, {w.cast('%other', SQUARE)} : {ANY} to {ANY}")
    body = "\n".join(w.lines)
    text = f"func.func @f(%in: {SQUARE}, %out: {SQUARE}, %other: {SQUARE}) {{\n{body}\nreturn\n}}"
    return text, list(np.random.default_rng(seed).integers(-9, 10, (3, N, N), np.int32))
