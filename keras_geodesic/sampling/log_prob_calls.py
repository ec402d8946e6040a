"""Intercepts the `log_prob` calls that a model makes while it is traced.

TFP does not check a value against the support, and often returns a finite density outside it. A
joint's factor, a mixture's component and a distribution inside the user's function all end in such
a call, so this is the one point at which every observation meets its distribution.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp
from keras_geodesic.sampling.supports import lookup, sets

INTERCEPTED_METHODS = ("_call_log_prob", "_call_unnormalized_log_prob")
_PATCH_LOCK = threading.RLock()


class Evaluation(NamedTuple):
    distribution: Any
    value: Tensor


class Call(NamedTuple):
    """A call on a distribution whose support is in the table."""

    stack: list[Evaluation]  # from the outermost wrapper to that distribution
    support: sets.Support
    log_prob: Tensor


@contextlib.contextmanager
def intercept_calls(handle_call: Callable[[Call], Tensor]) -> Iterator[None]:
    """Replaces the result of each call in the current graph by `handle_call(call)`."""
    base, graph = gp.tfp().distributions.Distribution, tf.compat.v1.get_default_graph()
    stack: list[Evaluation] = []
    is_suspended = False

    def wrap_method(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def call_method(distribution: Any, value: Any, *args: Any, **kwargs: Any) -> Tensor:
            nonlocal is_suspended
            # The default graph is local to a thread, so other threads pass straight through.
            is_foreign = tf.compat.v1.get_default_graph() is not graph
            if is_foreign or is_suspended or tf.nest.is_nested(distribution.dtype):
                return method(distribution, value, *args, **kwargs)
            value = tf.convert_to_tensor(value, dtype_hint=distribution.dtype)
            support = lookup.find_observed_support(distribution)
            stack.append(Evaluation(distribution, value))
            is_suspended = support is not None
            try:
                log_prob = method(distribution, value, *args, **kwargs)
                return handle_call(Call([*stack], support, log_prob)) if support else log_prob
            finally:
                stack.pop()
                is_suspended = False

        return call_method

    with _PATCH_LOCK:
        originals = {name: getattr(base, name) for name in INTERCEPTED_METHODS}
        try:
            for name, method in originals.items():
                setattr(base, name, wrap_method(method))
            yield
        finally:
            for name, method in originals.items():
                setattr(base, name, method)


def enforce_bounds(free: Tensor) -> contextlib.AbstractContextManager[None]:
    """Makes the log density −inf beyond any bound whose test depends on `free`.

    For example, the shift of an exponential distribution then stays below the smallest datum.
    """

    def mask_log_prob(call: Call) -> Tensor:
        is_outside = call.support.find_out_of_bounds(tf.cast(call.stack[-1].value, tf.float64))
        if is_outside is None or not depends_on(is_outside, free):
            return call.log_prob
        is_outside = tf.reduce_any(is_outside, list(range(-call.support.event_rank, 0)))
        return tf.where(is_outside, tf.constant(-math.inf, call.log_prob.dtype), call.log_prob)

    return intercept_calls(mask_log_prob)


def depends_on(tensor: Any, *sources: Tensor) -> bool:
    """Whether the graph computes the values of `tensor` from those of any of `sources`."""
    if not tf.is_symbolic_tensor(tensor):
        return False
    source_operations = {source.op for source in sources if tf.is_symbolic_tensor(source)}
    pending, visited = [tensor.op], {tensor.op}
    while pending:
        operation = pending.pop()
        if operation in source_operations:
            return True
        if operation.type not in ("Shape", "ZerosLike", "OnesLike"):
            parents = {parent.op for parent in operation.inputs} - visited
            visited |= parents
            pending += parents
    return False
