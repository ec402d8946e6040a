"""Posteriors with known answers, for testing samplers."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Density:
    """`log_prob(x, xp)` takes one vector, and `tensorflow`, `numpy` or `jax.numpy` to use."""

    log_prob: Callable[[Any, Any], Any]
    variances: np.ndarray  # NaN where tails are too heavy for a sample to check


def _squares(x: Any, xp: Any) -> Any:
    return xp.tensordot(x, x, 1)


def ridge(
    curve: Callable, spread: float, curve_variance: float, size: int, rest: float = 1
) -> Density:
    """`x₀ ~ N(0, spread²)`, `x₁ ~ N(curve(x₀), 1)`, and the others have variance `rest`."""

    def log_prob(x: Any, xp: Any) -> Any:
        others = _squares(x[2:], xp) / rest
        return -((x[0] / spread) ** 2 + (x[1] - curve(x[0], xp)) ** 2 + others) / 2

    return Density(log_prob, np.array([spread**2, 1 + curve_variance] + [rest] * (size - 2)))


def banana(size: int = 50, b: float = 0.1) -> Density:
    """The AdaGeo poster's density."""
    return ridge(lambda x, _: b * (x**2 - 100), 10, 2e4 * b**2, size, rest=0.5)


def rotated_banana(size: int = 50) -> Density:
    plain, turn = banana(size), np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]
    return Density(
        lambda x, xp: plain.log_prob(xp.tensordot(x, turn, 1), xp), turn**2 @ plain.variances
    )


def sine_ridge(size: int = 10) -> Density:
    return ridge(lambda x, xp: 8 * xp.sin(x), 2, 32 * (1 - math.exp(-8)), size)


def cubic_ridge(size: int = 10) -> Density:
    return ridge(lambda x, _: 2 * x**3, 1, 60, size)


def exponential_ridge(size: int = 10) -> Density:
    variance = 100 * math.exp(0.25) * (math.exp(0.25) - 1)
    return ridge(lambda x, xp: 10 * xp.exp(x), 0.5, variance, size)


def funnel(size: int = 10) -> Density:
    """Neal's: `x₀ ~ N(0, 9)`, and the others have variance `exp(x₀)`."""

    def log_prob(x: Any, xp: Any) -> Any:
        return -(x[0] ** 2 / 9 + (size - 1) * x[0] + xp.exp(-x[0]) * _squares(x[1:], xp)) / 2

    return Density(log_prob, np.array([9] + [np.nan] * (size - 1)))


def logistic_data(rows: int, correlation: float = 0.8, size: int = 20) -> tuple[np.ndarray, ...]:
    """Features, labels and the true weights. Neighbouring features have this `correlation`."""
    rng, places = np.random.default_rng(0), np.arange(size)
    factor = np.linalg.cholesky(correlation ** np.abs(places[:, None] - places))
    weights, features = rng.normal(size=size) / 2, rng.normal(size=(rows, size)) @ factor.T
    labels = features @ weights > rng.logistic(size=rows)
    return features.astype("float32"), labels.astype("float32"), weights
