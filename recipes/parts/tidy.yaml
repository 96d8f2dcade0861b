# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Brings a payload to a plain form, with no unit dims, no arithmetic on weights, and elementwise ops merged.
allow_noop: true
steps:
  - match: {op: linalg.softmax, as: softmaxes}
  - decompose: {target: softmaxes}
  - canonicalize: {} # also drops the argmax that torch computes beside a softmax's maximum
  - fold_unit_dims: {}
  - fold_constants: {}
  - fuse_elementwise: {avoid_recompute: true}
  - canonicalize: {}
