"""Small functions to clean up."""

from support import only_function, transformed

from transform_dsl.transforms.canonicalize import canonicalize

CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 8, 10))


def function(arguments, body, type):
    """The body may use %c0 and the like, and defines %r."""
    return f"func.func @f({arguments}) -> {type} {{\n{CONSTANTS}\n{body}\nreturn %r : {type}\n}}"


def cleaned(arguments, body, type, clean_up=canonicalize):
    return only_function(transformed(function(arguments, body, type), clean_up))


def names(scope):
    """Of the ops that do work."""
    return [op.name for op in scope.walk()[1:] if not op.is_terminator and op.name != "arith.constant"]


def returned(function):
    return function.body.yielded[0]
