# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: Layer norm and RMS norm of any rank along any axes, one row at a time.
params:
  lanes: {default: {vectors: 4}, choices: [{vectors: 1}, {vectors: 2}, {vectors: 4}, {vectors: 8}]}
steps:
  - include: {file: softmax.yaml, params: {lanes: $lanes}} # both are reductions along a row, and elementwise ops
