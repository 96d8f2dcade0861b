# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs the three stages of Winograd's method task by task, so that the transformed tiles stay in the cache.
# The results of `winograd`, on convolutions with constant weights whose filters are packed into blocks.
inputs: [products, image, output, last]
params:
  images: 1 # images, rows and columns of tiles, and blocks of filters in one parallel task; 0 is all of them
  rows: 1
  cols: 0
  blocks: 0
  height: 6 # tiles in a register tile
  unroll: 2
allow_noop: true
steps:
  - fold_constants: {}
  # The bias and the elementwise ops after it become one op, which works on whole tiles.
  - consumers: {target: last, as: users}
  - match: {target: users, parallel: all, input_maps: {projected_permutation: all}, as: maps} # a `kind` would name dims
  - merge_handles: {handles: [last, maps], as: ends}
  - fuse_elementwise: {target: ends, avoid_recompute: true}
  - consumers: {target: output, as: users}
  - match: {target: users, op: tensor.collapse_shape, as: merged}
  - consumers: {target: merged, as: users}
  - match: {target: users, op: tensor.extract_slice, as: crops}
  - pack_propagate: {target: crops, direction: down}
  - fuse_reshapes: {target: last}

  - match: {target: image, input_count: 1, as: gathers}
  - producer: {target: gathers, as: sources, optional: true}
  - match: {target: sources, op: tensor.pad, as: pads}
  - producer: {target: products, operand: 0, as: patches}
  - producer: {target: products, operand: 2, as: zeros}
  - tile:
      target: last
      sizes: {batch: $images, rows: $rows, cols: $cols, filters: $blocks}
      order: [batch, rows, cols]
      loop: forall
      loops: [tasks]
  - merge_handles: {handles: [output, products, zeros], as: stages}
  - fuse_producer: {target: stages, into: tasks, shared: recompute}
  # Tasks that split the filters read the same tiles of the image, which are then transformed first.
  - alternatives:
      options:
        - - expect: {target: last, extents: {filters: {at_most: $blocks}}}
          - fuse: {target: patches, sizes: {batch: 1, channels: 1}, keep_out: sources, loop: forall, loops: [early]}
          - fuse_producer: {target: pads, into: early, shared: recompute}
        - - merge_handles: {handles: [image, pads], as: stages}
          - fuse_producer: {target: stages, into: tasks, shared: recompute}
  # All tiles of a task are the rows of one matrix, which a register tile cuts anywhere.
  - collapse: {target: products, dims: [batch, rows, cols]}
  - canonicalize: {target: tasks}
  # A transform takes one tile of one vector of channels at a time.
  - fuse:
      target: patches
      sizes: {all: 1, window_planes: 0, window_rows: 0, window_cols: 0, -1: {vectors: 1}}
      order: [channels]
      keep_out: sources
      loops: [before]
  - fuse:
      target: last
      sizes: {all: 1, rows_inner: 0, cols_inner: 0, -1: {vectors: 1}}
      keep_out: products
      stop_at: tensor.expand_shape
      loops: [after]
  - fuse:
      target: products
      sizes: {filters: 1, window_planes: 1, window_rows: 1, window_cols: 1}
      order: [filters] # as the transformed weights lie in memory
      keep_out: before
      loops: [middle]
  - parent: {target: products, kind: loop, as: places}
  - fuse: {target: products, sizes: {batch: {balanced: $height}}, keep_out: before}
  - tile: {target: products, sizes: {all_reduction: 1}}
  - parent: {target: products, kind: loop, as: depth}
  - merge_handles: {handles: [before, middle, after], as: hot}
  - vectorize: {target: hot}
  - unroll: {target: depth, factor: $unroll, optional: true}
  - prefetch: {target: places} # the weights of the next place in the tiles
