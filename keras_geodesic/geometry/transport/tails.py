"""Fits `Tails` to the coordinates whose tails are much heavier than a normal's."""

import numpy as np

from keras_geodesic.geometry.transport.map import Tails, make_identity_tails

MIN_KURTOSIS = 4.0
"""Only coordinates with a larger sample kurtosis are fitted. A normal's is 3."""

RATE_GRID = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
"""The rates tried on each side, in units of 1 / (median absolute deviation)."""

MAX_DIVERGENCE_RATIO = 0.6
"""A coordinate is transformed only if its Fisher divergence falls below this fraction."""


def find_heavy_columns(x: np.ndarray) -> np.ndarray:
    """A mask of the columns whose sample kurtosis exceeds `MIN_KURTOSIS`."""
    squares = (x - x.mean(0)) ** 2
    return np.mean(squares**2, 0) > MIN_KURTOSIS * squares.mean(0) ** 2


def fit(x: np.ndarray, g: np.ndarray) -> Tails:
    """Minimises each coordinate's Fisher divergence, by a grid search on one side at a time."""
    tails, columns = make_identity_tails(x.shape[1]), np.flatnonzero(find_heavy_columns(x))
    if not len(columns):
        return tails
    x, g = x[:, columns], g[:, columns]
    centre = np.median(x, 0)
    grid = np.divide.outer(RATE_GRID, np.median(np.abs(x - centre), 0))

    def compute_divergence(rates: np.ndarray) -> np.ndarray:
        """`min Var(y / s + s g_y)` over the scale `s`, for each column."""
        y, g_y = (v.numpy() for v in Tails(centre, rates).pull_back(x, g)[:2])
        divergence = 2 * (y.std(0) * g_y.std(0) + np.mean((y - y.mean(0)) * g_y, 0))
        return np.nan_to_num(divergence, nan=np.inf)

    rates = np.zeros((2, len(columns)))
    untransformed = compute_divergence(rates)
    for side in (0, 1, 0, 1):
        is_side = np.arange(2)[:, None] == side
        divergences = [compute_divergence(np.where(is_side, rate, rates)) for rate in grid]
        rates[side] = np.choose(np.argmin(divergences, 0), grid)
    is_improved = compute_divergence(rates) < MAX_DIVERGENCE_RATIO * untransformed
    tails.centre[columns], tails.rates[:, columns] = centre, np.where(is_improved, rates, 0)
    return tails
