"""An optimizer that decides, on each step, whether another one takes it. TensorFlow only."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor
from keras_geodesic.optimizers import wiring
from keras_geodesic.optimizers.sgld import SGLD
from keras_geodesic.optimizers.wiring import Variable
from keras_geodesic.serialization import optimizer_formats

_OURS = ("gradient_accumulation_steps", "loss_scale_factor")
"""These options change what a gradient is, so the wrapper applies them, before it looks."""

_THEIRS = (
    *("clipnorm", "clipvalue", "global_clipnorm", "weight_decay"),
    *("use_ema", "ema_momentum", "ema_overwrite_frequency"),
)


class Handover(NamedTuple):
    """Whether the wrapped optimizer takes a step, and on what."""

    proceed: Tensor
    gradients: list[Tensor]


class WrapperOptimizer(keras.optimizers.Optimizer):
    """Subclasses give `_build_state` and `_intercept`.

    Keras's options mean the same, whether the wrapper or the wrapped optimizer is given them.
    """

    format_version = optimizer_formats.FORMAT_VERSION

    def __init__(self, optimizer: Any, *, name: str | None = None, **options: Any) -> None:
        wrapped = _resolve(optimizer)
        if unknown := {k: v for k, v in options.items() if k not in _OURS + _THEIRS}:
            raise ValueError(
                f"Argument(s) not recognized: {unknown}. Give the wrapped optimizer its own."
            )
        options = arguments.keras_options(options)
        ours = {key: options.pop(key, None) or getattr(wrapped, key) for key in _OURS}
        changes = options | {key: None for key in _OURS if getattr(wrapped, key)}
        if changes and wrapped.built:
            raise ValueError(
                f"{', '.join(changes)} cannot be used when the wrapped optimizer is already "
                f"built. Wrap a new one. Received: optimizer={optimizer!r}"
            )
        keras.optimizers.SGD(**{key: getattr(wrapped, key) for key in _THEIRS} | options)  # checks
        for key, value in changes.items():
            setattr(wrapped, key, value)
        super().__init__(lambda: self.learning_rate, name=name)
        self.wrapped_optimizer = wrapped
        self.loss_scale_factor = ours["loss_scale_factor"]
        self._batches_per_step = ours["gradient_accumulation_steps"]
        self._functions = wiring.Functions()

    # What subclasses give.

    def _build_state(self, variables: list[Variable]) -> None:
        """Add the state for those of the model's variables that take steps."""
        raise NotImplementedError

    def _intercept(self, gradients: list[Tensor], has_gradient: tuple[bool, ...]) -> Handover:
        """Act on this replica's copy of those variables, given their whole gradients.

        A variable without a gradient has zeros in `gradients`, and must not be changed.
        """
        raise NotImplementedError

    @property
    def _stepped_variables(self) -> list[Variable]:
        return [*filter(wiring.takes_steps, wiring.model_variables(self))]

    # Keras's interface.

    def build(self, variables: Sequence[Variable]) -> None:
        if self.built:
            return
        variables = list(variables)
        stepped = [*filter(wiring.takes_steps, variables)]
        self.compute_dtype = wiring.compute_dtype(self, stepped)
        self._build_state(stepped)
        super().build(variables)
        if self._batches_per_step:
            self._batches = self.add_variable((), dtype="int32", name="batches")
            self._totals = self.add_optimizer_variables(stepped, "total")
        if not self.wrapped_optimizer.built:
            with tf.init_scope():  # or what it assigns in `build` is lost under `fit`
                self.wrapped_optimizer.build(variables)
        self.use_ema = self.wrapped_optimizer.use_ema  # after `build`, which would add averages

    @property
    def _model_variables_moving_average(self) -> list[Variable | None]:
        """Lets `SwapEMAWeights` find the wrapped optimizer's averages."""
        return wiring.get_moving_averages(self.wrapped_optimizer) if self.use_ema else []

    @property
    def variables(self) -> list[Variable]:
        return super().variables + self.wrapped_optimizer.variables

    def set_weights(self, weights: Sequence[Any]) -> None:
        count = len(super().variables)
        super().set_weights(weights[:count])
        self.wrapped_optimizer.set_weights(weights[count:])

    def load_own_variables(self, store: Any) -> None:
        average_count = sum(a is not None for a in self._model_variables_moving_average)
        counts = len(super().variables), average_count, len(self.variables)
        super().load_own_variables(optimizer_formats.remove_duplicate_averages(store, *counts))

    def _count_batches(self) -> Tensor:
        """The argument of a schedule. Keras's optimizers count each accumulated batch too."""
        if not (self._batches_per_step and self.built):
            return self.iterations
        return self.iterations * self._batches_per_step + tf.cast(self._batches, tf.int64)

    @property
    def learning_rate(self) -> Tensor:
        with wiring.scheduled_by(self.wrapped_optimizer, self._count_batches()):
            return self.wrapped_optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        self.wrapped_optimizer.learning_rate = value

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        self.wrapped_optimizer.exclude_from_weight_decay(var_list, var_names)

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        self.wrapped_optimizer.finalize_variable_values(var_list)

    @tf.autograph.experimental.do_not_convert
    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        if trainable_variables is not None:
            self.build(trainable_variables)
        gradients = wiring.in_build_order(self, grads, trainable_variables)
        variables = wiring.model_variables(self)
        whole = {
            i: tf.zeros(v.shape, v.dtype) if g is None else g
            for i, (g, v) in enumerate(zip(gradients, variables, strict=True))
            if wiring.takes_steps(v)
        }
        scale = self.loss_scale_factor
        summed = wiring.summed_over_replicas([g / scale if scale else g for g in whole.values()])
        intercept = partial(
            self._intercept, has_gradient=tuple(gradients[i] is not None for i in whole)
        )
        if self._batches_per_step:
            complete, (proceed, chosen) = self._accumulate(summed, intercept)
        else:
            complete, (proceed, chosen) = True, intercept(summed)
        if wiring.replicas() > 1:  # the wrapped optimizer may clip each share before summing
            first = tf.distribute.get_replica_context().replica_id_in_sync_group == 0
            chosen = [tf.where(first, g, tf.zeros_like(g)) for g in chosen]
        replaced = dict(zip(whole, chosen, strict=True))
        present = [i for i, g in enumerate(gradients) if g is not None]

        def step(these: list[Tensor]) -> None:
            with wiring.scheduled_by(self.wrapped_optimizer, self._count_batches()):
                self.wrapped_optimizer.apply(these, [variables[i] for i in present])

        wiring.cond_on_all_replicas(proceed, step, [replaced.get(i, gradients[i]) for i in present])
        wiring.local(self.iterations).assign_add(tf.cast(complete, self.iterations.dtype))
        if self._batches_per_step:
            batches = wiring.local(self._batches)
            batches.assign(tf.where(complete, 0, batches + 1))

    def _accumulate(
        self, gradients: list[Tensor], intercept: Callable[[list[Tensor]], Handover]
    ) -> tuple[Tensor, Handover]:
        """Whether these gradients complete a step, and that step's handover."""
        totals = [*map(wiring.local, self._totals)]
        complete = wiring.local(self._batches) + 1 == self._batches_per_step
        sums = [total + g for total, g in zip(totals, gradients, strict=True)]
        for total, value in zip(totals, sums, strict=True):
            total.assign(tf.where(complete, tf.zeros_like(value), value))
        means = [value / self._batches_per_step for value in sums]
        idle = Handover(tf.constant(False), means)
        return complete, tf.cond(complete, lambda: intercept(means), lambda: idle)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "optimizer": keras.optimizers.serialize(self.wrapped_optimizer),
            "gradient_accumulation_steps": self._batches_per_step,
            "loss_scale_factor": self.loss_scale_factor,
            optimizer_formats.VERSION_KEY: self.format_version,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        version, config = optimizer_formats.split_version(config)
        optimizer = keras.optimizers.deserialize(config["optimizer"], custom_objects)
        wiring.migrate_schedule(optimizer, version, config["gradient_accumulation_steps"])
        return cls(**config | {"optimizer": optimizer})


def _resolve(optimizer: Any) -> keras.optimizers.Optimizer:
    """An instance, from itself or from its name."""
    if isinstance(optimizer, str):
        try:
            optimizer = keras.optimizers.get(optimizer.lower())
        except (ValueError, TypeError) as error:
            raise ValueError(
                "`optimizer` must be an instance, or name an optimizer that needs no arguments. "
                f"Received: optimizer={optimizer!r}"
            ) from error
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        raise ValueError(
            "`optimizer` must not scale the loss: put the LossScaleOptimizer outside, as `compile` "
            f"does by itself. Received: optimizer={optimizer!r}"
        )
    if isinstance(optimizer, SGLD):
        raise ValueError(
            "`optimizer` must not be a sampler, since the wrapper's steps would change its "
            f"posterior. Use `sample` for that. Received: optimizer={optimizer!r}"
        )
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        raise ValueError(
            f"`optimizer` must be a Keras optimizer or its name. Received: optimizer={optimizer!r}"
        )
    return optimizer
