# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: A whole model, with convolutions, linear layers, attention and norms in any layout.
params:
  rows: {default: 6, by_cpu: {neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]} # of a register tile
  cols:
    default: {vectors: 2}
    by_cpu: {avx512: {vectors: 4}, neon: {vectors: 4}}
    choices: [{vectors: 1}, {vectors: 2}, {vectors: 3}, {vectors: 4}, {vectors: 5}]
  height: {default: 528, choices: [48, 120, 264, 528, 1056]} # rows of a product in one parallel task
  band: {default: 4, choices: [1, 2, 4, 8, 16]} # image rows in one parallel task
  lanes: {default: {vectors: 4}, choices: [{vectors: 1}, {vectors: 2}, {vectors: 4}, {vectors: 8}]}
  unroll: {default: 1, choices: [1, 2, 4, 8]}
allow_noop: true
steps:
  # Convolutions come before tidy.yaml, which would turn those with a 1x1 window into contractions.
  - include: {file: parts/blocks.yaml, params: {block: $cols}, outputs: {dense: convs, per_channel: windows}}
  - include: {file: parts/convolutions.yaml, inputs: {convs: convs}, params: {pixels: $rows, band: $band, unroll: $unroll}}
  - include: {file: parts/depthwise.yaml, inputs: {convs: windows}, params: {band: $band}}
  - include: {file: parts/tidy.yaml}

  # Linear layers come before attention, which would pull them into its loops.
  - match: {kind: contraction, extents: {all_batch: 1}, as: layers}
  - include:
      file: parts/products.yaml
      inputs: {products: layers}
      params: &tile {rows: $rows, cols: $cols, height: $height, unroll: $unroll}
  - include: {file: parts/heads.yaml}
  - match: {kind: contraction, extents: {n: {at_least: 2}}, as: batched}
  - include: {file: parts/products.yaml, inputs: {products: batched}, params: *tile}

  - match: {kind: normalization, as: norms}
  - include: {file: parts/norms.yaml, inputs: {norms: norms}, params: {lanes: $lanes}}
  - include: {file: parts/rest.yaml, params: {lanes: $lanes}}
  - prefetch: {}
