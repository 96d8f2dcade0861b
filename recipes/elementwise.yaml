# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: A chain of elementwise ops, fused into one pass over memory.
params:
  block: {default: 8192, choices: [2048, 8192, 32768]} # elements in one parallel task
  lanes:
    default: {vectors: 4}
    by_cpu: {avx512: {vectors: 2}}
    choices: [{vectors: 1}, {vectors: 2}, {vectors: 4}, {vectors: 8}]
steps:
  - expect: {kind: elementwise}
  - fuse_elementwise: {multi_use: true, optional: true}
  - include: {file: parts/rest.yaml, params: {block: $block, lanes: $lanes}}
