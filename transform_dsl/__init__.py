"""Tile, fuse, pack and unroll MLIR linalg code with short, verified recipes."""
