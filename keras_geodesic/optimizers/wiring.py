"""Variables, gradients and replicas, as each back end has them.

The optimizers' uses of Keras's private interface are here, except for the overrides in `base.py`
and the modules `keras_extensions` and `sgld_context`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops
from keras.optimizers import Optimizer

from keras_geodesic.geometry import Tensor
from keras_geodesic.serialization import optimizer_formats

BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf

    from keras_geodesic.backend import xla_cache

Variable: TypeAlias = Any
"""A `keras.Variable`, or on TensorFlow a `tf.Variable` too."""


class Untracked:
    """Holds a value out of sight of Keras's and TensorFlow's attribute tracking."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Functions:
    """Likewise for compiled functions, each made when it is first needed."""

    def __init__(self) -> None:
        self.by_key: dict[Any, Any] = {}
        if BACKEND == "tensorflow":
            xla_cache.release_unused_executables()

    def get(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.by_key:
            self.by_key[key] = make()
            if BACKEND == "tensorflow":
                xla_cache.mark_executables_unused_after(self)
        return self.by_key[key]


def takes_steps(variable: Variable) -> bool:
    """Keras overwrites the others, such as float8 scales, with their gradients."""
    return not getattr(variable, "overwrite_with_gradient", False)


def compute_dtype(optimizer: Optimizer, variables: Sequence[Variable]) -> str:
    """float32, or float64 if any variable is and `keras.config.x64_mode()` keeps that dtype."""
    dtypes = {keras.backend.standardize_dtype(v.dtype) for v in variables}
    if not all(keras.backend.is_float_dtype(dtype) for dtype in dtypes):
        raise ValueError(
            f"{type(optimizer).__name__} trains real floating-point variables. "
            f"Received variables of dtypes {sorted(dtypes)}"
        )
    return keras.backend.result_type("float64" if "float64" in dtypes else "float32")


def dense(gradient: Tensor) -> Tensor:
    """Sparse gradients with repeated indices would give wrong norms."""
    if BACKEND == "tensorflow" and isinstance(gradient, tf.IndexedSlices):
        return tf.convert_to_tensor(gradient)
    return ops.convert_to_tensor(gradient, sparse=False)


def shaped_like(variable: Variable, gradient: Tensor) -> Tensor:
    """`gradient` with the variable's static shape, which densifying can lose."""
    shape = tuple(variable.shape)
    if BACKEND == "tensorflow" and gradient.shape.is_compatible_with(shape):
        return gradient if gradient.shape.is_fully_defined() else tf.reshape(gradient, shape)
    if tuple(gradient.shape) != shape:
        raise ValueError(
            f"Variable '{variable.name}' has shape {shape}, but its gradient has shape "
            f"{tuple(gradient.shape)}. Pass gradients in the order of their variables."
        )
    return gradient


def read(variable: Variable) -> Tensor:
    if BACKEND == "tensorflow":
        return variable.read_value()
    return variable.value.detach() if BACKEND == "torch" else variable.value


def read_eagerly(variable: Variable) -> np.ndarray:
    """The variable's value now, even while TensorFlow traces a function."""
    with tf.init_scope() if BACKEND == "tensorflow" else nullcontext():
        return variable.numpy()


def assign_eagerly(variable: Variable, value: float) -> None:
    """Assigns on every replica now. In a traced `build`, a plain `assign` would never run."""
    if BACKEND != "tensorflow":
        return variable.assign(value)
    with tf.init_scope():
        for component in getattr(variable.value, "values", [variable.value]):
            component.assign(value)


def replicas() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync if BACKEND == "tensorflow" else 1


def local(variable: Variable) -> Variable:
    """On TensorFlow, this replica's own `tf.Variable`. Every replica takes the same step."""
    if BACKEND != "tensorflow":
        return variable
    value = variable.value if isinstance(variable, keras.Variable) else variable
    if isinstance(value, tf.distribute.DistributedValues):
        return value._get()
    if replicas() > 1:
        raise ValueError(
            f"Variable '{variable.name}' is not mirrored on every replica. Create the model and "
            "the optimizer in the scope of a MirroredStrategy or MultiWorkerMirroredStrategy."
        )
    return value


def summed_over_replicas(gradients: list[Tensor]) -> list[Tensor]:
    if replicas() == 1:
        return gradients
    return tf.distribute.get_replica_context().all_reduce("SUM", gradients)


def cond_on_all_replicas(condition: Tensor, action: Callable[..., None], argument: Any) -> None:
    """Call `action(argument)` if `condition`, which every replica agrees on.

    A replica's own `tf.cond` cannot hold an optimizer's step, which meets the other replicas.
    """
    if replicas() == 1:
        return tf.cond(condition, lambda: action(argument), lambda: None)

    def together(strategy: Any, conditions: Any, arguments: Any) -> None:
        def run() -> None:
            strategy.extended.call_for_each_replica(action, (arguments,))

        tf.cond(strategy.experimental_local_results(conditions)[0], run, lambda: None)

    tf.distribute.get_replica_context().merge_call(together, (condition, argument))


# What one optimizer needs of another that it wraps.


def model_variables(optimizer: Optimizer) -> list[Variable]:
    return list(optimizer._trainable_variables)


def in_build_order(
    optimizer: Optimizer, gradients: Sequence[Tensor], variables: Sequence[Variable] | None
) -> list[Tensor | None]:
    """A dense gradient, or `None`, for each variable that was given to `build`."""
    if variables is None and len(gradients) != len(model_variables(optimizer)):
        raise ValueError(
            "Gradients given without variables must match those given to `build`, one to one."
        )
    variables = model_variables(optimizer) if variables is None else list(variables)
    optimizer._check_variables_are_known(variables)
    ordered: list[Tensor | None] = [None] * len(model_variables(optimizer))
    pairs = optimizer._filter_empty_gradients(gradients, variables)
    for gradient, variable in zip(*pairs, strict=True):
        ordered[optimizer._get_variable_index(variable)] = shaped_like(variable, dense(gradient))
    return ordered


def decays(optimizer: Optimizer, variable: Variable) -> bool:
    return bool(optimizer.weight_decay) and optimizer._use_weight_decay(variable)


def get_moving_averages(optimizer: Optimizer) -> list[Variable | None]:
    """The EMA of each model variable, or `None` for one that takes no steps."""
    return list(optimizer._model_variables_moving_average)


def migrate_schedule(optimizer: Optimizer, version: int, accumulation_steps: int | None) -> None:
    """Updates the schedule of an optimizer that was made from a config of format `version`."""
    learning_rate = optimizer._learning_rate
    migrated = optimizer_formats.migrate_schedule(learning_rate, version, accumulation_steps)
    if migrated is not learning_rate:
        optimizer.learning_rate = migrated


@contextmanager
def scheduled_by(wrapped: Optimizer, steps: Tensor) -> Iterator[None]:
    """Inside the block, a learning-rate schedule follows `steps` and not its own count."""
    schedule = wrapped._learning_rate
    if isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
        wrapped._learning_rate = lambda: schedule(steps)
    try:
        yield
    finally:
        wrapped._learning_rate = schedule
