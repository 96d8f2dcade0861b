# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Lays out the images of convolutions and pools with their channels in blocks, from the first layer to the last.
params:
  block: {default: {vectors: 2}} # channels
outputs: [dense, per_channel] # for convolutions.yaml and depthwise.yaml
allow_noop: true
steps:
  - canonicalize: {}
  - fold_constants: {}
  - fuse_elementwise: {avoid_recompute: true}
  # What is blocked depends on what there is enough of. The ops that fit none of these are left to rest.yaml.
  - match: {kind: [convolution, pooling], in_loop: false, as: convs}
  - match: {target: convs, extents: {filters: {at_least: 8}, channels: {at_least: 16}}, as: deep}
  - match: {target: convs, extents: {filters: {at_least: 8}, channels: {at_most: 15}}, as: shallow}
  - match: {target: convs, extents: {filters: {at_most: 7}, groups: {at_least: 4}}, as: per_group}
  - match: {target: convs, kind: [depthwise, pooling], extents: {channels: {at_least: 4}}, as: per_channel}
  # The weights of each block of filters become one panel, in the order in which they are read.
  - pack:
      target: deep
      sizes: {filters: $block, channels: $block}
      outer_order: [groups, filters, all_reduction]
      inner_order: [channels, filters]
  - pack: {target: shallow, sizes: {filters: $block}, outer_order: [groups, filters, all_reduction]}
  - pack: {target: per_group, sizes: {groups: $block}}
  - pack: {target: per_channel, sizes: {channels: $block}}
  # The ops between the layers take the blocked layout too, so each layer reads what the last one wrote.
  - pack_propagate: {}
  - canonicalize: {}
  - fold_constants: {}
  - fuse_elementwise: {avoid_recompute: true}
  - merge_handles: {handles: [deep, shallow, per_group], as: dense}
