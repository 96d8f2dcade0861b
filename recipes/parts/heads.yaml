# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs attention one head per task, a block of queries at a time, so that the scores stay in the cache.
params:
  queries: 96
allow_noop: true
sequences:
  mixes:
    description: Finds the products with the values, which read a softmax directly or through a reshape.
    outputs: [mixes]
    steps:
      - match: {kind: normalization, as: softmaxes}
      - consumers: {target: softmaxes, as: users}
      - match: {target: users, op: tensor.collapse_shape, as: reshapes}
      - consumers: {target: reshapes, as: later}
      - merge_handles: {handles: [users, later], as: readers}
      - match: {target: readers, kind: contraction, extents: {all_batch: {at_least: 2}}, as: mixes}
steps:
  - include: {sequence: mixes, outputs: {mixes: mixes}}
  - fuse: {target: mixes, sizes: {all_batch: 1}, loop: forall}
  - fuse: {target: mixes, sizes: {m: {balanced: $queries}}}
  - canonicalize: {}
