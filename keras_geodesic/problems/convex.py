"""The strongly convex problems of section 5.1 of the SGeO paper, in float64 NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize


class ConvexProblem(NamedTuple):
    """A function to minimise until `gap`, which is `f − f*`, falls below `tolerance`."""

    gap: Callable[[np.ndarray], float]
    gradient: Callable[[np.ndarray], np.ndarray]
    start: np.ndarray
    lipschitz: float
    convexity: float
    tolerance: float


def anisotropic_bowl(size: int = 500, radius: float = 4.0) -> ConvexProblem:
    """Equation 14. The Lipschitz constant holds within `radius` of the minimum."""
    i = np.arange(1, size + 1)
    return ConvexProblem(
        gap=lambda x: i @ x**4 + x @ x / 2,
        gradient=lambda x: 4 * i * x**3 + x,
        start=np.full(size, radius / np.sqrt(size)),
        lipschitz=12 * size * radius**2 + 1,
        convexity=1.0,
        tolerance=1e-12,
    )


def ridge_regression(rows: int = 1200, size: int = 2000, seed: int = 0) -> ConvexProblem:
    """Equation 15, with λ = 1 and singular values spread evenly over [1, 100]."""
    rng = np.random.default_rng(seed)
    u, v = (np.linalg.qr(rng.normal(size=(n, rows)))[0] for n in (rows, size))
    singular = np.linspace(100, 1, rows)
    a, b = (u * singular) @ v.T, rng.normal(size=rows)
    best = v @ (singular / (singular**2 + 1) * (u.T @ b))
    return ConvexProblem(
        # Written about the minimum, since subtracting f* would round away the tolerance.
        gap=lambda x: (np.sum((a @ (x - best)) ** 2) + np.sum((x - best) ** 2)) / 2,
        gradient=lambda x: (a @ x - b) @ a + x,
        start=np.zeros(size),
        lipschitz=100**2 + 1,
        convexity=1.0,
        tolerance=1e-13,
    )


def smooth_bpdn(rows: int = 800, size: int = 2000, seed: int = 0) -> ConvexProblem:
    """Equation 16: basis pursuit denoising with a Huber penalty. L-BFGS supplies `f*`."""
    sparsity, width, ridge = 0.05, 1e-4, 0.05  # λ, τ and ρ
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(rows, size)) / np.sqrt(size)
    b = a[:, : size // 50] @ rng.normal(size=size // 50)
    b += 0.01 * np.linalg.norm(b) / np.sqrt(rows) * rng.normal(size=rows)

    def loss(x: np.ndarray) -> float:
        huber = np.where(abs(x) < width, x**2 / (2 * width), abs(x) - width / 2)
        return np.sum((a @ x - b) ** 2) / 2 + sparsity * huber.sum() + ridge * x @ x / 2

    def gradient(x: np.ndarray) -> np.ndarray:
        return (a @ x - b) @ a + sparsity * np.clip(x / width, -1, 1) + ridge * x

    start = np.zeros(size)
    options = {"ftol": 0, "gtol": 0}
    least = optimize.minimize(loss, start, method="L-BFGS-B", jac=gradient, options=options).fun
    lipschitz = float(np.linalg.norm(a, 2)) ** 2 + sparsity / width + ridge
    return ConvexProblem(lambda x: loss(x) - least, gradient, start, lipschitz, ridge, 1e-12)
