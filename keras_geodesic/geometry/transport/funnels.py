"""Shears that open a funnel: one coordinate, the hub, sets the spread of a group of others.

A hierarchical model names its scales, so these keep to the model's own coordinates.
"""

from collections.abc import Iterator

import numpy as np

from keras_geodesic.geometry.transport import regression
from keras_geodesic.geometry.transport.map import FEATURES, Shear

_TINY = 1e-150


def candidates(x: np.ndarray, g: np.ndarray) -> Iterator[Shear]:
    """A shear on the hub alone, and then one that also follows the group's centre."""
    sizes = np.log(np.abs(g) + 1e-8 * g.std(0) + _TINY)
    columns, gradient_sizes = _standardised(x), _standardised(sizes)
    hub = _best_predictor(columns, gradient_sizes)
    correlations = columns[:, hub] @ gradient_sizes
    correlations[hub] = 0
    sign = np.sign(np.sum(correlations**3))
    slopes, clear = sign * correlations * sizes.std(0), sign * correlations > 3 / np.sqrt(len(x))
    if not clear.any():
        return
    group = clear & (slopes > np.average(slopes[clear], weights=correlations[clear] ** 2) / 2)
    yield _fit(x, g, [hub], group)

    # In the neck, the group gathers round its centre.
    weights = np.exp(sizes[:, group].mean(1, keepdims=True))
    columns = _standardised(x, weights / weights.sum()) * (np.arange(len(group)) != hub)
    centre = _best_predictor(columns, columns * group)
    group = group & (np.arange(len(group)) != centre)
    if centre != hub and group.any():
        yield _fit(x, g, [hub, centre], group)


def _standardised(x: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Columns whose dot products are the weighted correlations."""
    weights = np.full((len(x), 1), 1 / len(x)) if weights is None else weights
    centred = (x - np.sum(weights * x, 0)) * np.sqrt(weights)
    return centred / (np.linalg.norm(centred, axis=0) + _TINY)


def _best_predictor(columns: np.ndarray, targets: np.ndarray) -> int:
    """The column with the greatest sum of squared correlations with the other columns' targets."""
    scores = np.sum(targets @ targets.T @ columns * columns, 0)
    return int(np.argmax(scores - np.sum(columns * targets, 0) ** 2))


def _fit(x: np.ndarray, g: np.ndarray, hubs: list[int], group: np.ndarray) -> Shear:
    """If `xⱼ ~ N(mⱼ, σⱼ² e²ˢ)`, then `mⱼ = xⱼ + σⱼ² e²ˢ gⱼ` and `σⱼ² e²ˢ = |xⱼ − mⱼ| / |gⱼ|`."""
    size = x.shape[1]
    directions, offset = regression.standardise(x, 1.0 * (np.arange(size)[:, None] == hubs))
    basis = regression.basis(x @ directions + offset, 1.5)
    x, g = x[:, group], g[:, group]

    def log_rms(v: np.ndarray, axis: int) -> np.ndarray:
        return np.log(np.mean(v**2, axis, keepdims=True) + _TINY) / 2

    typical = np.exp(np.log(np.abs(g) + _TINY).mean(0))
    scale = regression.regress(basis, -log_rms(g / typical, 1), (1,))
    sigmas = np.exp(-log_rms(g * np.exp(scale.fitted), 0))
    for _ in range(6):
        spread = np.exp(scale.fitted)
        means = x / (sigmas * spread) + sigmas * spread * g
        shift = regression.regress(basis, means, (0, 1), basis.polynomial[:, [0, 2]] / spread)
        rest, weights = x - shift.fitted * sigmas * spread, shift.weights * sigmas
        log_scale = scale.weights
        ratios = (log_rms(rest / sigmas, 1) - log_rms(g * sigmas, 1)) / 2
        scale = regression.regress(basis, ratios, (1,))
        spread = np.exp(scale.fitted)
        sigmas = np.exp((log_rms(rest / spread, 0) - log_rms(g * spread, 0)) / 2)
    shifts, centres = np.zeros((FEATURES, size)), np.zeros((3, size))
    shifts[:, group], centres[::2, group] = weights[:FEATURES], weights[FEATURES:]
    return Shear(directions, offset, *basis[:2], shifts, log_scale, 1.0 * group, centres)
