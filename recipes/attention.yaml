# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: A model with attention, one head per task, and the linear layers and norms around it.
params:
  rows: {default: 6, by_cpu: {neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]}
  cols:
    default: {vectors: 2}
    by_cpu: {avx512: {vectors: 4}, neon: {vectors: 4}}
    choices: [{vectors: 1}, {vectors: 2}, {vectors: 3}, {vectors: 4}, {vectors: 5}]
  lanes: {default: {vectors: 4}, choices: [{vectors: 1}, {vectors: 2}, {vectors: 4}, {vectors: 8}]}
  unroll: {default: 1, choices: [1, 2, 4, 8]}
steps:
  - expect: {kind: contraction}
  - include: {file: model.yaml, params: {rows: $rows, cols: $cols, lanes: $lanes, unroll: $unroll}}
