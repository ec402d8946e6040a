"""Chooses how TensorFlow runs a model: vectorised or in a loop, and with or without XLA."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf


class Mode(NamedTuple):
    is_vectorised: bool  # over chains
    jit_compile: bool


MODES = (Mode(True, True), Mode(False, True), Mode(False, False))
"""From the fastest to the most general. The first that works is kept."""

_HOST_CALLBACK_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")


@contextlib.contextmanager
def suppress_vectorisation_logs() -> Iterator[None]:
    """`tf.vectorized_map` logs each op's whole definition before it raises an error."""

    def is_unrelated(record: logging.LogRecord) -> bool:
        return "parallel_for" not in record.pathname

    tf.get_logger().addFilter(is_unrelated)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_unrelated)


def check_xla_support(graph: tf.Graph) -> None:
    """Raises NotImplementedError for ops that XLA rejects with a log that Python cannot filter.

    Those are calls of Python, and the gradient of a loop with no `maximum_iterations`, as in an
    adaptive ODE solver.
    """
    definition = graph.as_graph_def()
    functions = {function.signature.name: function for function in definition.library.function}

    def check_nodes(nodes: Any, negative_arguments: set[str]) -> None:
        """Follows calls, since a loop's bound of −1 can be an argument of its function."""
        negatives = negative_arguments | {node.name for node in nodes if _is_minus_one(node)}
        for node in nodes:
            is_negative = [name.split(":")[0] in negatives for name in node.input]
            if node.op in _HOST_CALLBACK_OPS or (node.op == "EmptyTensorList" and is_negative[1]):
                raise NotImplementedError(f"XLA cannot compile {node.op} at {node.name}.")
            if node.op in _CALL_OPS and any(is_negative):
                callee = functions[node.attr["f"].func.name]
                pairs = zip(callee.signature.input_arg, is_negative, strict=False)
                check_nodes(callee.node_def, {argument.name for argument, flag in pairs if flag})

    for nodes in (definition.node, *(function.node_def for function in functions.values())):
        check_nodes(nodes, set())


def _is_minus_one(node: Any) -> bool:
    return node.op == "Const" and list(node.attr["value"].tensor.int_val) == [-1]
