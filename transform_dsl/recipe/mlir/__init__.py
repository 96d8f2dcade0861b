"""MLIR's transform dialect: importing scripts, running them by MLIR's rules, and exporting recipes."""
