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
  # The weights of each group of filters become one panel, packed once for all tasks.
  - pack: {target: conv, sizes: {f: $filters}, outer_order: [f, kh, kw, c]}
  - producer: {target: conv, operand: 1, as: weights}
  - match: {kind: tileable, index: -1, as: last}
  # Each task pads just the rows that it reads.
  - fuse: {target: last, sizes: [1, $band, 0, $filters], order: [3, 0, 1], loop: forall, keep_out: weights}
  - fuse: {target: last, sizes: [0, 1, $pixels], stop_at: tensor.pad, keep_out: weights, loops: [lines]}
  - tile: {target: conv, sizes: {kh: 1, kw: 1, c: 1}, loops: [_, _, channels]}
  - tile: {target: weights, sizes: [1, 1, 1], loop: forall}
  - tile: {target: weights, sizes: [0, 0, 0, 1], loops: [copy]}
  - merge_handles: {handles: [copy, lines], as: hot} # not the pad, whose short rows would make slow vectors
  - vectorize: {target: hot}
  - canonicalize: {}
  - unroll: {target: channels, factor: $unroll, optional: true}
