# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: A chain of elementwise ops, fused into one pass over memory.
params:
  block: {default: 8192, choices: [2048, 8192, 32768]} # elements in one parallel task
  lanes: {default: 16, by_cpu: {avx512: 32}, choices: [8, 16, 32, 64]}
steps:
  - fuse_elementwise: {multi_use: true, optional: true}
  - canonicalize: {}
  - match: {kind: elementwise, index: -1, as: all}
  # With the dims merged, short rows waste no lanes. An operand that is broadcast rules that out.
  - alternatives:
      options:
        - - collapse: {target: all}
          - tile: {target: all, sizes: [$block], loop: forall}
          - tile: {target: all, sizes: [$lanes]}
        - - tile: {target: all, sizes: [1], loop: forall}
          - tile: {target: all, sizes: [0, $lanes]}
  - canonicalize: {}
  - vectorize: {}
