"""Stochastic gradient Langevin dynamics as a Keras optimizer."""

import math
import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, langevin, noise, packs
from keras_geodesic.geometry.control import when
from keras_geodesic.optimizers import priors, sgld_context, sgld_likelihood, sgld_monitor, wiring
from keras_geodesic.optimizers.base import Inputs, LearningRate, WholeModelOptimizer, register
from keras_geodesic.optimizers.sgld_batches import BatchWeights
from keras_geodesic.optimizers.sgld_monitor import ChainMonitor, MonitorState
from keras_geodesic.optimizers.wiring import Variable

_REFUSED_OPTIONS = {
    **dict.fromkeys(
        ("clipnorm", "clipvalue", "global_clipnorm"),
        "clipping weakens the likelihood's pull. Lower the learning rate or precondition",
    ),
    "weight_decay": "it would act as a second prior. Give a `prior`",
    "use_ema": "an average of draws is not a draw. Keep draws with `PosteriorDraws`",
}

_PACKING_THRESHOLD = 2**17
"""Variables with fewer entries step together, as one vector."""

_RMS_EPSILON = 0.01
"""The preconditioner divides by a gradient's RMS plus this."""

_DRIFT_RATIO_WARNING_THRESHOLD = 0.25
"""At this `drift_ratio`, standard deviations are up to 12% too large."""


