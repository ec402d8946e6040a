"""The Gaussian-process latent variable model of the AdaGeo paper."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, gp, gp_kernels, gplvm

MAX_POINTS = 4096
"""A fit's memory grows with the square of the number of points, and its time with the cube."""


class _Fitted(NamedTuple):
    parameters: gplvm.Fit
    factor: Tensor
    centre: np.ndarray
    centred: np.ndarray
    variance: float
    log_posterior: float


class GPLVM:
    """Embeds T points `Θ` in D dimensions as latents `Ω` in Q, with `θ = f(ω) + noise`.

    `f` has a Gaussian-process prior. `fit` finds the most probable latents, length
    scales, amplitudes and noise. With `K̃ = K + noise I`, and `Θ` centred:

        f(ω) = kᵀ K̃⁻¹ Θ
        μ_J = ∂kᵀ K̃⁻¹ Θ
        Σ_J = ∂²k − ∂kᵀ K̃⁻¹ ∂k

    Results are float64 NumPy arrays, in the points' own units.

    Args:
        latent_dim: Q.
        kernel: Any twice-differentiable kernel from `tfp.math.psd_kernels`. Its own
            parameters are held, and an amplitude and length scales are learned around it.
            `None` is linear plus RBF.
        per_dimension_scales: Learn a length scale for each latent dimension, or just one.
        steps: Steps of Adam to take from the principal components.

    Example:

    >>> import numpy as np
    >>> angles = np.linspace(0, 2, 30)
    >>> arc = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> model = kg.GPLVM(latent_dim=1).fit(arc)
    >>> np.allclose(model.mean(model.latents[10]), arc[10], atol=0.01)
    True
    """

    def __init__(
        self,
        latent_dim: int,
        kernel: gp.Kernel | None = None,
        *,
        per_dimension_scales: bool = True,
        steps: int = 100,
    ) -> None:
        self.latent_dim = arguments.integer("latent_dim", latent_dim, least=1)
        self._settings = gplvm.Settings(
            self.latent_dim,
            gp_kernels.checked(kernel, self.latent_dim),
            arguments.flag("per_dimension_scales", per_dimension_scales),
            arguments.integer("steps", steps, least=0),
        )
        self._result: _Fitted | None = None

    def fit(self, points: ArrayLike) -> Self:
        """Fit to `points`, of shape (T, D), with T above `latent_dim` and at most 4,096."""
        shape = np.shape(points)
        if len(shape) != 2 or not shape[1] or not self.latent_dim < shape[0] <= MAX_POINTS:
            raise ValueError(
                f"`points` must be a matrix with more rows than latent_dim={self.latent_dim}, and "
                f"at most {MAX_POINTS}: one for each point. Received: points of shape {shape}"
            )
        centred = np.array(_finite("points", points))
        centre = centred.mean(axis=0)
        centred -= centre
        gram, size = tf.constant(centred @ centred.T), np.float64(shape[1])
        if not np.isfinite(gram).all():
            raise ValueError("`points` are too large to square in float64. Rescale them.")
        parameters, factor, value = _fitter(self._settings)(*gplvm.spectrum(gram), size)
        variance = float(gplvm.variance(gram, size))
        self._result = _Fitted(parameters, factor, centre, centred, variance, float(value))
        return self

    @property
    def _fitted(self) -> _Fitted:
        if self._result is None:
            raise ValueError("This GPLVM has no fit yet. Call `fit(points)` first.")
        return self._result

    @property
    def latents(self) -> np.ndarray:
        """`Ω`, of shape (T, Q)."""
        return self._fitted.parameters.latents.numpy()

    @property
    def length_scales(self) -> np.ndarray:
        """Of shape (Q,), or (1,). A long one marks a dimension that matters little."""
        return np.exp(self._fitted.parameters.log_scales)

    @property
    def amplitudes(self) -> np.ndarray:
        """What multiplies the kernel's draws: the linear part's and the RBF's, by default."""
        return np.exp(self._fitted.parameters.log_amplitudes) * np.sqrt(self._fitted.variance)

    @property
    def noise_variance(self) -> float:
        """`β⁻¹`."""
        return float(self._fitted.parameters.noise) * self._fitted.variance

    @property
    def log_likelihood(self) -> float:
        """The log density of the centred points, given the fit."""
        count, size = self._fitted.centred.shape
        scaled = size * self._fitted.log_posterior + np.sum(self.latents**2) / 2
        return float(scaled - count * size / 2 * np.log(self._fitted.variance or 1.0))

    def mean(self, latent: ArrayLike) -> np.ndarray:
        """`f(ω)`, of shape (D,), at one latent point."""
        return self._fitted.centre + self._at("mean", latent) @ self._fitted.centred

    def variance(self, latent: ArrayLike) -> float:
        """The variance of each coordinate of `f(ω)`. Add `noise_variance` for a new point's."""
        return self._at("variance", latent) * self._fitted.variance

    def jacobian_mean(self, latent: ArrayLike) -> np.ndarray:
        """`μ_J`, of shape (Q, D). It takes a gradient in `θ` to one in `ω`."""
        return self._at("jacobian_mean", latent) @ self._fitted.centred

    def jacobian_covariance(self, latent: ArrayLike) -> np.ndarray:
        """`Σ_J`, of shape (Q, Q), which each of the Jacobian's D columns has."""
        return self._at("jacobian_covariance", latent) * self._fitted.variance

    def expected_metric(self, latent: ArrayLike) -> np.ndarray:
        """`μ_J μ_Jᵀ + D Σ_J`, of shape (Q, Q)."""
        mean = self.jacobian_mean(latent)
        return mean @ mean.T + mean.shape[1] * self.jacobian_covariance(latent)

    def _at(self, quantity: str, latent: ArrayLike) -> Any:
        x = _finite("latent", latent)
        if x.shape != (self.latent_dim,):
            raise ValueError(
                f"`latent` must be one point, of shape ({self.latent_dim},). "
                f"Received: latent of shape {x.shape}"
            )
        predict = _predictor(self._settings.kernel, quantity)
        return predict(self._fitted.parameters, self._fitted.factor, x).numpy()


def _finite(name: str, value: ArrayLike) -> np.ndarray:
    array = np.asarray(value).astype("float64", casting="same_kind", copy=False)
    if not np.isfinite(array).all():
        at = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(f"`{name}` must be finite. Received: {array[at]} at index {at}")
    return array


# Models with the same settings share their compiled functions.


@functools.lru_cache(16)
def _fitter(settings: gplvm.Settings) -> Callable[..., Any]:
    def fit(shares: Tensor, scores: Tensor, size: Tensor) -> tuple[gplvm.Fit, Tensor, Tensor]:
        parameters, value = gplvm.fit(shares, scores, size, settings)
        return parameters, parameters.posterior(settings.kernel).factor, value

    return tf.function(fit, jit_compile=True, autograph=False)


@functools.lru_cache(64)
def _predictor(kernel: gp.Kernel | None, quantity: str) -> Callable[..., Any]:
    def predict(parameters: gplvm.Fit, factor: Tensor, x: Tensor) -> Tensor:
        posterior = gp.Posterior(parameters.kernel(kernel), parameters.latents, factor)
        return getattr(posterior, quantity)(x)

    return tf.function(predict, jit_compile=True, autograph=False)
