"""The GP-LVM's fit. It sees T points in D dimensions only through their T x T Gram matrix."""

import math
from typing import NamedTuple

import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp

NOISE_FLOOR = 1e-10
"""The least noise variance, as a share of the points' variance. It keeps `K̃` invertible."""


class Settings(NamedTuple):
    latent_dim: int
    kernel: gp.Kernel | None  # `None` is linear plus RBF, each with its own amplitude
    per_dimension_scales: bool
    steps: int


class Fit(NamedTuple):
    """The parameters, for points that are centred and scaled to a mean variance of 1."""

    latents: Tensor
    log_scales: Tensor  # the length scales: one, or one for each latent dimension
    log_amplitudes: Tensor  # of each part of the kernel
    log_noise: Tensor  # of the noise variance above its floor

    @property
    def noise(self) -> Tensor:
        return NOISE_FLOOR + tf.exp(self.log_noise)

    def kernel(self, given: gp.Kernel | None) -> gp.Kernel:
        kernels, amplitudes = gp.tfp().math.psd_kernels, tf.exp(self.log_amplitudes)
        if given is None:
            linear = kernels.Linear(slope_amplitude=amplitudes[0])
            unscaled = linear + kernels.ExponentiatedQuadratic(amplitudes[1])
        else:
            unscaled = kernels.Constant(amplitudes[0] ** 2) * given
        return kernels.FeatureScaled(unscaled, tf.exp(self.log_scales))

    def posterior(self, given: gp.Kernel | None) -> gp.Posterior:
        return gp.posterior(self.kernel(given), self.latents, self.noise)


def variance(gram: Tensor, size: Tensor) -> Tensor:
    """The mean variance of the coordinates, from the Gram matrix of the centred points."""
    return tf.linalg.trace(gram) / (gram.shape[0] * size)


def spectrum(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Each principal component's share of the variance, largest first, and its unit scores."""
    values, vectors = tf.linalg.eigh(tf.math.divide_no_nan(gram, tf.linalg.trace(gram)))
    return tf.nn.relu(values[::-1]), vectors[:, ::-1] * math.sqrt(gram.shape[0])


def fit(shares: Tensor, scores: Tensor, size: Tensor, settings: Settings) -> tuple[Fit, Tensor]:
    """The most probable parameters met in `settings.steps` of Adam, and their log posterior.

    Args:
        shares, scores: The points' `spectrum`.
        size: D. The log posterior is divided by it, and has a N(0, 1) prior on the latents.
    """
    count, q = scores.shape[0], settings.latent_dim
    # T columns with the same mean outer product as the D real ones.
    columns = scores * tf.sqrt(count * shares)
    start, spreads = _from_pca(shares, scores, settings), tf.sqrt(shares[:q] + NOISE_FLOOR)
    widths = tf.math.reduce_std(start.latents, axis=0)

    def log_posterior(p: Fit) -> Tensor:
        likelihood = gp.log_likelihood(p.kernel(settings.kernel), p.latents, p.noise, columns)
        return likelihood - tf.reduce_sum(p.latents**2) / (2 * size)

    def step(t: Tensor, now: Fit, first: Fit, second: Fit, best: Fit, most: Tensor) -> tuple:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(now)
            value = log_posterior(now)
        slopes, better = tape.gradient(value, now), value > most  # NaN is never better
        best = _each(lambda a, b: tf.where(better, a, b), now, best)
        first = _each(lambda m, g: 0.8 * m + 0.2 * g, first, slopes)
        second = _each(lambda v, g: 0.9 * v + 0.1 * g * g, second, slopes)
        # A latent is known to about the noise's size, so a longer step would undo the fit.
        latent_rates = widths * tf.minimum(0.3 * tf.sqrt(now.noise) / spreads, 0.1)
        rates = Fit(latent_rates, 0.1, 0.1, 0.3)
        pace = (1 - t / (settings.steps + 1)) * tf.sqrt(1 - 0.9 ** (t + 1)) / (1 - 0.8 ** (t + 1))
        moves = _each(lambda r, m, v: pace * r * m * tf.math.rsqrt(v + 1e-30), rates, first, second)
        return t + 1, _each(tf.add, now, moves), first, second, best, tf.where(better, value, most)

    zero, zeros = tf.zeros([], tf.float64), _each(tf.zeros_like, start)
    state = (zero, start, zeros, zeros, start, zero - math.inf)
    return tf.while_loop(lambda t, *_: t <= settings.steps, step, state)[-2:]


_each = tf.nest.map_structure


def _from_pca(shares: Tensor, scores: Tensor, settings: Settings) -> Fit:
    """With the default kernel, about the best that its linear part can do alone."""
    count, q = scores.shape[0], settings.latent_dim
    spreads = tf.sqrt(shares[:q] + NOISE_FLOOR)
    noise = tf.reduce_sum(shares[q:]) * count / (count - q) + NOISE_FLOOR
    if settings.kernel is None:
        log_amplitudes = tf.stack([0, tf.math.log(noise) / 2])
    else:  # it may be far from linear, so its first fit is looser
        log_amplitudes, noise = tf.zeros([1], tf.float64), tf.maximum(noise, 1e-2)
    if settings.per_dimension_scales:
        latents, scales = scores[:, :q], 1 / spreads
    else:
        latents, scales = scores[:, :q] * spreads / spreads[0], 1 / spreads[:1]
    return Fit(latents, tf.math.log(scales), log_amplitudes, tf.math.log(noise))
