# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: 2-D convolution (NHWC, HWCF) and the elementwise op after it, in register tiles of pixels x filters.
params:
  pixels: {default: 6, by_cpu: {neon: 5}, choices: [1, 2, 3, 4, 5, 6, 7, 8, 12, 14]}
  filters: {default: 16, by_cpu: {avx512: 64, sse: 8}, choices: [4, 8, 12, 16, 24, 32, 48, 64, 80]}
  band: {default: 4, choices: [1, 2, 4, 8, 16]} # image rows in one parallel task
  unroll: {default: 1, choices: [1, 2, 4, 8]}
steps:
  - match: {op: linalg.conv_2d_nhwc_hwcf, as: conv, dims: [n, h, w, f, kh, kw, c]}
  - match: {kind: structured, index: -1, as: last}
  # Each task pads just the rows that it reads.
  - fuse: {target: last, sizes: [1, $band], loop: forall}
  - fuse: {target: last, sizes: [0, 1, $pixels, $filters], order: [3, 1, 2], stop_at: tensor.pad}
  - tile: {target: conv, sizes: {kh: 1, kw: 1, c: 1}, loops: [_, _, channels]}
  - canonicalize: {}
  - vectorize: {}
  - unroll: {target: channels, factor: $unroll, optional: true}
