# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: The linear layers of a torch-mlir export, with weights packed ahead of time and activations fused.
params:
  rows: {default: 6, by_cpu: {neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]}
  cols: {default: 16, by_cpu: {avx512: 64, sse: 8}, choices: [4, 8, 12, 16, 24, 32, 48, 64, 80]}
  height: {default: 528, choices: [48, 120, 264, 528, 1056]}
  unroll: {default: 1, choices: [1, 2, 4, 8]}
steps:
  - fuse_elementwise: {avoid_recompute: true, optional: true} # a bias and its activation become one op
  - match: {op: linalg.matmul, as: layers, dims: [m, n, k]}
  - foreach:
      target: layers
      as: mm
      outputs: [depth]
      steps:
        - pack: {target: mm, sizes: {n: $cols}, outer_order: [n, k], unpacks: product}
        - fold_packs: {optional: true} # a constant weight is transposed and packed here, not in the kernel
        - alternatives:
            options:
              - - consumers: {target: product, as: last}
                - expect: {target: last, kind: elementwise, count: 1}
              - - merge_handles: {handles: [product], as: last}
        - include:
            file: parts/panels.yaml
            inputs: {mm: mm, last: last}
            outputs: {depth: depth}
            params: {rows: $rows, cols: $cols, height: $height, packed_rows: 16}
  - canonicalize: {}
  - vectorize: {}
  - unroll: {target: depth, factor: $unroll, optional: true} # there is no loop if k is 1
