"""AdaGeo's default step in float64 NumPy, on whole vectors, around plain gradient descent.

With a linear kernel and no fitting steps, the GP-LVM's Jacobian spans the leading principal
components, so this needs no Gaussian process.
"""

import numpy as np
from scipy import linalg


def path(gradient, x, rate, q, observed, most):
    """Yields each point whose gradient is asked for."""
    pairs, failures = [], 0
    yield x
    g = gradient(x)
    while True:
        pairs.append((x, g))
        length = observed * 2 ** min(max(failures - 1, 0), 5)
        for _ in range(length):
            x = x - rate * g
            yield x
            g = gradient(x)
            pairs.append((x, g))
        before = len(pairs)
        yield from latent_phase(gradient, pairs, q, observed, most)
        failures = 0 if len(pairs) > before else failures + 1
        x, g = pairs.pop()


def latent_phase(gradient, pairs, q, observed, most):
    """Yields each trial point, and adds those that it accepts to `pairs`."""
    recent = pairs[::-1][: 2 * observed]
    points, gradients = np.array([recent[i % len(recent)] for i in range(2 * observed)]).swapaxes(
        0, 1
    )
    basis = np.linalg.svd(points - points.mean(0))[2][:q]
    z, slopes = ((a - a.mean(0)) @ basis.T for a in (points, gradients))
    curvature = linalg.solve_sylvester(z.T @ z, z.T @ z, z.T @ slopes + slopes.T @ z)
    noise = np.cov((slopes - z @ curvature).T, bias=True)
    slope = basis @ gradients.mean(0) + curvature @ z[0]
    means, steps = (gradients[1:] + gradients[:-1]) / 2, points[:-1] - points[1:]
    earning = -np.sum(means * steps, axis=1)[: observed // 2].mean()
    radius = np.linalg.norm(points - points[0], axis=1).max()

    for _ in range(most):
        values, vectors = np.linalg.eigh(curvature)
        curvature = vectors * np.maximum(abs(values), 1e-8 * abs(values).max()) @ vectors.T
        for damping in np.append(0, np.geomspace(1e-8, 1, 200)) * np.linalg.norm(slope) / radius:
            d = -np.linalg.solve(curvature + damping * np.eye(q), slope)
            if np.linalg.norm(d) <= 1.001 * radius:
                break
        promise = -slope @ d - d @ curvature @ d / 2
        if promise <= max(earning, 0.8 * np.sqrt(d @ noise @ d)):
            return
        x = pairs[-1][0] + d @ basis
        yield x
        g = gradient(x)
        gain = -(slope + basis @ g) @ d / 2

        s, y = curvature @ d, basis @ g - slope
        if d @ y < 0.2 * d @ s:  # Powell's damping
            share = 0.8 * d @ s / (d @ s - d @ y)
            y = share * y + (1 - share) * s
        curvature = curvature + np.outer(y, y) / (d @ y) - np.outer(s, s) / (d @ s)
        if gain < promise / 4:
            radius = np.linalg.norm(d) / 2
        elif gain > 0.75 * promise and np.linalg.norm(d) > 0.9 * radius:
            radius *= 2
        if gain > 0:
            slope = basis @ g
            pairs.append((x, g))
