"""A recipe as data: its YAML, its parameters, its schema, and the checks on its fields."""
