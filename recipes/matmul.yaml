# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: Matmuls, batched or transposed, with B packed into panels and the result built in register tiles.
params:
  # With AVX-512, 8 rows keep both FMA units busy even in a last panel that is one vector wide.
  rows: {default: 6, by_cpu: {avx512: 8, neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]}
  cols:
    default: {vectors: 2}
    by_cpu: {avx512: {vectors: 3}, neon: {vectors: 4}}
    choices: [{vectors: 1}, {vectors: 2}, {vectors: 3}, {vectors: 4}, {vectors: 5}]
  height: {default: 528, choices: [48, 120, 264, 528, 1056]}
  unroll: {default: 1, choices: [1, 2, 4, 8]}
steps:
  - match: {kind: contraction, as: mm}
  - include:
      file: parts/products.yaml
      inputs: {products: mm}
      params: {rows: $rows, cols: $cols, height: $height, unroll: $unroll}
  - include: {file: parts/rest.yaml}
