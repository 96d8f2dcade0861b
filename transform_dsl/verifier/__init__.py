"""Checks that two programs compute the same values, by running both."""

from transform_dsl.verifier.modules import VerifyOptions, verify
from transform_dsl.verifier.verdict import FunctionVerdict, Mismatch, Verdict

__all__ = ["FunctionVerdict", "Mismatch", "Verdict", "VerifyOptions", "verify"]
