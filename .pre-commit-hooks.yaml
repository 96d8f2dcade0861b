- id: transform-dsl-check
  name: check transform-dsl recipes
  description: Validate recipes with no payload.
  entry: transform-dsl check
  language: python
  files: (^|/)recipes/.*\.(ya?ml|json)$|\.recipe\.(ya?ml|json)$
  exclude: (^|[/._-])schema\.json$|(^|/)recipes/(.*/)?\.
