# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Computes a layer's initial value, and the elementwise ops, unpack and pad after it, tile by tile in its loops.
inputs: [tasks, tiles] # the parallel loop, and the innermost loop to fuse into, which may be the same
allow_noop: true
sequences:
  readers:
    description: Fuses the ops that read the tasks' last result.
    inputs: [tasks, tiles]
    steps:
      - consumers: {target: tasks, result: -1, as: users}
      - match: {target: users, kind: elementwise, as: maps}
      - match: {target: users, op: [linalg.unpack, tensor.pad, tensor.concat], as: moves}
      - merge_handles: {handles: [maps, moves], as: next}
      - foreach:
          target: next
          steps:
            - alternatives:
                options:
                  - - fuse_consumer: {target: next, into: tiles, borders: true, as: piece}
                    - expect: {target: piece, extents: {all: {at_most: 2048}}, message: it would not fit the registers}
                  - - fuse_consumer: {target: next, into: tasks, borders: true}
                  - - fuse_consumer: {target: next, into: tasks}
                  - []
  vectors:
    description: Vectorizes the tasks, with the borders and elementwise ops that are outside their register tiles.
    inputs: [tasks]
    steps:
      - match: {within: tasks, kind: elementwise, as: maps}
      - match: {target: maps, extents: {all_batch: {at_least: 2}}, as: tall}
      - match: {target: maps, extents: {rows: {at_least: 32}}, as: long}
      - merge_handles: {handles: [tall, long], as: large}
      - tile: {target: large, sizes: {all: 1, cols: {vectors: 4}}, optional: true}
      - vectorize: {target: tasks}
steps:
  - producer: {target: tasks, operand: -1, as: source, optional: true}
  - match: {target: source, kind: tileable, as: init}
  - fuse_producer: {target: init, into: tasks, shared: recompute, as: init_of_task, optional: true}
  - fuse_producer: {target: init_of_task, into: tiles, shared: recompute, optional: true}
  # Three times, as for an activation, an unpack and a pad.
  - include: &readers {sequence: readers, inputs: {tasks: tasks, tiles: tiles}}
  - include: *readers
  - include: *readers
