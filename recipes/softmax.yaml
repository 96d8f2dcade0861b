# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: Softmax over the rows of a matrix, one row at a time.
params:
  lanes: {default: 32, by_cpu: {avx512: 64, neon: 16, sse: 16}, choices: [8, 16, 32, 64, 128]}
steps:
  - match: {op: linalg.softmax, as: whole, optional: true}
  - decompose: {target: whole, optional: true}
  - match: {kind: elementwise, index: -1, as: last}
  - include: {file: parts/rows.yaml, inputs: {last: last}, params: {one_vector: [0, $lanes]}}
  - canonicalize: {}
  - vectorize: {}
