"""Checks that two programs compute the same values: by a proof on fingerprints, or else by a search for a witness."""

from transform_dsl.verifier.modules import VerifyOptions, verify, verify_stages
from transform_dsl.verifier.verdict import FunctionVerdict, Mismatch, Verdict

__all__ = ["FunctionVerdict", "Mismatch", "Verdict", "VerifyOptions", "verify", "verify_stages"]
