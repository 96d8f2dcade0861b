# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs attention with a query in each lane, so that a softmax combines whole vectors and no key is transposed.
inputs: [mixes] # the products of a softmax with its values, matched by kind
params:
  queries: {default: {vectors: 2}} # in one panel, whose scores stay in the cache
  rows: 6 # of a register tile: keys in the first product, and columns of the values in the second
  keys: 128 # in one block, whose weights stay in the first-level cache
  panels: 64 # in one parallel task
  step: 2 # keys whose exponentials are computed together
allow_noop: true
sequences:
  layout:
    description: Packs the queries into panels, and keeps that layout from the first product to the second.
    inputs: [mix]
    params: {queries: {default: {vectors: 2}}}
    steps:
      - producer: {target: mix, nearest: contraction, as: source}
      - match: {target: source, kind: contraction, as: scores}
      - merge_handles: {handles: [scores, mix], as: both}
      - fuse_reshapes: {target: both} # torch merges the batch and the heads around each product
      - pack: {target: scores, sizes: {m: $queries}, outer_order: [all_batch, m, n, k], unpacks: unpacked}
      - pack: {target: mix, sizes: {m: $queries}, outer_order: [all_batch, m, n, k]}
      - pack_propagate: {target: unpacked}
  epilogue:
    description: Applies the ops that read a loop's scores to each tile, while it is in registers.
    inputs: [tiles]
    steps:
      - consumers: {target: tiles, result: -1, as: users}
      - foreach: {target: users, steps: [{fuse_consumer: {target: users, into: tiles, optional: true}}]}
steps:
  - foreach: {target: mixes, steps: [{include: {sequence: layout, inputs: {mix: mixes}, params: {queries: $queries}}}]}
  - canonicalize: {}
  - fold_packs: {}
  # The op that scales the keys also lays them out in rows.
  - producer: {target: mixes, nearest: contraction, as: scores}
  - merge_handles: {handles: [scores, mixes], as: products}
  - producer: {target: products, operand: 1, as: sources, optional: true}
  - match: {target: sources, op: linalg.pack, as: moves}
  - lower_pack: {target: moves, as: copies}
  - fuse_elementwise: {target: copies, through_reshapes: true, avoid_recompute: true}
  - canonicalize: {}
  - foreach:
      target: mixes
      as: mix
      steps:
        - producer: {target: mix, nearest: contraction, as: score}
        - producer: {target: score, operand: 0, nearest: contraction, as: q, optional: true}
        - producer: {target: score, operand: 1, nearest: contraction, as: k, optional: true}
        - producer: {target: mix, operand: 1, nearest: contraction, as: v, optional: true}
        - merge_handles: {handles: [q, k, v, mix], as: projections} # never empty, which would skip the steps
        - fuse:
            target: mix
            sizes: {all_parallel: 1, m: {balanced: $panels}, n: 0, m_inner: 0}
            loop: forall
            keep_out: projections
            avoid_recompute: true # a mask that the heads share is computed once
            loops: [tasks]
        - fuse: {target: mix, sizes: {m: 1}, keep_out: projections, avoid_recompute: true, loops: [panel]}
        - consumers: {target: tasks, as: users}
        - match: {target: users, op: linalg.unpack, as: result}
        - fuse_consumer: {target: result, into: [tasks, panel], optional: true}

        # The mask, and then the maximum, are applied to each tile of scores.
        - fuse: {target: score, sizes: {n: $rows}, avoid_recompute: true, loops: [tiles]}
        - include: {sequence: epilogue, inputs: {tiles: tiles}}
        - include: {sequence: epilogue, inputs: {tiles: tiles}}
        - tile: {target: score, sizes: {k: 1}}
        - vectorize: {target: tiles}
        # One pass takes the exponentials and their sum.
        - match: {within: panel, kind: reduction, input_count: 1, as: sums}
        - fuse: {target: sums, sizes: {reduced: $step}, avoid_recompute: true, loops: [passes]}
        - vectorize: {target: passes}
        # The weights of a block are divided by the sum as the first tile reads them, beside its multiply-adds.
        - fuse: {target: mix, sizes: {k: {balanced: $keys}}, avoid_recompute: true, loops: [blocks]}
        - split: {target: mix, dim: n, at: $rows, first: first, second: others, optional: true}
        - fuse: {target: first, sizes: {k: 1}, avoid_recompute: true}
        - tile: {target: others, sizes: {n: {two_sizes: $rows}}}
        - tile: {target: mix, sizes: {k: 1}}
        - vectorize: {target: blocks}

        - match: {within: panel, op: linalg.pack, as: packs}
        - tile: {target: packs, sizes: {all: 1, -1: {vectors: 1}}}
        - match: {within: panel, op: linalg.unpack, as: unpacks}
        - tile: {target: unpacks, sizes: {-1: {vectors: 1}}}
        - match: {within: panel, op: linalg.fill, dtype: i1, as: flags}
        - vectorize: {target: flags}
