# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Convolutions and pools of any layout and rank, in register tiles of pixels x filters, with channels in blocks.
inputs: [convs] # matched by kind, so that their dims have roles
params:
  pixels: 6
  filters: {default: {vectors: 2}} # also the size of a block of channels
  band: 4 # image rows in one parallel task
  unroll: 1
allow_noop: true
steps:
  # What is blocked depends on what there is enough of. The ops that fit none of these are left to rest.yaml.
  - match: {target: convs, extents: {filters: {at_least: 8}, channels: {at_least: 16}}, as: deep}
  - match: {target: convs, extents: {filters: {at_least: 8}, channels: {at_most: 15}}, as: shallow}
  - match: {target: convs, extents: {filters: {at_most: 7}, groups: {at_least: 4}}, as: per_group}
  - match: {target: convs, kind: [depthwise, pooling], extents: {channels: {at_least: 4}}, as: per_channel}
  # The weights of each block of filters become one panel, in the order in which they are read.
  - pack:
      target: deep
      sizes: {filters: $filters, channels: $filters}
      outer_order: [groups, filters, all_reduction]
      inner_order: [channels, filters]
  - pack: {target: shallow, sizes: {filters: $filters}, outer_order: [groups, filters, all_reduction]}
  - pack: {target: per_group, sizes: {groups: $filters}}
  - pack: {target: per_channel, sizes: {channels: $filters}}
  # The ops between the layers take the blocked layout too, so each layer reads what the last one wrote.
  - pack_propagate: {}
  - canonicalize: {}
  - fold_constants: {}
  - fuse_elementwise: {avoid_recompute: true}
  - merge_handles: {handles: [deep, shallow, per_group, per_channel], as: blocked}
  - foreach:
      target: blocked
      as: conv
      steps:
        - tile:
            target: conv
            sizes: {all_parallel: 1, rows: $band, cols: 0, filters_inner: 0, groups_inner: 0, channels_inner: 0}
            order: [batch, planes, rows] # a band of the image stays in the cache while the panels pass
            loop: forall
            loops: [tasks]
        - tile: {target: conv, sizes: {rows: 1, cols: {balanced: $pixels}}}
        - include: {file: registers.yaml, inputs: {op: conv, tasks: tasks}, params: {unroll: $unroll}}
