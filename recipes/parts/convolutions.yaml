# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Convolutions of any rank that blocks.yaml has laid out, in register tiles of pixels x filters.
inputs: [convs] # matched by kind, so that their dims have roles
params:
  pixels: 6 # in a register tile, along a row
  height: 1 # rows in a register tile, for an image that is narrower than it
  band: 4 # image rows in one parallel task
  span: 0 # columns in one task, or 0 for all
  unroll: 1
allow_noop: true
sequences:
  tasks:
    description: A band of the image stays in the cache while the panels of weights pass.
    inputs: [conv]
    params: {band: 4, span: 0}
    outputs: [tasks]
    steps:
      - tile:
          target: conv
          sizes: {all_parallel: 1, rows: {balanced: $band}, cols: $span, filters_inner: 0, groups_inner: 0}
          order: [batch, planes, rows, cols]
          loop: forall
          loops: [tasks]
  sums:
    inputs: [conv, tasks]
    params: {unroll: 1}
    steps:
      - tile: {target: conv, sizes: {all_reduction: 1}}
      - parent: {target: conv, kind: loop, as: depth}
      - include: {file: ends.yaml, sequence: vectors, inputs: {tasks: tasks}}
      - unroll: {target: depth, factor: $unroll, optional: true}
  narrow:
    description: For rows that tiles of `pixels` fit badly. The columns from `edge` on take tiles of several rows.
    inputs: [convs]
    params: {pixels: 6, band: 8, edge: 6, edge_rows: 6, depth: 0, unroll: 1}
    steps:
      - foreach:
          target: convs
          as: conv
          steps:
            - include: {sequence: tasks, inputs: {conv: conv}, params: {band: $band}, outputs: {tasks: tasks}}
            - include: {file: ends.yaml, inputs: {tasks: tasks, tiles: tasks}}
            - tile: {target: conv, sizes: {channels: $depth}} # so many blocks' weights stay in the first-level cache
            - split: {target: conv, dim: cols, at: $edge, first: left, second: right}
            - tile: {target: left, sizes: {rows: 1, cols: $pixels}}
            - tile: {target: right, sizes: {rows: {balanced: $edge_rows}}}
            - include: {sequence: sums, inputs: {conv: conv, tasks: tasks}, params: {unroll: $unroll}}
steps:
  - foreach:
      target: convs
      as: conv
      steps:
        - include:
            sequence: tasks
            inputs: {conv: conv}
            params: {band: $band, span: $span}
            outputs: {tasks: tasks}
        - tile: {target: conv, sizes: {rows: {balanced: $height}, cols: {balanced: $pixels}}}
        - parent: {target: conv, kind: loop, as: tiles}
        - include: {file: ends.yaml, inputs: {tasks: tasks, tiles: tiles}}
        - include: {sequence: sums, inputs: {conv: conv, tasks: tasks}, params: {unroll: $unroll}}
