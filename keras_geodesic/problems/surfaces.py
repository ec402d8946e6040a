"""The two-dimensional surfaces of appendix D of the SGeO paper, in float64 NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Surface(NamedTuple):
    """A function of `x[0]` and `x[1]`, which may be arrays."""

    height: Callable[[np.ndarray], np.ndarray]
    start: np.ndarray
    minimum: np.ndarray

    def gap(self, x: np.ndarray) -> float:
        return float(self.height(x) - self.height(self.minimum))

    def gradient(self, x: np.ndarray) -> np.ndarray:
        """By the complex step, which is exact to rounding."""
        return self.height(x[:, None] + 1e-30j * np.eye(2)).imag / 1e-30


def _levy(x: np.ndarray) -> np.ndarray:
    v, w = 1 + (x - 1) / 4
    return (
        np.sin(np.pi * v) ** 2
        + (v - 1) ** 2 * (1 + 10 * np.sin(np.pi * v + 1) ** 2)
        + (w - 1) ** 2 * (1 + np.sin(2 * np.pi * w) ** 2)
    )


def _goldstein_price(x: np.ndarray) -> np.ndarray:
    a, b = 4 * x - 2
    first = 19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    product = (1 + (a + b + 1) ** 2 * first) * (30 + (2 * a - 3 * b) ** 2 * second)
    return (np.log(product) - 8.693) / 2.427


LEVY = Surface(_levy, np.array([9.0, 10.0]), np.array([1.0, 1.0]))
GOLDSTEIN_PRICE = Surface(_goldstein_price, np.array([1.5, 1.5]), np.array([0.5, 0.25]))
