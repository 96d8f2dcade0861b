# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: Matmul, with B packed into panels and the result built in register tiles.
params:
  # With AVX-512, 8 rows keep both FMA units busy even in a last panel that is one vector wide.
  rows: {default: 6, by_cpu: {avx512: 8, neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]}
  cols: {default: 16, by_cpu: {avx512: 48, sse: 8}, choices: [4, 8, 12, 16, 24, 32, 48, 64, 80]}
  height: {default: 528, choices: [48, 120, 264, 528, 1056]}
  unroll: {default: 1, choices: [1, 2, 4, 8]}
steps:
  - match: {op: linalg.matmul, as: mm, dims: [m, n, k]}
  - pack: {target: mm, sizes: {n: $cols}, outer_order: [n, k], unpacks: last}
  - include:
      file: parts/panels.yaml
      inputs: {mm: mm, last: last}
      outputs: {depth: depth}
      params: {rows: $rows, cols: $cols, height: $height}
  - canonicalize: {}
  - vectorize: {}
  - unroll: {target: depth, factor: $unroll, optional: true} # there is no loop if k is 1
