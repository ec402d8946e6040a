"""Control flow that XLA runs well."""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_geodesic.geometry import Tensor


def when(condition: Tensor, action: Callable[..., Any], state: Any) -> Any:
    """`action(state)` if `condition`, or else `state`.

    Under XLA a `cond` copies each variable that it might write, and may run both branches.
    A loop does neither.
    """
    return ops.while_loop(lambda go, _: go, lambda _, x: (False, action(x)), (condition, state))[1]
