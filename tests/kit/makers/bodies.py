"""Scalar code for the regions of ops. Each function appends to `lines`, and gives the name of its value.

Float code is continuous and grows slowly, so that rounding cannot pass for a fault.
"""

from kit.writer import is_float

FLOAT_BINARY = ["addf", "addf", "subf", "subf", "mulf", "mulf", "mulf", "maximumf", "minimumf", "maxnumf"]
FLOAT_COMBINERS = ["addf"] * 4 + ["maximumf", "minimumf", "maxnumf", "minnumf", "subf"]
INTEGER_BINARY = ["addi", "addi", "subi", "subi", "muli", "muli", "muli", "xori", "maxsi", "minui", "ori", "andi"]
INTEGER_COMBINERS = ["addi"] * 4 + ["muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori", "subi"]


def conversion(source, target):
    """The arith op that converts between two element types, if there is one that cannot overflow."""
    if source == target or (is_float(source) and not is_float(target)):
        return None
    if "index" in (source, target):
        return None if is_float(target) else "index_cast"
    if is_float(target) and not is_float(source):
        return "sitofp" if source == "i8" else "uitofp" if source == "i1" else None
    before, after = (int(name.lstrip("bfi")) for name in (source, target))
    if is_float(source):
        return "extf" if after > before else "truncf" if target == "f32" else None
    return "extsi" if after > before else "trunci"


def combined(w, terms, element, lines):
    """A random expression of all the terms."""
    total = terms[0]
    for term in terms[1:]:
        name = w.rng.choice(FLOAT_BINARY if is_float(element) else INTEGER_BINARY)
        total = w.emit(f"arith.{name} {total}, {term} : {element}", lines)
    if is_float(element) and w.chance(0.2):
        name = w.rng.choice(["math.absf", "arith.negf", "math.tanh", "math.cos"])
        return w.emit(f"{name} {total} : {element}", lines)
    if not is_float(element) and w.chance(0.1):
        predicate = w.rng.choice(["slt", "uge", "eq"])
        test = w.emit(f"arith.cmpi {predicate}, {total}, {w.scalar(element, lines)} : {element}", lines)
        return w.emit(f"arith.select {test}, {terms[-1]}, {w.scalar(element, lines)} : {element}", lines)
    return total


def updated(w, old, new, element, lines):
    """The next value of an accumulator. Some updates depend on the order of the iterations."""
    if w.chance(0.04):
        return new  # the last iteration wins
    if not is_float(element) and element != "i1" and w.chance(0.12):  # Horner's rule
        old = w.emit(f"arith.muli {old}, {w.emit(f'arith.constant 3 : {element}', lines)} : {element}", lines)
        return w.emit(f"arith.addi {old}, {new} : {element}", lines)
    name = w.rng.choice(FLOAT_COMBINERS if is_float(element) else INTEGER_COMBINERS)
    return w.emit(f"arith.{name} {', '.join(w.shuffled([old, new]))} : {element}", lines)


def partial_function(w, term, positive, element, lines):
    """A division by `positive`, or a look-up at it: these trap on the values that padding or spare lanes may hold."""
    if is_float(element) or w.chance(0.6):
        name = "divf" if is_float(element) else w.rng.choice(["divsi", "remsi", "divui", "remui", "floordivsi"])
        return w.emit(f"arith.{name} {term}, {positive} : {element}", lines)
    index = positive if element == "index" else w.emit(f"arith.index_cast {positive} : {element} to index", lines)
    table = w.defined([10], element)
    return w.emit(f"tensor.extract {table.name}[{index}] : {table.type}", lines)


def guarded_division(w, term, divisor, element, lines):
    """A division in an scf.if, which must not run where the divisor is not positive."""
    compare, divide, zero = ("cmpf ogt", "divf", "0.0") if is_float(element) else ("cmpi sgt", "divsi", "0")
    test = w.emit(f"arith.{compare}, {divisor}, {w.emit(f'arith.constant {zero} : {element}')} : {element}", lines)
    result = w.emit(f"scf.if {test} -> {element} {{", lines)
    quotient = w.emit(f"arith.{divide} {term}, {divisor} : {element}", lines)
    lines.append(f"scf.yield {quotient} : {element} }} else {{ scf.yield {term} : {element} }}")
    return result


def position(w, dim, lines):
    """The index of a loop, or an affine function of it."""
    index = w.emit(f"linalg.index {dim} : index", lines)
    form = w.rng.choice([None] * 4 + ["d0 + 2", "d0 mod 3", "d0 * 2"])
    return w.affine("apply", form, index, lines=lines) if form else index


def gathered(w, dim, extent, element, lines):
    """An element of a table, at a place that depends on a loop's index."""
    if w.chance(0.5):
        table, indices = w.defined([extent], element), [w.emit(f"linalg.index {dim} : index", lines)]
    else:
        table, row = w.defined([6, 6], element), w.affine("min", "d0, 5", position(w, dim, lines), lines=lines)
        indices = [row, w.rng.choice([row, w.constant(1)])]
    return w.emit(f"tensor.extract {table.name}[{', '.join(indices)}] : {table.type}", lines)


def from_index(w, index, element, lines):
    if element == "index":
        return index
    whole = w.emit(f"arith.index_cast {index} : index to {'i32' if is_float(element) else element}", lines)
    return w.emit(f"arith.sitofp {whole} : i32 to {element}", lines) if is_float(element) else whole
