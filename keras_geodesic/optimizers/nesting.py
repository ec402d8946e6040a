"""Finds optimizers inside `LossScaleOptimizer`, `MultiOptimizer` and `AdaGeo`."""

from typing import Any


def get_inner_optimizers(optimizer: Any) -> list[Any]:
    """The optimizers that `optimizer` delegates to directly."""
    for name in ("inner_optimizer", "wrapped_optimizer"):
        if hasattr(optimizer, name):
            return [getattr(optimizer, name)]
    return list(getattr(optimizer, "optimizers", ()))


def find_optimizers(optimizer: Any, attribute: str) -> list[Any]:
    """The outermost optimizers, from `optimizer` inward, whose class has `attribute`."""
    if hasattr(type(optimizer), attribute):
        return [optimizer]
    inner_optimizers = get_inner_optimizers(optimizer)
    return [found for inner in inner_optimizers for found in find_optimizers(inner, attribute)]
