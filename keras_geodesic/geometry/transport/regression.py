"""A shear's Gaussian-process regression: a polynomial mean, and RBF on inducing points."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import gp
from keras_geodesic.geometry.transport.map import FEATURES, GRID, POWERS, kernel, monomials

_SIGNAL_TO_NOISE = np.append(0, np.geomspace(1e-3, 1e11, 15))


class Basis(NamedTuple):
    """The features of n points, for one length scale."""

    inducing: np.ndarray
    length_scale: float
    polynomial: np.ndarray
    radial: np.ndarray  # whitened, so that their weights have a standard normal prior
    factor: np.ndarray


class Curves(NamedTuple):
    weights: np.ndarray  # on a shear's features, with a column for each output
    fitted: np.ndarray
    cost: float  # −2 log marginal likelihood, up to a constant


def basis(z: np.ndarray, length_scale: float) -> Basis:
    """`z` has two standardised columns, of which the second may be zero."""
    sides = (GRID, GRID) if z[:, 1].any() else (GRID**2, 1)
    lines = map(np.linspace, z.min(0), z.max(0), sides)
    inducing = np.stack(np.meshgrid(*lines), -1).reshape(-1, 2)
    process = gp.posterior(kernel(np.float64(length_scale)), tf.constant(inducing), 1e-10)
    radial = process.features(tf.constant(z)).numpy().T
    return Basis(
        inducing, length_scale, np.stack(monomials(*z.T), 1), radial, process.factor.numpy()
    )


def regress(
    basis: Basis, outputs: np.ndarray, degrees: tuple[int, ...], extra: np.ndarray | None = None
) -> Curves:
    """Each output gets the degree and the RBF amplitude with the best marginal likelihood.

    Outputs should be in units of about the posterior's width. `extra` has more columns for the
    mean, whose weights come last.
    """
    count, width = outputs.shape
    extra = np.zeros((count, 0)) if extra is None else extra
    y, radial, rbf = outputs, basis.radial, slice(len(POWERS), FEATURES)
    design = np.hstack([basis.polynomial, radial, extra])
    best = np.full(width, np.inf)
    weights = np.zeros((design.shape[1], width))
    for degree in degrees:
        terms = np.flatnonzero((np.sum(POWERS, 1) <= degree) & basis.polynomial.any(0))
        terms = np.append(terms, np.arange(FEATURES, design.shape[1]))
        polynomial = design[:, terms]
        solver = np.linalg.pinv(polynomial)
        y_rest, radial_rest = (v - polynomial @ (solver @ v) for v in (y, radial))
        left, singular, right = np.linalg.svd(radial_rest, full_matrices=False)
        scores = left.T @ y_rest
        unexplained = np.sum((y_rest - left @ scores) ** 2, 0) + 1e-10 * count
        inflation = 1 + _SIGNAL_TO_NOISE[:, None] * singular**2
        costs = count * np.log(unexplained + 1 / inflation @ scores**2)
        # Each polynomial term, and the RBF part as a whole, pay as a parameter does in BIC.
        parameters = len(terms) + (_SIGNAL_TO_NOISE > 0)
        costs += (np.log(inflation).sum(1) + 2 * np.log(count) * parameters)[:, None]
        shrunk = (_SIGNAL_TO_NOISE[:, None] * singular / inflation)[costs.argmin(0)]
        found = np.zeros_like(weights)
        found[rbf] = right.T @ (shrunk.T * scores)
        found[terms] = solver @ (y - radial @ found[rbf])
        weights = np.where(costs.min(0) < best, found, weights)
        best = np.minimum(best, costs.min(0))
    fitted = design @ weights
    weights[rbf] = np.linalg.solve(basis.factor.T, weights[rbf])
    return Curves(weights, fitted, best.sum())


def standardise(x: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A shear's `A` and `b`, along one or two `directions`."""
    z = x @ directions
    padding = (0, 2 - z.shape[1])
    return np.pad(directions / z.std(0), [(0, 0), padding]), np.pad(-z.mean(0) / z.std(0), padding)
