"""What Keras knows about a training run, but does not pass to optimizers or callbacks.

`SGLD` needs each batch's size, and must work without a callback. Keras gives an optimizer
gradients only, so the batch is read from the `train_step` frame on the call stack, and the data
set from the `fit` frame. Nothing is patched or modified. Every private Keras or TensorFlow name
that `SGLD` and `PosteriorDraws` rely on is in this module.
"""

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import tree

from keras_geodesic.geometry import Tensor

_TRAIN_STEP_NAMES = ("train_step", "tf__train_step")  # AutoGraph adds the prefix


class TrainStep(NamedTuple):
    """A call of `model.train_step(data)` that is in progress."""

    model: keras.Model
    data: Any
    predictions: Any  # None in a custom `train_step` that has no local named `y_pred`

    @property
    def targets(self) -> Any:
        return self.data[1] if isinstance(self.data, tuple | list) and len(self.data) > 1 else None


class FitCall(NamedTuple):
    """A call of `model.fit` that is in progress."""

    model: keras.Model
    data: Any  # `(x, y, sample_weight)`, without the rows of `validation_split`
    row_count: int | None  # None unless the data are arrays


def find_train_step(variable: Any) -> TrainStep | None:
    """This replica's step that trains `variable`, or None in a custom training loop."""
    for model, frame in _iterate_model_frames(_TRAIN_STEP_NAMES, variable):
        if frame.f_code.co_argcount > 1:
            data = frame.f_locals.get(frame.f_code.co_varnames[1])
            return TrainStep(model, data, frame.f_locals.get("y_pred"))
    return None


def find_fit_call(variable: Any = None) -> FitCall | None:
    """The innermost `fit`. From a replica's thread, the one that trains `variable`."""
    for model, frame in _iterate_model_frames(("fit",), variable):
        if "epoch_iterator" in (names := frame.f_locals):
            row_count = getattr(names["epoch_iterator"].data_adapter, "_num_samples", None)
            return FitCall(model, (names["x"], names["y"], names["sample_weight"]), row_count)
    return None


def get_batch_size(step: TrainStep) -> Tensor | int | None:
    """This replica's row count, or None if the data have no batch axis."""
    leaves = tree.flatten([step.targets, step.data])
    batch = next((leaf for leaf in leaves if len(getattr(leaf, "shape", None) or ())), None)
    if batch is None:
        return None
    size, graph = batch.shape[0], _get_function_graph()
    is_nested = graph is not None and graph is not _get_function_graph(
        getattr(batch, "graph", False)
    )
    # A nested `tf.function` is cached, so it must not capture its caller's tensors. It is traced
    # again for each batch size, unless its signature leaves that size unknown.
    if is_nested and (
        size is None or any(x.shape.rank and x.shape[0] is None for x in graph.inputs)
    ):
        raise ValueError(
            "SGLD weights each batch by its size, which is unknown inside the `tf.function` "
            f"{graph.name!r}. Drop the remainder with `dataset.batch(batch_size, "
            "drop_remainder=True)`, or pass `batch_size` to `optimizer.apply`."
        )
    return tf.shape(batch)[0] if size is None else size


def can_assert() -> bool:
    """XLA drops assertions, and one that fails on a replica would stop the others mid-step."""
    return (
        tf.__internal__.get_enclosing_xla_context() is None
        and tf.distribute.get_strategy().num_replicas_in_sync == 1
    )


def create_unsaved_variable(name: str, shape: tuple[int, ...], dtype: str) -> keras.Variable:
    """Zeros on every replica. Unlike `add_variable`, it leaves the saved format as it is."""
    with tf.init_scope():
        return keras.Variable("zeros", shape, dtype, trainable=False, name=name)


def get_layers(model: keras.Model) -> list[keras.Layer]:
    """The model and its layers at every depth."""
    return model._flatten_layers()


def get_compiled_losses(model: keras.Model) -> list[tuple[tuple, keras.losses.Loss]]:
    """Each loss, with the path to its output. It is empty until the loss is first computed."""
    losses = getattr(getattr(model, "_compile_loss", None), "_flat_losses", None) or ()
    return [(each.path, each.loss) for each in losses]


def get_source_tensors(dataset: tf.data.Dataset) -> list[Tensor]:
    """The dense tensors that the pipeline starts from. Iterating would advance its shuffling."""
    tensors = [x for x in getattr(dataset, "_tensors", ()) if x.dtype.is_numpy_compatible]
    return tensors + [x for source in dataset._inputs() for x in get_source_tensors(source)]


def _get_function_graph(graph: Any = None) -> Any:
    """The `tf.function` graph around `graph` (by default the current one), or None if eager."""
    if graph is None:
        graph = tf.inside_function() and tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph or None


def _iterate_model_frames(
    function_names: tuple[str, ...], variable: Any
) -> Iterator[tuple[keras.Model, FrameType]]:
    """The running methods of models that have one of `function_names`, innermost first."""
    yield from _search_stack(sys._getframe(), function_names)
    # MirroredStrategy runs each replica in a thread, and loss scaling starts another from it.
    replica_id = getattr(threading.current_thread(), "replica_id", None)
    if replica_id is None:
        return
    top_frames = sys._current_frames()
    for thread in threading.enumerate():
        if getattr(thread, "replica_id", replica_id) == replica_id:
            for model, frame in _search_stack(top_frames.get(thread.ident or 0), function_names):
                if any(variable is weight for weight in model.weights):
                    yield model, frame


def _search_stack(
    frame: FrameType | None, function_names: tuple[str, ...]
) -> Iterator[tuple[keras.Model, FrameType]]:
    while frame is not None:
        if frame.f_code.co_name in function_names and frame.f_code.co_argcount:
            model = frame.f_locals.get(frame.f_code.co_varnames[0])
            if isinstance(model, keras.Model):
                yield model, frame
        frame = frame.f_back
