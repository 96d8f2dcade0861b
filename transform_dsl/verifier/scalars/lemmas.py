"""Rewriting scalar code by identities that z3 proves, so that the fingerprints of two programs match.

Sample numbers suggest each identity, so z3 is loaded only when one is likely. An op that equals a value before it is
removed. Then an expression of the original is replaced by one of the other program that refines it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import permutations

import numpy as np

from transform_dsl.dialects.arith import Arith, constant
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import functions
from transform_dsl.dialects.scalar_ops import SCALAR_OPS
from transform_dsl.execute.dtypes import bits_of
from transform_dsl.ir import Scalar, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.verifier.inputs import telling_numbers
from transform_dsl.verifier.inventory import Inventory
from transform_dsl.verifier.scalars.terms import Cut, Node, Term, Variable, evaluate, renamed, subterms, variables_of

_DEPTHS = (1, 2, 3, 4, 6)  # of the expressions that are compared
_MOST_VARIABLES = 4
_MOST_TERMS = 400  # of the other program that are tried as replacements
_SAMPLES = 512
_NAMES = {op.word: name for name, op in reversed(SCALAR_OPS.items())}


def with_lemmas(before: Inventory, after: Inventory) -> tuple[Inventory, Inventory] | None:
    """Rewritten copies, if any lemma applies. The first refines `before`, and the second equals `after`."""
    prover = _Lemmas(before.constants + after.constants)
    with np.errstate(all="ignore"):
        after = _copy(after)
        changes = [prover.simplify(op, is_exact=True) for op in _arithmetic(after)]
        cuts = [[term for term, _ in _cuts(op)] for op in _arithmetic(Inventory(after.function))]
        wanted, whole = {term for terms in cuts for term in terms}, {terms[-1] for terms in cuts}
        before = _copy(before)
        changes += [prover.simplify(op, is_exact=_cuts(op)[-1][0] in wanted) for op in _arithmetic(before)]
        remaining = _arithmetic(Inventory(before.function))
        missing = wanted - {term for op in remaining for term, _ in _cuts(op)}
        prover.replacements = sorted(missing, key=lambda term: (len(subterms(term)), str(term)))[:_MOST_TERMS]
        changes += [prover.replace(op) for op in remaining if _cuts(op)[-1][0] not in whole]
    return (before.of_version(before.function), after.of_version(after.function)) if any(changes) else None


def _copy(original: Inventory) -> Inventory:
    *_, module = original.function.ancestors()
    assert isinstance(module, Module)
    name = original.function.qualified_name
    return original.of_version(next(each for each in functions(module.clone()) if each.qualified_name == name))


def _arithmetic(inventory: Inventory) -> list[Arith]:
    return [op for op in inventory.ops if isinstance(op, Arith) and op.result.uses]


def _cuts(op: Arith) -> list[tuple[Term, Cut]]:
    """The expressions that end in the op, the smallest first."""
    cuts = [Cut() for _ in _DEPTHS]
    found = {cut.term(op.result, depth): cut for depth, cut in zip(_DEPTHS, cuts)}
    return [(term, cut) for term, cut in found.items() if len(cut.variables) <= _MOST_VARIABLES]


class _Lemmas:
    def __init__(self, constants: list[Scalar]) -> None:
        numbers = cache(lambda variable: telling_numbers(variable.type, constants, _SAMPLES, variable.number))
        self._sampled = cache(lambda term: np.broadcast_arrays(*evaluate(term, numbers), np.zeros(_SAMPLES))[:2])
        self._simpler = cache(self._find_simpler)
        self._replacement = cache(self._find_replacement)
        self.replacements: list[Term] = []

    def _is_refined(self, original: Term, other: Term) -> bool:
        if original.type != other.type:
            return False
        (old, was_poison), (new, is_poison) = self._sampled(original), self._sampled(other)
        differs = (bits_of(old) != bits_of(new)) & ~((old != old) & (new != new))
        return not ((differs | is_poison) & ~was_poison).any() and _is_proved(original, other)

    def _find_simpler(self, term: Term, is_exact: bool) -> Term | None:
        values, poison = self._sampled(term)
        numbers = [Scalar(term.type, int(bits) % (1 << term.type.width)) for bits in bits_of(values)[~poison][:1]]
        for other in (*subterms(term)[:-1], *numbers):
            if is_exact and variables_of(other) != variables_of(term):  # what computes a lost one might trap
                continue
            if self._is_refined(term, other) and (not is_exact or self._is_refined(other, term)):
                return other
        return None

    def simplify(self, op: Arith, is_exact: bool) -> bool:
        return any((other := self._simpler(term, is_exact)) and _rewrite(op, cut, other) for term, cut in _cuts(op))

    def _find_replacement(self, term: Term) -> Term | None:
        others = (each for other in self.replacements if other.type == term.type for each in _namings(other, term))
        return next((other for other in others if other != term and self._is_refined(term, other)), None)

    def replace(self, op: Arith) -> bool:
        return any((other := self._replacement(term)) and _rewrite(op, cut, other) for term, cut in _cuts(op))


def _is_proved(original: Term, other: Term) -> bool:
    from transform_dsl.verifier.scalars.smt import is_refined

    return is_refined(original, other)


def _namings(term: Term, like: Term) -> Iterator[Term]:
    """The term on the variables of `like`, in each way that fits their types."""
    own = variables_of(term)
    for chosen in permutations(variables_of(like), len(own)):
        if all(old.type == new.type for old, new in zip(own, chosen)):
            yield renamed(term, dict(zip(own, chosen)))


def _rewrite(op: Arith, cut: Cut, term: Term) -> bool:
    """Compute the op's result by the term, unless that needs a broadcast or a constant of dynamic size."""
    values = {variable: value for value, variable in cut.variables.items()}
    for part in subterms(term):
        if isinstance(part, Variable) and values[part].type != op.type.with_element(part.type):
            return False
        if isinstance(part, Scalar) and not op.type.is_static:
            return False
    rw = Rewriter().before(op)

    def emit(part: Term) -> Value:
        if not isinstance(part, Node):
            return (
                values[part] if isinstance(part, Variable) else rw.emit(constant(part, op.type.with_element(part.type)))
            )
        word, _, result, mode, flags, _ = part.operation
        floats, integers = (",".join(sorted(flags & group)) or None for group in ({"nnan", "ninf"}, {"nsw", "nuw"}))
        predicate, rounding = (None, mode or None) if word == "truncf" else (mode or None, None)
        inputs, type = list(map(emit, part.inputs)), op.type.with_element(result)
        return rw.emit(Arith(_NAMES[word], inputs, type, predicate, floats, integers, "exact" in flags, rounding))

    rw.replace_uses(op.result, emit(term))
    return True
