"""Trading recipes with MLIR's transform dialect."""
