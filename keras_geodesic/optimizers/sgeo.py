"""SGeO and SGeO-N, for non-convex and stochastic problems."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, geodesic
from keras_geodesic.geometry.vectors import Heading
from keras_geodesic.optimizers import wiring
from keras_geodesic.optimizers.base import LearningRate, register
from keras_geodesic.optimizers.geodesic import GeodesicOptimizer
from keras_geodesic.optimizers.wiring import Variable

UPHILL = 0.9999
"""The cosine past which SGeO restarts. A lower one costs it its escapes from local minima."""

PLACEHOLDER_LEARNING_RATE = 0.1 * (1 + 2**-20)
"""What `learning_rate=None` reads as until `build`. A rate that a user sets is not this value."""


@register
class SGeO(GeodesicOptimizer):
    """Stochastic geodesic optimization: algorithm 2 of the SGeO paper.

    With `g` the gradient, `d` the previous update, and a bar for a unit vector over
    the whole model:

        γ = 1 + ḡ·d̄
        d = ε(γ d̄ − ḡ)
        θ = θ + d

    Args:
        learning_rate: ε, a length in weight space: a number, a schedule or a callable.
            `None` picks `0.0005 √D`, held between 0.01 and 0.25, for a model of `D` weights.
        restart: Step straight downhill when `d` points straight uphill, and stop where
            the gradient is zero. `False` is the paper's recurrence, which runs away on a
            one-weight model.
        anneal: Scale ε down while the steps oscillate around a minimum, and back up when they
            stop. `None` anneals only the default learning rate.
        **kwargs: The options of `keras.optimizers.Optimizer`, and `jit_compile=False` to
            leave the update uncompiled.

    Example:

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=kg.SGeO(), loss="mse")
    """

    def __init__(
        self,
        learning_rate: LearningRate | None = None,
        restart: bool = True,
        *,
        anneal: bool | None = None,
        **kwargs: Any,
    ) -> None:
        rate = PLACEHOLDER_LEARNING_RATE if learning_rate is None else learning_rate
        super().__init__(rate, 0.0, restart, **kwargs)
        self.anneal = None if anneal is None else arguments.flag("anneal", anneal)

    def build(self, variables: Sequence[Variable]) -> None:
        if self.built:
            return
        variables, has_default_rate = list(variables), self._has_placeholder_rate()
        self._weight_count = sum(math.prod(v.shape) for v in variables if wiring.takes_steps(v))
        if has_default_rate:
            rate = min(max(5e-4 * math.sqrt(self._weight_count), 0.01), 0.25)
            wiring.assign_eagerly(self.learning_rate, rate)
        if self.anneal is None:
            self.anneal = has_default_rate
        super().build(variables)

    def _has_placeholder_rate(self) -> bool:
        if self.built or not isinstance(self._learning_rate, keras.Variable):
            return False
        rate = wiring.read_eagerly(self._learning_rate)
        return bool(rate == rate.dtype.type(PLACEHOLDER_LEARNING_RATE))

    def _update_log_step_scale(self, log_step_scale: Tensor, cosine: Tensor) -> Tensor:
        if not self.anneal:
            return super()._update_log_step_scale(log_step_scale, cosine)
        return geodesic.anneal_step_scale(log_step_scale, cosine, self._weight_count)

    def _step(self, heading: Heading, path: geodesic.Path, rate: Tensor) -> geodesic.Step:
        return geodesic.sgeo_step(heading, rate, self.lookahead, UPHILL if self.restart else None)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"anneal": self.anneal}
        return config | {"learning_rate": None} if self._has_placeholder_rate() else config


@register
class SGeON(SGeO):
    """`SGeO` with Nesterov's look-ahead: the gradient is taken at `φ = θ + μd`.

    The model's variables hold `φ`. `without_lookahead` gives `θ`.

    Args:
        lookahead: μ, from 0 to 1. The other arguments are `SGeO`'s.

    Example:

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=kg.SGeON(), loss="mse")
    """

    def __init__(
        self,
        learning_rate: LearningRate | None = None,
        lookahead: float = 0.99,
        restart: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, restart, **kwargs)
        self.lookahead = arguments.number("lookahead", lookahead, most=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "lookahead": self.lookahead}
