"""MLIR text in and out. It knows no dialect: each op's class supplies its own syntax."""

from transform_dsl.syntax.attribute_text import attribute_text, quoted
from transform_dsl.syntax.formats import Draft
from transform_dsl.syntax.op import TextOp
from transform_dsl.syntax.parser import Parser
from transform_dsl.syntax.printer import Printer, print_file, print_op
from transform_dsl.syntax.reader import GenericForm, Reader
from transform_dsl.syntax.scripts import script_ops

__all__ = [
    "Draft", "GenericForm", "Parser", "Printer", "Reader", "TextOp",
    "attribute_text", "print_file", "print_op", "quoted", "script_ops",
]  # fmt: skip
