"""Frees a run's traced graphs, which two process-wide tables would otherwise keep alive."""

import contextlib
import gc
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops

from keras_geodesic.backend import xla_cache
from keras_geodesic.geometry import gp


@contextlib.contextmanager
def release_compiled_functions() -> Iterator[None]:
    """Lets the graphs and XLA executables that are created in the block be released after it.

    Executables are released when the next block starts, so a single run recompiles nothing.
    """
    xla_cache.release_unused_executables()
    # An entry's key is weak, but its value references the graph, which references the key.
    bijector_cache = gp.tfp().bijectors.Bijector._cache.storage
    earlier_keys = {id(key): key for key in list(bijector_cache)}
    earlier_gradient_names = set(ops._gradient_registry.list())
    try:
        yield
    finally:
        xla_cache.mark_executables_unused()
        new_keys = [key for key in list(bijector_cache) if id(key) not in earlier_keys]
        for key in new_keys:
            key.cancel()  # its callback would delete the entry a second time
        for key in new_keys:
            bijector_cache.pop(key, None)
        for name in set(ops._gradient_registry.list()) - earlier_gradient_names:
            if name.startswith("CustomGradient-"):
                _transfer_gradient_to_graph(name)


def _transfer_gradient_to_graph(name: str) -> None:
    """Makes a `tf.custom_gradient` registration last only as long as the graph that it is for.

    It cannot be deleted at once: that graph may be a `tf.function` that the user calls again.
    """
    registry = ops._gradient_registry._registry
    function = registry[name]["type"]
    if (graph := _find_captured_graph(function)) is not None:
        graph.owned_gradients = [*getattr(graph, "owned_gradients", ()), function]
        registry[name]["type"] = weakref.proxy(function)
        weakref.finalize(graph, registry.pop, name, None)


def _find_captured_graph(function: Callable) -> tf.Graph | None:
    """The graph of the nearest symbolic tensor in the closure of `function`, at any depth."""
    queue: list[Any] = [function]
    visited = set()
    for item in queue:
        if id(item) in visited:
            continue
        visited.add(id(item))
        if tf.is_symbolic_tensor(item):
            return item.graph
        if isinstance(item, types.FunctionType):
            queue += item.__closure__ or ()
        elif isinstance(item, types.CellType | tuple | list | dict):
            queue += gc.get_referents(item)
    return None
