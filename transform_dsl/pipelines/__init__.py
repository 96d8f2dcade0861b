"""Checks a pipeline of the user's own mlir-opt, pass by pass."""

from transform_dsl.pipelines.checking import verify_passes
from transform_dsl.pipelines.verdict import PipelineVerdict, Reproducer, Stage

__all__ = ["PipelineVerdict", "Reproducer", "Stage", "verify_passes"]