@register
class SGLD(WholeModelOptimizer):
    """Samples the posterior of a model's weights, with equation 4 of the AdaGeo poster:

        θ += (εM / 2) (∇ log p(θ) − N ∇L) + √(εMT) ξ,    ξ ~ N(0, I)

    The compiled loss `L` must be the mean negative log-likelihood of a batch. A batch that is
    smaller than the others takes a proportionally smaller ε.

    A gradient that is not finite, a divergence, and noise that rounding would erase each raise
    `tf.errors.InvalidArgumentError`. At temperature 0 it is an ordinary optimizer: it skips such a
    gradient, and accepts any model.

    Args:
        learning_rate: ε, or a schedule for it. It is about 2 / N times SGD's rate.
        data_size: N, the number of training examples.
        prior: A TFP distribution for every weight. Or a dict of them, whose keys are regular
            expressions to find in each variable's path; the first match counts. The default,
            also for variables that match nothing, is N(0, 1).
        seed: The same seed gives the same noise. `None` follows `keras.utils.set_random_seed`.
        temperature: T. At 1 the draws are from the posterior, and at 0 they seek its mode.
        precondition_steps: For this many steps, learn `M = 1 / RMS(gradient)` for each weight,
            and then freeze it. ε is then about twice Adam's rate. With 0, `M = 1`.
        validate_likelihood: Whether to refuse a model, loss or `data_size` that would give
            another distribution than the posterior, such as a model with dropout.
        **kwargs: The options of `keras.optimizers.Optimizer` that leave the posterior as it is.

    Example:

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(10)])
    >>> loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    >>> model.compile(kg.SGLD(1e-5, data_size=60_000), loss)
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        data_size: int,
        prior: Any = priors.STANDARD,
        seed: int | None = None,
        *,
        temperature: float = 1.0,
        precondition_steps: int = 0,
        validate_likelihood: bool = True,
        **kwargs: Any,
    ) -> None:
        for name, reason in _REFUSED_OPTIONS.items():
            if kwargs.get(name):
                raise ValueError(
                    f"SGLD refuses `{name}`, which would change the posterior: {reason}. "
                    f"Received: {name}={kwargs[name]!r}"
                )
        super().__init__(learning_rate, **kwargs)
        self.data_size = arguments.integer("data_size", data_size, least=1)
        self.temperature = arguments.number("temperature", temperature)
        self.precondition_steps = arguments.integer(
            "precondition_steps", precondition_steps, least=0
        )
        self.validate_likelihood = arguments.flag("validate_likelihood", validate_likelihood)
        self.has_explicit_seed = seed is not None
        seed = random.getrandbits(31) if seed is None else seed
        self._first_seed = arguments.integer("seed", seed, least=0, most=2**63 - 1)
        self._is_model_validated = False
        self._prior = wiring.Untracked(priors.Prior(prior))

    @property
    def seed(self) -> int:
        """The noise's seed. It is part of the state, so replicas and restored models share it."""
        return int(self._clock.numpy()[0]) if self.built else self._first_seed

    @property
    def prior_config(self) -> list:
        """The prior as JSON values."""
        return self._prior.value.config

    @property
    def drift_ratio(self) -> float:
        """The mean squared drift over the noise's variance, in recent steps.

        After burn-in, it estimates by what fraction the variance of the draws is too large.
        """
        return float(self._monitor.read_state().drift_ratio) if self.built else 0.0

    def _build_state(self, variables: list[Variable | None]) -> None:
        # The seed, and the count of steps that were taken.
        self._clock = self.add_variable(
            (2,),
            lambda shape, dtype: tf.constant([self._first_seed, 0], dtype),
            "int64",
            name="clock",
        )
        self._squares: list[Variable] = [
            None if v is None else self._add_state(f"mean_square_{i}", v.shape)
            for i, v in enumerate(variables if self.precondition_steps else [])
        ]
        dtypes = {
            i: keras.backend.standardize_dtype(v.dtype)
            for i, v in enumerate(variables)
            if v is not None
        }
        self._monitor = ChainMonitor(dtypes, self.compute_dtype)
        self._batch_weights = BatchWeights(self.compute_dtype, self.gradient_accumulation_steps)

    def build(self, variables: Sequence[Variable]) -> None:
        variables = list(variables)
        if not self.built:
            if penalised := [v.path for v in variables if getattr(v, "regularizer", None)]:
                raise ValueError(
                    f"SGLD refuses the regularizers on {penalised}: as part of the loss they would "
                    "count `data_size` times over. Remove them and give a `prior`."
                )
            self._prior.value.assign(variables)
        super().build(variables)

    @tf.autograph.experimental.do_not_convert
    def apply(
        self,
        grads: Sequence[Tensor],
        trainable_variables: Sequence[Variable] | None = None,
        *,
        batch_size: Tensor | int | None = None,
    ) -> None:
        """Takes a step, from the gradients of a batch's mean loss.

        Args:
            grads: A gradient for each variable.
            trainable_variables: By default, those that were given to `build`.
            batch_size: The batch's row count on this replica. It is found automatically inside
                a model's `train_step`. Elsewhere, `None` means that all batches are equal.
        """
        if not self.built and trainable_variables is not None and len(grads):
            with keras.name_scope(self.name, caller=self):
                self.build(trainable_variables)
        if not (self.built and len(grads)):
            return super().apply(grads, trainable_variables)
        variables = wiring.model_variables(self)
        step = sgld_context.find_train_step(variables[0])
        if self.temperature:
            self._validate_target(variables, step)
        if batch_size is None and step is not None:
            batch_size = sgld_context.get_batch_size(step)
        if batch_size is not None:
            grads = self._batch_weights.add_batch(grads, batch_size)
        super().apply(grads, trainable_variables)
        if self.temperature:
            self._monitor.assert_no_failure()

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        """Called by `fit` as it ends. Raises what a compiled step could not."""
        super().finalize_variable_values(var_list)
        if not self.built:
            return
        self._batch_weights.reset_max_size()
        if not self.temperature:
            return
        fit_call = sgld_context.find_fit_call()
        history = getattr(getattr(fit_call and fit_call.model, "history", None), "history", {})
        self.validate_chain(history.get("loss", ()))
        if self.validate_likelihood:
            sgld_likelihood.validate_data_size(fit_call, self.data_size)
        if self.drift_ratio > _DRIFT_RATIO_WARNING_THRESHOLD:
            warnings.warn(
                f"SGLD ended with drift_ratio={self.drift_ratio:.2g}. Either the chain has not "
                f"converged yet, or the variance of its draws is up to {1 + self.drift_ratio:.3g} "
                "times the posterior's. Run longer, lower `learning_rate` or use larger batches.",
                RuntimeWarning,
                stacklevel=2,
            )

    def validate_chain(self, losses: Iterable[Tensor] = ()) -> None:
        """Raises if a step has failed since the last call, or if one of `losses` is not finite.

        Loss scaling discards a batch with a NaN before `apply`, so only its loss shows it.
        """
        if self.built and self.temperature:
            self._monitor.raise_failure(losses)

    def get_config(self) -> dict[str, Any]:
        names = ("data_size", "temperature", "precondition_steps", "validate_likelihood")
        own = {"prior": self.prior_config, "seed": self._first_seed}
        return super().get_config() | own | {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        prior = priors.Prior.argument(config["prior"])
        return super().from_config(config | {"prior": prior}, custom_objects)

    def _validate_target(
        self, variables: list[Variable], step: sgld_context.TrainStep | None
    ) -> None:
        """This is not in `build`, so that a saved model which it refuses still loads."""
        if constrained := [
            getattr(v, "path", v.name) for v in variables if v.constraint is not None
        ]:
            raise ValueError(
                f"SGLD refuses the constraints on {constrained}: projection would put a point mass "
                "on the boundary. Transform the weight in the model, for example with softplus."
            )
        if self.validate_likelihood and step is not None:
            sgld_likelihood.validate_data_size(
                sgld_context.find_fit_call(variables[0]), self.data_size
            )
            if not self._is_model_validated:
                sgld_likelihood.validate_model(step)
                self._is_model_validated = tf.executing_eagerly()  # a graph is traced only once

    def _state(self, indices: Sequence[int]) -> Any:
        squares = [self._squares[i] for i in indices if self.precondition_steps]
        return self._clock, squares, self._batch_weights.deficit, self._monitor.variable

    def _update(self, inputs: Inputs, state: Any) -> tuple[list[Tensor], Any]:
        clock, squares, weight_deficit, monitor_vector = state
        # Each array's noise is a routine of its own, which XLA would be slow to compile.
        shapes = dict(enumerate(tuple(w.shape) for w in inputs.weights))
        layout = packs.by_size(shapes, _PACKING_THRESHOLD)

        def pack_all(tensors: Iterable[Tensor]) -> list[Tensor]:
            return packs.pack(layout, dict(enumerate(tensors)), self.compute_dtype)

        def unpack_all(arrays: Iterable[Tensor]) -> list[Tensor]:
            return [tensor for _, tensor in sorted(packs.unpack(layout, list(arrays)).items())]

        # The gradient of the log posterior.
        batch_weight, gradient_scale = self._batch_weights.compute_weight(weight_deficit)
        weights, loss_gradients = pack_all(inputs.weights), pack_all(inputs.gradients)
        prior_gradients = pack_all(map(self._prior.value.gradient, inputs.indices, inputs.weights))

        def combine_gradients(prior_gradient: Tensor, loss_gradient: Tensor) -> Tensor:
            return prior_gradient - self.data_size * gradient_scale * loss_gradient

        gradients = list(map(combine_gradients, prior_gradients, loss_gradients))
        # A sum of squares would overflow on large gradients that are still finite.
        is_finite = tf.math.is_finite(sum(tf.reduce_sum(0 * g) for g in loss_gradients))

        previous_squares = pack_all(squares) if self.precondition_steps else []
        is_learning = clock[1] < self.precondition_steps
        fraction = batch_weight * tf.maximum(1 / tf.cast(clock[1] + 1, self.compute_dtype), 0.01)

        def update_mean_square(v: Tensor, g: Tensor, condition: Tensor, is_packed: bool) -> Tensor:
            return _apply_if(
                condition, lambda v: v + fraction * (tf.minimum(g * g, 1e36) - v), v, is_packed
            )

        # The monitor selects from the inputs, since selecting from a result makes XLA store it.
        # Every write then depends on the monitor, so XLA need not copy what the monitor reads.
        step_size, should_step = inputs.learning_rate * batch_weight, is_finite
        if self.temperature:
            select = sgld_monitor.select_monitored
            g, rms = combine_gradients(select(prior_gradients), select(loss_gradients)), 1.0
            if self.precondition_steps:
                rms = _compute_rms(
                    update_mean_square(select(previous_squares), g, is_learning, False)
                )
            proposal = sgld_monitor.Step(
                weights=select(weights),
                gradients=g,
                preconditioner=1 / rms,
                machine_epsilons=self._monitor.get_machine_epsilons(layout, inputs.indices),
                learning_rate=inputs.learning_rate,
                batch_weight=batch_weight,
                temperature=self.temperature,
                is_finite=is_finite,
            )
            previous = MonitorState(*tf.unstack(monitor_vector))
            current = sgld_monitor.inspect_step(previous, proposal)
            monitor_vector = tf.stack(current)
            # A step that fails is skipped. If its error could not be raised before the next step,
            # the weights become NaN, so that no caller takes a frozen chain for draws.
            is_unreported = previous.failure != 0
            should_step = (current.failure == 0) | is_unreported
            step_size = tf.where(is_unreported, tf.constant(math.nan, step_size.dtype), step_size)

        are_packed, divisors = [len(pack.members) > 1 for pack in layout], [1.0] * len(layout)
        if self.precondition_steps:
            mean_squares = [
                update_mean_square(v, g, is_learning & should_step, is_packed)
                for v, g, is_packed in zip(previous_squares, gradients, are_packed, strict=True)
            ]
            divisors, squares = list(map(_compute_rms, mean_squares)), unpack_all(mean_squares)

        # Equation 4.
        def take_step(w: Tensor, g: Tensor, divisor: Tensor, xi: Tensor, is_packed: bool) -> Tensor:
            move = langevin.move(g, step_size / divisor, math.sqrt(self.temperature) * xi)
            return _apply_if(should_step, lambda w: w + move, w, is_packed)

        normals = noise.normals([pack.shape for pack in layout], clock, self.compute_dtype)
        weights = unpack_all(map(take_step, weights, gradients, divisors, normals, are_packed))
        clock += tf.cast(tf.stack([False, should_step]), clock.dtype)
        return weights, (clock, squares, tf.zeros_like(weight_deficit), monitor_vector)


def _compute_rms(mean_square: Tensor) -> Tensor:
    return tf.sqrt(mean_square) + _RMS_EPSILON


def _apply_if(condition: Tensor, action: Callable, array: Tensor, is_packed: bool) -> Tensor:
    """`when` makes XLA store a pack before splitting it. A lone tensor is faster without."""
    if is_packed:
        return when(condition, action, array)
    return tf.where(condition, action(array), array)
