# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Contractions of i8, i16 or bf16, with k in groups of 32 bits, which the processor's dot products take.
inputs: [products] # matched by kind, so that their dims have roles
params:
  group: 4 # 4 for i8; 2 for i16 and bf16
  rows: 4
  cols: {default: {vectors: 2}}
  height: 528 # rows of the result in one parallel task
  depth: 1 # groups in one vector op
allow_noop: true
steps:
  - pack:
      target: products
      sizes: {n: $cols, k: $group}
      outer_order: [all_batch, all_m, all_n, all_k]
      inner_order: [n, k]
  - canonicalize: {}
  - fold_packs: {}
  - foreach:
      target: products
      as: mm
      steps:
        - producer: {target: mm, operand: 1, as: b, optional: true}
        - match: {target: b, op: linalg.pack, as: panel}
        - tile: {target: mm, sizes: {all_parallel: 1, m: $height, n_inner: 0}, loop: forall, loops: [tasks]}
        - fuse_producer: {target: panel, into: tasks, shared: recompute}
        - tile: {target: panel, sizes: {all: 1}}
        - tile: {target: mm, sizes: {m: {balanced: $rows}}}
        - include: {file: registers.yaml, inputs: {op: mm, tasks: tasks}, params: {depth: $depth, group: $group}}
