# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: A model of convolutions and pools, of any layout and rank, in register tiles of pixels x filters.
params:
  pixels: {default: 6, by_cpu: {neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]}
  filters:
    default: {vectors: 2}
    by_cpu: {avx512: {vectors: 4}, neon: {vectors: 4}}
    choices: [{vectors: 1}, {vectors: 2}, {vectors: 3}, {vectors: 4}, {vectors: 5}]
  band: {default: 4, choices: [1, 2, 4, 8, 16]} # image rows in one parallel task
  unroll: {default: 1, choices: [1, 2, 4, 8]}
steps:
  - expect: {kind: [convolution, pooling]}
  - include: {file: model.yaml, params: {rows: $pixels, cols: $filters, band: $band, unroll: $unroll}}
