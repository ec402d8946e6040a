"""Pure functions on tensors. Nothing here holds Keras state."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
"""A tensor of whichever Keras back end is in use."""
