"""How large an MLIR file may be. docs/payloads.md states these numbers."""

MAX_FILE_BYTES = 2 << 30
MAX_OPS = 2_000_000
MAX_NESTING = 64  # of regions, attributes and brackets together
MAX_EXPRESSION_DEPTH = 128  # of an affine expression; each further term of a sum adds one
MAX_RANK = 32
MAX_RESULTS = 1 << 16  # of one op
MAX_ALIAS_LENGTH = 1 << 20  # in characters, of the aliases inside one alias once they are expanded
MAX_ALIAS_DEPTH = 8  # aliases defined through aliases
