# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs each softmax, layer norm or the like row by row, along any axis, so that a row is read from memory once.
inputs: [norms] # matched by kind, so that their dims have roles
params:
  lanes: {default: {vectors: 4}}
allow_noop: true
steps:
  # Where the rows lie across memory, a task takes one for each lane, if that many stay in the cache.
  - match: {target: norms, extents: {across: {at_most: 63}}, as: narrow}
  - match: {target: norms, extents: {all_reduced: {at_most: 2047}}, as: short}
  - match: {target: norms, extents: {all_reduced: "?"}, as: unknown}
  - merge_handles: {handles: [narrow, short, unknown], unique: true, as: cached}
  # rest.yaml then tiles the ops in the task.
  # Behind a concat, a constant row such as a class token would be computed as numbers, which is slow to prove.
  # An unpack would be cut inside its blocks, as by a group norm, and then moves single elements.
  - fuse: {target: cached, sizes: {all_kept: 1, across: $lanes}, loop: forall, stop_at: [tensor.concat, linalg.unpack]}
