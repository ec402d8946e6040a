"""Compiles a function with XLA, in a way that TensorFlow can free. TensorFlow only.

To call a `jit_compile=True` function, TensorFlow instantiates its graph and never releases it,
which keeps 5 to 20 MB. The op `XlaLaunch` runs the same executable without that step, but it
copies each variable that it updates, so it is used only if the variables are small.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_library
from tensorflow.python.ops import control_flow_util

from keras_geodesic.geometry import Tensor

MAX_COPIED_BYTES = 2**19
"""Copying variables of this total size costs about as much as calling a function."""


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `tf.function(function, jit_compile=True)`, for positional arguments and no gradient."""
    compiled = tf.function(function, jit_compile=True, autograph=False)

    def call(*args: Any) -> Any:
        if tf.executing_eagerly() or _is_inside_xla() or tf.config.list_logical_devices("GPU"):
            return compiled(*args)
        concrete = compiled.get_concrete_function(*args)
        if not _can_launch(concrete):
            return compiled(*args)
        return _launch(concrete, [*filter(tf.is_tensor, tf.nest.flatten(args))])

    # TensorFlow counts traces by code object, and would warn that `call` is retraced.
    return tf.function(functools.partial(call), autograph=False)


def _is_inside_xla() -> bool:
    return control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def _can_launch(concrete: Any) -> bool:
    """`XlaLaunch` takes variables only after all other inputs."""
    are_resources = [value.dtype == tf.resource for value in concrete.inputs]
    byte_count = sum(v.shape.num_elements() * v.dtype.size for v in concrete.graph.variables)
    return byte_count <= MAX_COPIED_BYTES and are_resources == sorted(are_resources)


def _launch(concrete: Any, arguments: list[Tensor]) -> Any:
    inputs = [*arguments, *concrete.captured_inputs]
    operation = op_def_library._apply_op_helper(
        "XlaLaunch",
        constants=[],
        args=[value for value in inputs if value.dtype != tf.resource],
        resources=[value for value in inputs if value.dtype == tf.resource],
        Tresults=[output.dtype for output in concrete.outputs],
        function=concrete,
    )[2]
    for result, output in zip(operation.outputs, concrete.outputs, strict=True):
        result.set_shape(output.shape)
    if concrete.structured_outputs is None:
        return None
    return tf.nest.pack_sequence_as(concrete.structured_outputs, list(operation.outputs))
