"""AdaGeo's arguments, state and reports."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, gp, gp_kernels, gplvm, history, tfp_config
from keras_geodesic.optimizers import wiring
from keras_geodesic.optimizers.adageo import phases
from keras_geodesic.optimizers.adageo.poster import Poster
from keras_geodesic.optimizers.adageo.safeguarded import Safeguarded
from keras_geodesic.optimizers.base import register
from keras_geodesic.optimizers.evaluation_weights import EvaluationWeightsMixin
from keras_geodesic.optimizers.wiring import Variable
from keras_geodesic.optimizers.wrapper import Handover, WrapperOptimizer

_METHODS = {"safeguarded": Safeguarded, "poster": Poster, "natural": Poster}

MAX_OBSERVED_STEPS = 512
"""A fit's time grows with the cube of this."""


class LatentPath(NamedTuple):
    """The last latent phase that took a step. Points have Q coordinates, and come oldest first."""

    observed: np.ndarray
    tried: np.ndarray
    accepted: np.ndarray  # a flag for each point tried


@register
class AdaGeo(EvaluationWeightsMixin, WrapperOptimizer):
    """Alternates another optimizer's steps with steps in a learned latent space.

    After `observed_steps` classic steps, a GP-LVM is fitted to the recent weights. Its
    Jacobian mean `μ_J` takes gradients into the latent space, for up to `latent_steps` steps.

    Args:
        optimizer: A Keras optimizer, or its name.
        latent_dim: Q, less than `observed_steps`.
        observed_steps: The length of a classic phase.
        latent_steps: The greatest length of a latent phase.
        kernel: As for `GPLVM`, made of TFP's own classes so that it can be saved.
        method: `"safeguarded"` takes trust-region quasi-Newton steps, only while they
            promise more than classic ones, and undoes any that fails. `"poster"` is the
            poster's equation 3, `ω −= ε μ_J g` and `θ = f(ω)`. `"natural"` is that, with
            the gradient divided by the expected metric.
        latent_learning_rate: ε for those two. `None` is the wrapped optimizer's rate.
        fit_steps: Steps of Adam in each fit of the GP-LVM.
        max_history_gb: `build` refuses if the history would take more gigabytes. It takes
            `4 * observed_steps + latent_dim` copies of the weights.
        **kwargs: The options of `keras.optimizers.Optimizer`.

    Example:

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=kg.AdaGeo(keras.optimizers.SGD(0.1)), loss="mse")
    """

    def __init__(
        self,
        optimizer: Any,
        latent_dim: int = 9,
        observed_steps: int = 20,
        latent_steps: int = 30,
        kernel: gp.Kernel | None = None,
        *,
        method: str = "safeguarded",
        latent_learning_rate: float | None = None,
        fit_steps: int = 10,
        max_history_gb: float = 4.0,
        **kwargs: Any,
    ) -> None:
        plan = _plan(
            latent_dim,
            observed_steps,
            latent_steps,
            kernel,
            method,
            latent_learning_rate,
            fit_steps,
        )
        limit = arguments.number("max_history_gb", max_history_gb, positive=True)
        super().__init__(optimizer, **kwargs)
        self.latent_dim, self.fit_steps = plan.gplvm.latent_dim, plan.gplvm.steps
        self.observed_steps, self.latent_steps = plan.observed_steps, plan.latent_steps
        self.method, self.latent_learning_rate = method, plan.latent_rate
        self.max_history_gb = limit
        self._plan = wiring.Untracked(plan)

    def _build_state(self, variables: list[Variable]) -> None:
        layout = _METHODS[self.method].layout(self._plan.value)
        size, copies = sum(math.prod(v.shape) for v in variables), sum(layout[:3])
        gigabytes = copies * size * np.dtype(self.compute_dtype).itemsize / 1e9
        if gigabytes > self.max_history_gb:
            raise ValueError(
                f"AdaGeo's history would take {gigabytes:.3g} GB: {copies} copies of {size:,} "
                f"weights. Lower observed_steps={self.observed_steps} and latent_dim="
                f"{self.latent_dim}, or raise max_history_gb={self.max_history_gb:g}."
            )
        chunks, width = history.vector_shape(size)
        small = sum(math.prod(spec.shape) for spec in tf.nest.flatten(layout.small))
        shapes = phases.State(
            clock=((len(phases.Clock._fields),), "int32"),
            points=((layout.points, chunks, width), self.compute_dtype),
            gradients=((layout.gradients, chunks, width), self.compute_dtype),
            basis=((chunks, layout.basis, width), self.compute_dtype),
            distance=((), self.compute_dtype),
            small=((small,), "float64"),
            trail=((layout.points + self.latent_steps, self.latent_dim + 1), "float64"),
        )
        self._state = [
            self.add_variable(shape, dtype=dtype, name=name)
            for name, (shape, dtype) in shapes._asdict().items()
        ]

    def _get_phases(self, has_gradient: tuple[bool, ...]) -> phases.Phases:
        """For this replica, or for the first outside of any."""
        variables = self._stepped_variables
        weights = [*map(wiring.local, variables)]

        def make() -> phases.Phases:
            return _METHODS[self.method](
                self._plan.value,
                phases.State(*map(wiring.local, self._state)),
                weights,
                [v.constraint for v in variables],
                [wiring.decays(self.wrapped_optimizer, v) for v in variables],
                has_gradient,
            )

        return self._functions.get((id(weights[0]), has_gradient), make)

    def _intercept(self, gradients: list[Tensor], has_gradient: tuple[bool, ...]) -> Handover:
        rate = tf.convert_to_tensor(self.learning_rate)
        return self._get_phases(has_gradient).step(gradients, rate)

    # Trial points.

    def compute_evaluation_weights(self, weights: list[np.ndarray]) -> list[np.ndarray]:
        """The last accepted point, without the wrapped optimizer's look-ahead."""
        if accepted := self._get_accepted_weights():
            values = iter(accepted)
            pairs = zip(wiring.model_variables(self), weights, strict=True)
            weights = [next(values).numpy() if wiring.takes_steps(v) else w for v, w in pairs]
        if isinstance(self.wrapped_optimizer, EvaluationWeightsMixin):
            return self.wrapped_optimizer.compute_evaluation_weights(weights)
        return weights

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        """Step back from a trial point. `fit` ends with this, and so should a loop of your own.

        If training goes on, its first step returns to that trial point.
        """
        self.restore_training_weights()
        if accepted := self._get_accepted_weights():
            for variable, value in zip(self._stepped_variables, accepted, strict=True):
                if variable.trainable:
                    variable.assign(value)
            state = phases.State(*self._state)
            state.clock.assign(np.array(self._clock()._replace(parked=1)))
            state.distance.assign(0)
        super().finalize_variable_values(var_list)

    def _get_accepted_weights(self) -> list[Tensor] | None:
        """The last accepted values of the stepped variables, if they hold a trial point."""
        if not self._clock().trials:
            return None
        return self._get_phases((True,) * len(self._stepped_variables)).accepted_weights()

    # Reports.

    def _clock(self) -> phases.Clock:
        if not self.built:
            return phases.Clock(*[0] * len(phases.Clock._fields))
        return phases.Clock(*phases.State(*self._state).clock.numpy().tolist())

    @property
    def latent_steps_taken(self) -> int:
        """Gradients spent on latent points, over all training."""
        return self._clock().taken

    @property
    def latent_steps_accepted(self) -> int:
        """How many of those points were kept."""
        return self._clock().accepted

    def latent_path(self) -> LatentPath:
        """What `plot_latent_path` draws."""
        if not self.latent_steps_taken:
            raise ValueError("This AdaGeo has taken no latent step yet, so it has no latent path.")
        trail = phases.State(*self._state).trail.numpy()
        points, kinds = trail[:, :-1], trail[:, -1]
        tried = kinds > phases.OBSERVED
        observed = points[kinds == phases.OBSERVED]
        return LatentPath(observed, points[tried], kinds[tried] == phases.ACCEPTED)

    def get_config(self) -> dict[str, Any]:
        names = ["latent_dim", "observed_steps", "latent_steps", "method"]
        names += ["latent_learning_rate", "fit_steps", "max_history_gb"]
        kernel = tfp_config.write(self._plan.value.gplvm.kernel, "kernel")
        return super().get_config() | {"kernel": kernel} | {n: getattr(self, n) for n in names}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        kernel = tfp_config.read(config["kernel"])
        return super().from_config(config | {"kernel": kernel}, custom_objects)


