# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Large transposes, with any elementwise work on them, in blocks whose pages stay in the TLB.
params:
  block: 256 # elements along each side of one parallel task
  line: 16 # elements of the result that are written together: a cache line of f32
allow_noop: true
steps:
  - match: {kind: elementwise, in_loop: false, extents: {cols: {at_least: 64}, transposed: {at_least: 64}}, as: large}
  - tile: {target: large, sizes: {all: 1, cols: $block, transposed: $block}, loop: forall}
  # The inner loop reads along the input's rows, and writes whole cache lines.
  - tile: {target: large, sizes: {cols: $line, transposed: {vectors: 1}}, order: [cols, transposed]}
  - vectorize: {target: large, optional: true}
