# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs a matmul whose B is packed into panels, and what follows it, one register tile at a time.
inputs: [mm, last] # the packed matmul, with its dims named; and the 2-D op that gives the finished values
outputs: [depth] # the loop along k
params:
  rows: 6 # the register tile is rows x cols
  cols: 16
  height: 528 # rows of the result in one parallel task
  packed_rows: 1 # rows of B that are packed at a time
steps:
  # Each task packs one panel of B, which then stays in its cache while the rows of A stream past.
  - producer: {target: mm, operand: 1, as: panel}
  - fuse: {target: last, sizes: [$height, $cols], loop: forall}
  - fuse: {target: last, sizes: [$rows], keep_out: panel}
  - tile: {target: mm, sizes: {k: 1}, loops: [depth]}
  - tile: {target: panel, sizes: [0, $packed_rows], optional: true} # a constant B is packed already
