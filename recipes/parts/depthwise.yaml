# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Depthwise convolutions and pools that blocks.yaml has laid out, in register tiles of pixels x channels.
inputs: [convs] # matched by kind, so that their dims have roles
params:
  pixels: 4 # in a register tile, along a row
  height: 1 # rows in a register tile, for an image that is narrower than it
  band: 16 # image rows in one parallel task
  span: 0 # columns in one task, or 0 for all
allow_noop: true
steps:
  - foreach:
      target: convs
      as: conv
      steps:
        - tile:
            target: conv
            sizes: {all_parallel: 1, rows: {balanced: $band}, cols: $span, channels_inner: 0}
            order: [batch, planes, rows, cols]
            loop: forall
            loops: [tasks]
        - tile: {target: conv, sizes: {rows: {balanced: $height}, cols: {balanced: $pixels}}}
        - parent: {target: conv, kind: loop, as: tiles}
        - include: {file: ends.yaml, inputs: {tasks: tasks, tiles: tiles}}
        # A row of the window is unrolled, so that neighbouring pixels share their loads.
        - tile: {target: conv, sizes: {all_reduction: 1, window_cols: {at_most: 7}}}
        - include: {file: ends.yaml, sequence: vectors, inputs: {tasks: tasks}}
