"""Where a TFP distribution has its mass."""

from typing import Any

import tensorflow as tf


def bijector(distribution: Any) -> Any:
    """TFP's default bijector, or else that of a mixture's components, or else None."""
    try:
        found = distribution.experimental_default_event_space_bijector()
    except (AttributeError, TypeError, NotImplementedError):
        found = None
    inner = _inner(distribution)
    if found is not None or inner is None or hasattr(distribution, "bijector"):
        return found
    # Components with bounds of their own have no bijector in common.
    inherited = bijector(inner)
    return None if inherited is None or inherited.experimental_batch_shape().rank else inherited


def is_discrete(distribution: Any) -> bool:
    if not all(dtype.is_floating for dtype in tf.nest.flatten(distribution.dtype)):
        return True
    if (inner := _inner(distribution)) is not None:
        return is_discrete(inner)
    return any(kind.__name__ == "DiscreteDistributionMixin" for kind in type(distribution).__mro__)


def _inner(distribution: Any) -> Any:
    wrapped = getattr(distribution, "distribution", None)
    return getattr(distribution, "components_distribution", wrapped)
