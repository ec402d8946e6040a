"""Fits `RadialTails` to coordinates that share one heavy-tailed scale, as a multivariate t's do."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry.transport import affine, tails
from keras_geodesic.geometry.transport.map import Affine, RadialTails

REFIT_COUNT = 3
"""Outliers distort the first affine fit, so it is repeated on points divided by their stretch."""


def generate_candidates(x: np.ndarray, g: np.ndarray) -> Iterator[tuple[Affine, RadialTails]]:
    """A fit on the heavy-tailed coordinates, if there are several, and one on all of them."""
    is_heavy = tails.find_heavy_columns(x)
    if is_heavy.sum() > 1:
        yield _fit_masked_map(x, g, 1.0 * is_heavy)
        if not is_heavy.all():
            yield _fit_masked_map(x, g, np.ones(x.shape[1]))


def pull_back(
    whitening: Affine, radial: RadialTails, x: np.ndarray, g: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    u, g_u, _ = radial.pull_back(*map(tf.constant, whitening.pull_back(x, g)))
    return u.numpy(), g_u.numpy()


def _fit_masked_map(x: np.ndarray, g: np.ndarray, mask: np.ndarray) -> tuple[Affine, RadialTails]:
    whitening = affine.fit(x, g)
    for _ in range(REFIT_COUNT):
        whitening, radial = _fit_rate(whitening, mask, x, g)
        z, _ = whitening.pull_back(x, g)
        factors = radial.compute_stretch(tf.constant(z)).numpy()
        whitening = affine.fit(whitening.centre + (x - whitening.centre) / factors, g * factors)
    return _fit_rate(whitening, mask, x, g)


def _fit_rate(
    whitening: Affine, mask: np.ndarray, x: np.ndarray, g: np.ndarray
) -> tuple[Affine, RadialTails]:
    """The rate, and the scale `s` of the masked coordinates, that minimise `‖u / s + s g_u‖²`."""
    median_radius = np.median(np.linalg.norm(mask * whitening.pull_back(x, g)[0], axis=1))
    fits = []
    for rate in np.divide(tails.RATE_GRID[1:], median_radius):
        u, g_u = (mask * v for v in pull_back(whitening, RadialTails(mask, rate), x, g))
        scale = np.sqrt(np.linalg.norm(u) / np.linalg.norm(g_u))
        fits.append((affine.divergence(u / scale, g_u * scale), rate, scale))
    _, rate, scale = min(fits)
    scales = whitening.scales * np.where(mask > 0, scale, 1)
    return whitening._replace(scales=scales), RadialTails(mask, rate * scale)
