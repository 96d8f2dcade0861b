# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs a chain of row reductions and elementwise ops row by row, so that each row is read from memory once.
inputs: [last] # the op that ends the chain
params:
  one_row: [1] # tile sizes that pick a row
  one_vector: [0, 32] # and a piece of it
steps:
  - fuse: {target: last, sizes: $one_row, loop: forall, producers: chain}
  - merge_handles: {handles: [chain, last], as: ops}
  # A reduction keeps a partial result in each lane.
  - match: {target: ops, kind: reduction, as: reductions}
  - tile_reduction: {target: reductions, sizes: $one_vector, optional: true} # rows of one element need none
  - match: {target: ops, kind: elementwise, as: maps}
  - foreach:
      target: maps
      steps:
        - tile: {target: maps, sizes: $one_vector, optional: true} # ops on one value per row have no such dim
