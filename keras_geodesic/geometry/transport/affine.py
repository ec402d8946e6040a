"""The affine map with the least Fisher divergence, `mean ‖u + g_u‖²`, from a standard normal."""

import numpy as np

from keras_geodesic.geometry.transport.map import MAX_DENSE, Affine, diagonal, rank


def fit(x: np.ndarray, g: np.ndarray) -> Affine:
    """For a normal posterior this is exact from enough points, wherever they lie."""
    size, mean, mean_gradient = x.shape[1], x.mean(0), g.mean(0)
    count = 1 + np.diff(x, axis=0).any(1).sum()  # a rejected move repeats a point
    x, g = x - mean, g - mean_gradient
    scales = _balance(x, g)
    if size <= MAX_DENSE and count > 1.5 * size:
        axes = np.eye(size)
    else:
        # What a diagonal leaves unexplained lies in a few directions, which also distort it.
        for refine in (True, True, False):
            axes = principal_axes(x / scales + g * scales, min(rank(size), count // 8))
            if refine:
                x_rest, g_rest = (v - v @ axes @ axes.T for v in (x / scales, g * scales))
                scales = scales * _balance(x_rest, g_rest)
    turn, gains = _geometric_mean(x / scales @ axes, g * scales @ axes)
    affine = diagonal(np.zeros(size), scales)._replace(axes=axes @ turn, gains=gains)
    return affine._replace(centre=mean + affine.forward(affine.pull_back(mean, mean_gradient)[1]))


def divergence(u: np.ndarray, g: np.ndarray) -> float:
    """`Σⱼ Var(uⱼ + gⱼ)`, which is zero for a standard normal."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.var(u + g, axis=0).sum(), nan=np.inf))


def principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """The leading right singular vectors, by subspace iteration from the first rows."""
    axes = rows[: count + 8].T
    for _ in range(3):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes @ np.linalg.svd(rows @ axes, full_matrices=False)[2][:count].T


def _balance(x: np.ndarray, g: np.ndarray) -> np.ndarray:
    """`√(sd x / sd g)`, from centred columns."""
    with np.errstate(all="ignore"):
        scales = np.sqrt(np.linalg.norm(x, axis=0) / np.linalg.norm(g, axis=0))
    return np.where(np.isfinite(scales) & (scales > 0), scales, 1.0)


def _geometric_mean(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvectors and root eigenvalues of the `M` that solves `M Cov(g) M = Cov(x)`."""

    def root(v: np.ndarray) -> np.ndarray:
        """`R` with `RᵀR = vᵀv` and a small ridge, found without squaring `v`."""
        ridge = 1e-6 * np.linalg.norm(x) / np.sqrt(x.shape[1] or 1) + 1e-100
        return np.linalg.qr(np.vstack([v, ridge * np.eye(v.shape[1])]), "reduced")[1]

    r_x, r_g = root(x), root(g)
    left, values, _ = np.linalg.svd(r_x @ r_g.T)
    turn, gains, _ = np.linalg.svd(r_x.T @ left / np.sqrt(values))
    return turn, gains
