# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: A torch-mlir attention block (layer norm, self-attention, projection, residual), one head per task.
params:
  rows: {default: 6, by_cpu: {neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]}
  cols: {default: 16, by_cpu: {avx512: 64, sse: 8}, choices: [4, 8, 12, 16, 24, 32, 48, 64, 80]}
  lanes: {default: 32, by_cpu: {avx512: 64, neon: 16, sse: 16}, choices: [8, 16, 32, 64, 128]}
  unroll: {default: 1, choices: [1, 2, 4, 8]}
steps:
  - fuse_elementwise: {avoid_recompute: true}
  - canonicalize: {} # drops the argmax that torch computes beside the softmax's maximum

  # The layer norm: the last elementwise op of three dims is the residual, the one before it ends the norm.
  - match: {op: linalg.generic, iterators: [parallel, parallel, parallel], index: -1, as: residual}
  - match: {op: linalg.generic, iterators: [parallel, parallel, parallel], index: -2, as: norm}
  - include: {file: parts/rows.yaml, inputs: {last: norm}, params: {one_row: [1, 1], one_vector: [0, 0, $lanes]}}
  - tile: {target: residual, sizes: [1, 1], loop: forall}
  - tile: {target: residual, sizes: [0, 0, $lanes]}

  # The heads. The transposes that split them off also make K and V contiguous.
  - match: {op: linalg.batch_matmul, as: products, dims: [b, m, n, k]}
  - match: {op: linalg.generic, contains: arith.divf, iterators: [parallel, parallel, parallel, parallel], as: softmax}
  - match: {op: linalg.transpose, shape: [any, any, any, any], as: moves}
  - match: {target: moves, index: -1, as: merge}
  - fuse: {target: merge, sizes: [1, 0, 1], loop: forall, stop_at: tensor.extract_slice}
  - tile: {target: moves, sizes: [0, 16, 16, 16]}
  - fuse: {target: products, sizes: {m: $rows, n: $cols}, order: [n, m], stop_at: tensor.collapse_shape}
  - tile: {target: products, sizes: {k: 1}}
  - include:
      file: parts/rows.yaml
      inputs: {last: softmax}
      params: {one_row: [0, 0, 1], one_vector: [0, 0, 0, $lanes]}

  # The two linear layers; this also vectorizes all of the above.
  - include: {file: mlp.yaml, params: {rows: $rows, cols: $cols, unroll: $unroll}}
