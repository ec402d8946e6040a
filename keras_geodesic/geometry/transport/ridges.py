"""Shears that straighten a curved ridge, in any orientation."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize

from keras_geodesic.geometry.transport import affine, regression
from keras_geodesic.geometry.transport.map import FEATURES, Shear

MAX_COORDINATES = 128
"""A ridge is sought among this many coordinates, the least normal ones."""

# For Q = 1 and 2.
_SEARCH_DEGREES, _DENOISING_DEGREES = {1: 5, 2: 3}, {1: 9, 2: 5}
_LENGTH_SCALES = {1: (0.3, 0.8, 2.0), 2: (1.2, 2.5)}


def candidates(x: np.ndarray, g: np.ndarray) -> Iterator[Shear]:
    """The best shear with Q = 1, and then with Q = 2."""
    count, size = x.shape
    chosen = np.argsort(-x.std(0) * g.std(0))[: min(count // 5, MAX_COORDINATES)]
    whitening, eye = affine.fit(x[:, chosen], g[:, chosen]), np.eye(len(chosen))
    u, g_u = whitening.pull_back(x[:, chosen], g[:, chosen])
    linear = whitening._replace(centre=0)
    to_u, to_x = np.zeros((size, len(chosen))), np.zeros((len(chosen), size))
    to_u[chosen], to_x[:, chosen] = linear.pull_back(eye, eye)[0], linear.forward(eye)

    # The curved subspace is where the gradient is not linear in the point.
    u = u - u.mean(0)
    lines = np.linalg.qr(np.column_stack([np.ones(count), u]))[0]
    bends = g_u - lines @ (lines.T @ g_u)
    values, vectors = np.linalg.eigh(bends.T @ bends / count)
    curved = vectors[:, values > max(1e-3 * values[-1], 1e-8)][:, -6:]
    factor = np.linalg.cholesky(curved.T @ (u.T @ u / count) @ curved)
    to_curved = np.linalg.solve(factor, curved.T).T
    for q in range(1, min(3, curved.shape[1])):
        cost = _cost(u @ to_curved, bends @ curved @ factor, lines, q)
        frame = np.linalg.qr(to_curved @ _search(cost, curved.shape[1], q), "complete")[0]
        directions, offset = regression.standardise(x, to_u @ frame[:, :q])
        z, across = x @ directions + offset, frame[:, q:]
        outputs, turn = _denoised(z[:, :q], u @ across, g_u @ across)
        bases = [regression.basis(z, scale) for scale in _LENGTH_SCALES[q]]
        fits = [regression.regress(basis, outputs, (1, 2, 3)) for basis in bases]
        best = np.argmin([fit.cost for fit in fits])
        shift = fits[best].weights @ (across @ turn).T @ to_x
        unscaled = np.zeros((FEATURES, 1)), np.zeros(size), np.zeros((3, size))
        yield Shear(directions, offset, *bases[best][:2], shift, *unscaled)


def _powers(z: np.ndarray, least: int, most: int) -> np.ndarray:
    """The monomials of `z`, whose second-last axis holds the variables, along that axis."""
    terms: dict[tuple, np.ndarray] = {(): np.ones_like(z[..., 0, :])}
    for degree in range(1, most + 1):
        for term in itertools.combinations_with_replacement(range(z.shape[-2]), degree):
            terms[term] = terms[term[:-1]] * z[..., term[-1], :]
    return np.stack([value for term, value in terms.items() if len(term) >= least], -2)


def _cost(y: np.ndarray, bends: np.ndarray, lines: np.ndarray, q: int) -> Callable:
    """How badly each of a batch of directions `A` explains the points and the gradients.

    With `V` across `A`, and `φ` the monomials of `z = yA`, the two parts are
    `logdet R(yV | z, φ)` and `logdet R(gV | x, φ) − logdet R(gV | x)`, where `R` is a regression's
    residual covariance. `y` is white, and `lines` is an orthonormal basis for `(1, x)`.
    """
    (count, size), norm = y.shape, np.sqrt(len(y))
    columns = np.column_stack([y / norm, bends / norm, lines])
    spread = bends.T @ bends / count

    def unexplained(total: np.ndarray, gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
        ridged = gram + 1e-10 * count * np.eye(gram.shape[-1])
        rest = (1 + 1e-7) * total - cross.mT @ np.linalg.solve(ridged, cross)
        return np.linalg.slogdet(rest)[1] - np.linalg.slogdet(total)[1]

    def cost(batch: np.ndarray) -> np.ndarray:
        frames = np.linalg.qr(batch, "complete")[0]
        a, v = frames[..., :q], frames[..., q:]
        phi = _powers(a.mT @ y.T, 2, _SEARCH_DEGREES[q])
        phi -= phi.mean(-1, keepdims=True)
        gram = phi @ phi.mT
        on_y, on_bends, on_lines = np.split(phi @ columns, [size, 2 * size], -1)
        points = unexplained(v.mT @ v, gram - on_y @ a @ (on_y @ a).mT, on_y @ v)
        slopes = unexplained(v.mT @ spread @ v, gram - on_lines @ on_lines.mT, on_bends @ v)
        return np.stack([points, points + slopes])

    return cost


def _search(cost: Callable, size: int, q: int) -> np.ndarray:
    """Refines the best of some random starts, on the points' part and then on both."""

    def refine(start: np.ndarray, part: int) -> optimize.OptimizeResult:
        nudges = np.vstack([np.zeros(size * q), 1e-7 * np.eye(size * q)])

        def value_and_slope(flat: np.ndarray) -> tuple[float, np.ndarray]:
            values = cost((flat + nudges).reshape(-1, size, q))[part]
            return values[0], (values[1:] - values[0]) / 1e-7

        options = {"maxfun": 20 + 20 * part, "ftol": 1e-3}
        return optimize.minimize(value_and_slope, start, (), "L-BFGS-B", True, options=options)

    starts = np.linalg.qr(np.random.default_rng(0).normal(size=(20 * size, size, q)))[0]
    by_points, by_both = starts[cost(starts).argmin(1)].reshape(2, -1)
    results = [refine(refine(by_points, 0).x, 1), refine(by_both, 1)]
    return min(results, key=lambda result: result.fun).x.reshape(size, q)


def _denoised(z: np.ndarray, y: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`y − gΛ`, with the same mean given `z`, as `E[g | z] = 0`. Also the turn applied to it.

    The turn gathers the curvature into the first few columns.
    """
    smooth = np.linalg.qr(_powers(z.T, 0, _DENOISING_DEGREES[z.shape[1]]).T)[0]
    y_rest, g_rest = (v - smooth @ (smooth.T @ v) for v in (y, g))
    outputs = y - g @ np.linalg.lstsq(g_rest, y_rest)[0]
    turn = np.linalg.svd(smooth[:, 1 + z.shape[1] :].T @ outputs)[2].T
    return outputs @ turn, turn
