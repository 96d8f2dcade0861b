# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Tiles every op that is left into vectors. The report names any op that cannot be vectorized, and says why.
params:
  lanes: {default: {vectors: 4}}
  block: 8192 # elements in one parallel task
allow_noop: true
steps:
  - match: {op: [linalg.pack, linalg.unpack], in_loop: false, as: moves}
  - lower_pack: {target: moves}
  - match: {op: linalg.copy, as: copies}
  - generalize: {target: copies} # so that those which change nothing go
  - canonicalize: {}

  - include: {file: transposes.yaml}
  - match: {kind: reduction, as: reductions}
  - match: {target: reductions, in_loop: false, extents: {all: {at_least: $block}}, as: large}
  # A narrow strip of very many rows would wait for memory at each. So a task takes a wide one, a few rows at a time.
  - match: {target: large, extents: {across: {at_least: 64}, all_reduced: {at_least: 2048}}, output_count: 1, as: tall}
  - tile: {target: tall, sizes: {all_kept: 1, across: 512}, loop: forall}
  - tile: {target: tall, sizes: {all_reduced: 1, reduced: 8}}
  - match: {target: large, in_loop: false, as: large}
  - tile: {target: large, sizes: {all_kept: 1, across: $lanes}, loop: forall, optional: true}
  # A reduction along memory keeps a partial result in each lane. One across memory has a result in each.
  - match: {target: reductions, extents: {across: 1}, as: along}
  - match: {target: reductions, extents: {across: {at_least: 2}}, as: others}
  - tile: {target: along, sizes: {all_kept: 1}, optional: true}
  - match: {target: along, output_count: 1, as: sums} # not an argmax, whose split could not be proved
  - tile_reduction: {target: sums, sizes: {all_reduced: 1, reduced: $lanes}, optional: true}
  - tile: {target: others, sizes: {all: 1, across: $lanes}, order: [all_kept], optional: true}

  # A look-up keeps its dims: merged, they would be divided apart again in each lane, and its reads gathered.
  - match: {kind: elementwise, contains: tensor.extract, in_loop: false, extents: {cols: {at_most: 511}}, as: lookups}
  - match: {target: lookups, extents: {all: {at_least: $block}}, as: large}
  - tile: {target: large, sizes: {all_batch: 1, rows: {balanced: 64}}, loop: forall, optional: true}

  # With their dims merged, short rows waste no lanes. An operand that is broadcast or transposed rules that out.
  - match: {kind: elementwise, in_loop: false, as: outer}
  - match: {target: outer, extents: {cols: {at_most: 511}}, as: short}
  # MLIR cannot lower a reshape into two dynamic dims, so only a matrix may have a dynamic size here.
  - match: {target: short, extents: {all: {at_most: 1000000000}}, as: bounded}
  - match: {target: short, loop_count: 2, as: matrices}
  - merge_handles: {handles: [bounded, matrices], as: mergeable}
  - collapse: {target: mergeable, optional: true}
  - match: {target: outer, kind: elementwise, extents: {all: {at_least: $block}}, as: large}
  - tile: {target: large, sizes: {all: 1, cols: $block, transposed: {vectors: 2}}, loop: forall, optional: true}
  - match: {kind: elementwise, as: maps}
  - tile: {target: maps, sizes: {all: 1, cols: $lanes, transposed: {vectors: 1}}, optional: true}

  - canonicalize: {}
  - vectorize: {}
