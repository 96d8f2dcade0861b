# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Contractions of any layout and rank, in register tiles of rows x cols, with B packed into panels.
inputs: [products] # matched by kind, so that their dims have roles
params:
  rows: 6
  cols: {default: {vectors: 2}}
  height: 528 # rows of the result in one parallel task
  panels: {default: 2, by_cpu: {avx512: 1}} # of B in one task; they share each read of A
  unroll: 1
allow_noop: true
steps:
  - match: {target: products, extents: {n: {at_least: 2}}, as: wide} # the others are row sums
  - pack: {target: wide, sizes: {n: $cols}, outer_order: [all_batch, all_n, all_k]}
  - canonicalize: {}
  - fold_packs: {} # a constant B is transposed and packed here, not in the kernel
  - foreach:
      target: wide
      as: mm
      steps:
        - producer: {target: mm, operand: 1, as: b, optional: true}
        - match: {target: b, op: linalg.pack, as: panel}
        # Each task packs its own panels, which then stay in its cache while the rows of A stream past.
        - tile: {target: mm, sizes: {all_parallel: 1, m: $height, n: $panels, n_inner: 0}, loop: forall, loops: [tasks]}
        - fuse_producer: {target: panel, into: tasks, shared: recompute}
        - tile: {target: panel, sizes: {all: 1, -1: {vectors: 1}}, order: [-1]}
        - tile: {target: mm, sizes: {m: {balanced: $rows}, n: 1}, order: [m, n]}
        - include: {file: registers.yaml, inputs: {op: mm, tasks: tasks}, params: {unroll: $unroll}}
