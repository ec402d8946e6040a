"""GeO and GeO-N, for strongly convex problems with exact gradients."""

from typing import Any

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, geodesic
from keras_geodesic.geometry.vectors import Heading
from keras_geodesic.optimizers.base import LearningRate, register
from keras_geodesic.optimizers.geodesic import GeodesicOptimizer


@register
class GeO(GeodesicOptimizer):
    """Geodesic optimization: algorithm 1 of the SGeO paper.

    With `g` the gradient, `d` the previous update, and a bar for a unit vector over
    the whole model:

        γ = 1 − ḡ·d̄
        d = αγ d − ε g
        θ = θ + d

    Args:
        learning_rate: ε, in SGD's units: a number, a schedule or a callable. Use `1 / L`
            for a gradient with Lipschitz constant `L`.
        alpha: α, from 0 to 1.
        restart: When `d` points uphill, drop it and step back to the minimum along it.
            `False` is the paper's recurrence, which can diverge.
        **kwargs: The options of `keras.optimizers.Optimizer`, and `jit_compile=False` to
            leave the update uncompiled.

    Example:

    >>> x = keras.Variable([1.0, 1.0])
    >>> optimizer = kg.GeO(1 / 100)
    >>> for _ in range(200):
    ...     optimizer.apply([x * [1.0, 100.0]], [x])
    >>> bool(abs(x.numpy()).max() < 1e-4)
    True
    """

    def __init__(
        self, learning_rate: LearningRate, alpha: float = 0.8, restart: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, 0.0, restart, **kwargs)
        self.alpha = arguments.number("alpha", alpha, most=1)

    def _step(self, heading: Heading, path: geodesic.Path, rate: Tensor) -> geodesic.Step:
        return geodesic.geo_step(heading, path, rate, self.alpha, self.lookahead, self.restart)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha}


@register
class GeON(GeO):
    """`GeO` with Nesterov's look-ahead: the gradient is taken at `φ = θ + μd`.

    The model's variables hold `φ`. `without_lookahead` gives `θ`.

    Args:
        lookahead: μ, from 0 to 1. The other arguments are `GeO`'s.

    Example:

    >>> x = keras.Variable([1.0, 1.0])
    >>> optimizer = kg.GeON(1 / 100)
    >>> for _ in range(100):
    ...     optimizer.apply([x * [1.0, 100.0]], [x])
    >>> bool(abs(x.numpy()).max() < 1e-4)
    True
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        alpha: float = 1.0,
        lookahead: float = 0.99,
        restart: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, alpha, restart, **kwargs)
        self.lookahead = arguments.number("lookahead", lookahead, most=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "lookahead": self.lookahead}
