# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: The register tiles of attention on a panel of queries, with the softmax's passes folded into them.
inputs: [mixes] # the products of a softmax with its values, after queries.yaml
params:
  rows: 6 # of a register tile: keys in the first product, and columns of the values in the second
  keys: 256 # in one block, whose weights stay in the first-level cache
  step: 2 # keys whose exponentials are computed together
allow_noop: true
sequences:
  epilogue:
    description: Applies the ops that read a loop's scores to each tile, while it is in registers.
    inputs: [tiles]
    steps:
      - consumers: {target: tiles, result: -1, as: users}
      - foreach: {target: users, steps: [{fuse_consumer: {target: users, into: tiles, optional: true}}]}
steps:
  - foreach:
      target: mixes
      as: mix
      steps:
        - parent: {target: mix, kind: loop, as: panel}
        - producer: {target: mix, nearest: contraction, as: score}
        # The mask, and then the maximum, are applied to each tile of scores.
        - fuse: {target: score, sizes: {n: $rows}, avoid_recompute: true, loops: [tiles]}
        - include: {sequence: epilogue, inputs: {tiles: tiles}}
        - include: {sequence: epilogue, inputs: {tiles: tiles}}
        - tile: {target: score, sizes: {k: 1}}
        - vectorize: {target: tiles}
        # One pass takes the exponentials and their sum.
        - match: {within: panel, kind: reduction, input_count: 1, as: sums}
        - fuse: {target: sums, sizes: {reduced: $step}, avoid_recompute: true, loops: [passes]}
        - vectorize: {target: passes}
        # The weights of a block are divided by the sum as the first tile reads them, beside its multiply-adds.
        - fuse: {target: mix, sizes: {k: {balanced: $keys}}, avoid_recompute: true, loops: [blocks]}
        - split: {target: mix, dim: n, at: $rows, first: first, second: others, optional: true}
        - fuse: {target: first, sizes: {k: 1}, avoid_recompute: true}
        - tile: {target: others, sizes: {n: {two_sizes: $rows}}}
        - tile: {target: mix, sizes: {k: 1}}
        - vectorize: {target: blocks}
        - match: {within: panel, op: linalg.fill, dtype: i1, as: flags}
        - vectorize: {target: flags}