def _plan(
    latent_dim: int,
    observed_steps: int,
    latent_steps: int,
    kernel: gp.Kernel | None,
    method: str,
    rate: float | None,
    fit_steps: int,
) -> phases.Plan:
    """The checked arguments."""
    latent_dim = arguments.integer("latent_dim", latent_dim, least=1)
    observed = arguments.integer("observed_steps", observed_steps, least=2, most=MAX_OBSERVED_STEPS)
    if observed <= latent_dim:
        raise ValueError(
            "`observed_steps` must be above `latent_dim`. "
            f"Received: observed_steps={observed}, latent_dim={latent_dim}"
        )
    latent = arguments.integer("latent_steps", latent_steps, least=1, most=100_000)
    arguments.choice("method", method, _METHODS)
    if rate is not None:
        rate = arguments.number("latent_learning_rate", rate, positive=True)
        if method == "safeguarded":
            raise ValueError(
                "The safeguarded step sets its own length, so leave out the rate or choose "
                f"another `method`. Received: latent_learning_rate={rate}"
            )
    kernel = gp_kernels.checked(kernel, latent_dim)
    tfp_config.write(kernel, "kernel")  # refuses now what saving would refuse after training
    settings = gplvm.Settings(
        latent_dim, kernel, True, arguments.integer("fit_steps", fit_steps, least=0)
    )
    return phases.Plan(settings, observed, latent, method == "natural", rate)
