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
  # torch-mlir broadcasts the weights of a batched layer. The product can read them as they are.
  - match: {kind: contraction, as: products}
  - foreach:
      target: products
      as: mm
      steps:
        - producer: {target: mm, operand: 1, as: b, optional: true}
        - match: {target: b, body: passthrough, rank: {at_least: 3}, as: broadcast}
        - foreach: {target: broadcast, steps: [{fuse_elementwise: {target: mm, operand: 1}}]}
  - canonicalize: {}
