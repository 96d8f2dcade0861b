# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Keeps the tile of a product in registers, from its initial value to the elementwise ops after it.
inputs: [op, tasks] # an op that is tiled to fit the registers, and the parallel loop around it
params:
  depth: 1 # steps of a product's k in one vector op
  group: 1 # and of its k_inner
  unroll: 1
allow_noop: true
sequences:
  epilogue:
    description: Applies the ops that read the tasks' result to each finished tile.
    inputs: [tasks, tiles]
    steps:
      - consumers: {target: tasks, result: -1, as: users}
      - match: {target: users, op: linalg.unpack, as: unpacks}
      - match: {target: users, kind: elementwise, as: maps}
      - merge_handles: {handles: [unpacks, maps], as: next}
      - foreach:
          target: next
          steps:
            - alternatives:
                options:
                  - - fuse_consumer: {target: next, into: tiles}
                    - expect: {target: next, extents: {all: {at_most: 2048}}, message: it broadcasts the tile}
                  - []
steps:
  - parent: {target: op, kind: loop, as: tiles}
  - producer: {target: tasks, operand: -1, as: source, optional: true}
  - match: {target: source, kind: tileable, as: init}
  - fuse_producer: {target: init, into: tasks, shared: recompute, as: init_of_task, optional: true}
  - fuse_producer: {target: init_of_task, into: tiles, shared: recompute, optional: true}
  # Twice, for an unpack and an activation in either order.
  - include: {sequence: epilogue, inputs: {tasks: tasks, tiles: tiles}}
  - include: {sequence: epilogue, inputs: {tasks: tasks, tiles: tiles}}
  - tile: {target: op, sizes: {all_reduction: 1, k: {at_most: $depth}, k_inner: $group}}
  - parent: {target: op, kind: loop, as: depth}
  - vectorize: {target: tiles}
  - unroll: {target: depth, factor: $unroll, optional: true}
