# yaml-language-server: $schema=../../schemas/recipe.schema.json
version: 1
description: Runs attention by head and by panel of queries. With a query in each lane, a softmax combines whole vectors.
inputs: [mixes] # the products of a softmax with its values, matched by kind
params:
  queries: &queries {default: {vectors: 2}} # in one panel, whose scores stay in the cache
  panels: 64 # in one parallel task
allow_noop: true
sequences:
  layout:
    description: Packs the queries into panels, and keeps that layout from the first product to the second.
    inputs: [mix]
    params: {queries: *queries}
    steps:
      - producer: {target: mix, nearest: contraction, as: source}
      - match: {target: source, kind: contraction, as: scores}
      - merge_handles: {handles: [scores, mix], as: both}
      - fuse_reshapes: {target: both} # torch merges the batch and the heads around each product
      - pack: {target: scores, sizes: {m: $queries}, outer_order: [all_batch, m, n, k], unpacks: unpacked}
      - pack: {target: mix, sizes: {m: $queries}, outer_order: [all_batch, m, n, k]}
      - pack_propagate: {target: unpacked}
steps:
  - foreach: {target: mixes, steps: [{include: {sequence: layout, inputs: {mix: mixes}, params: {queries: $queries}}}]}
  - canonicalize: {}
  - fold_packs: {}
  # Both products read keys and values along the dim that they sum. The op that scales or copies them lays them out so.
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
        - match: {within: panel, op: linalg.pack, as: packs}
        - tile: {target: packs, sizes: {all: 1, -1: {vectors: 1}}}
        - match: {within: panel, op: linalg.unpack, as: unpacks}
        - tile: {target: unpacks, sizes: {-1: {vectors: 1}}}
