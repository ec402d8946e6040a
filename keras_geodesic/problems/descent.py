"""Paths down a function that has a NumPy gradient: a Keras optimizer's, and the baselines'."""

from collections.abc import Callable, Iterator
from itertools import islice

import keras
import numpy as np

from keras_geodesic.problems.convex import ConvexProblem
from keras_geodesic.problems.surfaces import Surface

Problem = ConvexProblem | Surface
Points = Iterator[np.ndarray]


def optimizer_path(problem: Problem, optimizer: keras.optimizers.Optimizer) -> Points:
    """The variable after each step. Only the TensorFlow back end keeps it in float64."""
    x = keras.Variable(problem.start, dtype="float64")
    while True:
        optimizer.apply([problem.gradient(x.numpy())], [x])
        yield x.numpy()


def momentum_path(problem: Problem, rate: float, momentum: float, nesterov: bool = False) -> Points:
    """Gradient descent, the heavy ball or Nesterov's method: equations 3 to 5."""
    x, d = problem.start, np.zeros_like(problem.start)
    while True:
        d = momentum * d - rate * problem.gradient(x + momentum * d if nesterov else x)
        x = x + d
        yield x


def fletcher_reeves_path(problem: Problem, rate: float) -> Points:
    """Equations 6 and 9, with a fixed step in place of a line search, as in the paper."""
    x, d, previous = problem.start, np.zeros_like(problem.start), np.inf
    while True:
        g = problem.gradient(x)
        d, previous = g @ g / previous * d - rate * g, g @ g
        x = x + d
        yield x


def textbook_momentum(rate: float, convexity: float) -> float:
    root = np.sqrt(convexity * rate)
    return (1 - root) / (1 + root)


def nesterov_path(problem: ConvexProblem, convexity_factor: float = 1.0) -> Points:
    """Nesterov's method with the paper's settings, taking the convexity to be so much larger."""
    rate = 4 / (3 * problem.lipschitz + problem.convexity)
    momentum = textbook_momentum(rate, problem.convexity * convexity_factor)
    return momentum_path(problem, rate, momentum, nesterov=True)


def descend(
    path: Points, gap: Callable[[np.ndarray], float], tolerance: float, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """The points and gaps until one is below `tolerance`, is not finite, or is number `limit`."""
    points, gaps = [], []
    with np.errstate(all="ignore"):
        for point in islice(path, limit):
            points.append(point)
            gaps.append(gap(point))
            if not tolerance <= gaps[-1] < np.inf:
                break
    return np.array(points), np.array(gaps)
