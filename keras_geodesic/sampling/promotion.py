"""Replays a traced TensorFlow function so that it computes in float64 wherever it used float32."""

import graphlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_geodesic.geometry import Tensor

PROMOTED_DTYPES = {tf.float32: tf.float64, tf.complex64: tf.complex128}
CALL_OPERATIONS = ("PartitionedCall", "StatefulPartitionedCall")
VARIABLE_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")

AttrValue = tf.compat.v1.AttrValue


def promote_function(function: Any) -> Callable[..., Tensor]:
    """A float64 copy of a `tf.function` that returns one tensor.

    Constants, data and variables keep their float32 values. Only the arithmetic changes.
    """

    def call_promoted(*arguments: Any) -> Tensor:
        concrete = function.get_concrete_function(*arguments)
        inputs = [*tf.nest.flatten(arguments), *concrete.captured_inputs]
        return _replay_graph(concrete.graph, [*map(_promote_tensor, inputs)])[0]

    return tf.function(call_promoted, autograph=False)


def uses_float32(concrete: Any) -> bool:
    operations = concrete.graph.get_operations()
    return any(output.dtype == tf.float32 for op in operations for output in op.outputs)


def _replay_graph(graph: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Adds a promoted copy of each operation of `graph` to the current graph."""
    copies = {tensor.name: value for tensor, value in zip(graph.inputs, inputs, strict=True)}
    # Differentiation gives a loop inputs that are newer than the loop.
    parents = {op: [tensor.op for tensor in op.inputs] for op in graph.get_operations()}
    for operation in graphlib.TopologicalSorter(parents).static_order():
        if not operation.outputs or operation.outputs[0].name in copies:
            continue
        results = _replay_operation(operation, [copies[tensor.name] for tensor in operation.inputs])
        for output, result in zip(operation.outputs, results, strict=True):
            result.set_shape(output.shape)
            copies[output.name] = result
    return [copies[tensor.name] for tensor in graph.outputs]


def _replay_operation(operation: Any, inputs: list[Tensor]) -> list[Tensor]:
    if operation.type == "Const":
        return [
            _promote_tensor(
                tf.constant(
                    tf.make_ndarray(operation.get_attr("value")), operation.outputs[0].dtype
                )
            )
        ]
    if operation.type in CALL_OPERATIONS:
        # Differentiation may have appended outputs to a graph that several calls share.
        outputs = _replay_graph(_get_body(operation, operation.get_attr("f").name), inputs)
        return outputs[: len(operation.outputs)]
    attributes = dict(operation.node_def.attr)
    if operation.type not in VARIABLE_READS:
        attributes = {name: _promote_attribute(operation, a) for name, a in attributes.items()}
    # Private attributes describe the float32 graph, except the one that speeds up its loops.
    attributes = {n: a for n, a in attributes.items() if n[0] != "_" or n.startswith("_lower")}
    copy = tf.compat.v1.get_default_graph().create_op(operation.type, inputs, attrs=attributes)
    return [*map(_promote_tensor, copy.outputs)]


def _promote_attribute(operation: Any, attribute: Any) -> Any:
    """A copy with promoted dtypes, and with promoted bodies for a loop or a conditional."""
    copy = AttrValue()
    copy.CopyFrom(attribute)
    kind = attribute.WhichOneof("value")
    if kind == "type":
        copy.type = _promote_dtype(attribute.type).as_datatype_enum
    elif kind == "func":
        copy.func.name = _promote_body(_get_body(operation, attribute.func.name))
    elif kind == "list":
        copy.list.type[:] = [_promote_dtype(item).as_datatype_enum for item in attribute.list.type]
        for function in copy.list.func:
            function.name = _promote_body(_get_body(operation, function.name))
    return copy


def _promote_body(graph: Any) -> str:
    """Adds a promoted copy of `graph` to the current graph's functions, and returns its name."""
    specs = [tf.TensorSpec(tensor.shape, _promote_dtype(tensor.dtype)) for tensor in graph.inputs]
    body = tf.function(lambda *inputs: _replay_graph(graph, inputs), autograph=False)
    concrete = body.get_concrete_function(*specs)
    concrete.add_to_graph()
    return concrete.name


def _get_body(operation: Any, name: str) -> Any:
    graph = operation.graph
    while (function := graph._get_function(name)) is None:
        graph = graph.outer_graph
    return function.graph


def _promote_tensor(tensor: Tensor) -> Tensor:
    return (
        tf.cast(tensor, PROMOTED_DTYPES[tensor.dtype])
        if tensor.dtype in PROMOTED_DTYPES
        else tensor
    )


def _promote_dtype(dtype: Any) -> tf.DType:
    return PROMOTED_DTYPES.get(tf.as_dtype(dtype), tf.as_dtype(dtype))
