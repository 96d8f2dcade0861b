# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs each softmax, layer norm or the like row by row, along any axis, so that a row is read from memory once.
inputs: [norms] # matched by kind, so that their dims have roles
params:
  lanes: {default: {vectors: 4}}
allow_noop: true
steps:
  # Where the rows lie across memory, a task takes one for each lane. rest.yaml then tiles the ops in the task.
  # Behind a concat, a constant row such as a class token would be computed as numbers, which is slow to prove.
  - fuse: {target: norms, sizes: {all_kept: 1, across: $lanes}, loop: forall, stop_at: tensor.concat}
