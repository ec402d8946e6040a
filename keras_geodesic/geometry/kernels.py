"""Which weights are kernels, and how each one reads as a matrix of inputs by outputs."""

import math
from collections.abc import Sequence

NOT_KERNELS = ("alpha", "beta", "bias", "gamma", "scale")
LARGE_VOCABULARY = 1024


def is_table(name: str, shape: Sequence[int]) -> bool:
    """Whether a weight is a large embedding, of which a batch reads only a few rows."""
    return name == "embeddings" and len(shape) > 1 and shape[0] > LARGE_VOCABULARY


def as_kernel(name: str, shape: Sequence[int]) -> tuple[int, int] | None:
    """The matrix's shape, or `None` for a weight that has no inputs to whiten.

    The split that comes nearest to a square finds the inputs of ordinary and depthwise
    convolutions, and of attention's projections both into and out of its heads. A weight's
    `name`, unlike its path, is fixed by its layer's class, and so survives saving.
    """
    if name in NOT_KERNELS or math.prod(shape[:-1]) < 2 or 0 in shape:
        return None
    splits = ((math.prod(shape[:i]), math.prod(shape[i:])) for i in range(len(shape) - 1, 0, -1))
    return min(splits, key=max)
