"""The clean-ups with which a transform tidies its own output. They remove no loop, and no linalg op that is in use."""

from transform_dsl.rewrite import Patterns
from transform_dsl.transforms.cleanup.indices import INDICES
from transform_dsl.transforms.cleanup.reshape_pairs import RESHAPE_PAIRS
from transform_dsl.transforms.cleanup.scalars import SCALARS
from transform_dsl.transforms.cleanup.slices import SLICES
from transform_dsl.transforms.cleanup.static import STATIC

STATIC_SHAPES = Patterns(SCALARS, INDICES, STATIC, SLICES, RESHAPE_PAIRS)
