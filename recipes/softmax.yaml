# yaml-language-server: $schema=../schemas/recipe.schema.json
version: 1
description: Softmax of any rank along any axis, one row at a time.
params:
  lanes: {default: {vectors: 4}, choices: [{vectors: 1}, {vectors: 2}, {vectors: 4}, {vectors: 8}]}
steps:
  - include: {file: parts/tidy.yaml}
  - match: {kind: normalization, as: norms, optional: true} # rows of one element leave none
  - include: {file: parts/norms.yaml, inputs: {norms: norms}, params: {lanes: $lanes}}
  - include: {file: parts/rest.yaml, params: {lanes: $lanes}}
