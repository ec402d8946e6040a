import numpy as np
import pytest

import keras_geodesic as kg
from keras_geodesic.problems import convex, descent
from tests import oracles

pytestmark = pytest.mark.once  # float64


def iterations(problem, path, limit):
    gaps = descent.descend(path, problem.gap, problem.tolerance, limit)[1]
    assert gaps[-1] < problem.tolerance
    return len(gaps)


def random_problem(rng, size):
    """A quadratic, with or without one-sided Huber walls. Its minimum is at zero."""
    curvature = 10 ** rng.uniform(-3, 0, size)
    walls = rng.normal(size=(rng.choice([0, 1, 3]), size)) * 10 ** rng.uniform(-1, 0.5)
    width = 10 ** rng.uniform(-2, 1)

    def gap(x):
        depth = np.maximum(walls @ x, 0)
        inside = np.minimum(depth, width)
        return curvature @ x**2 / 2 + inside @ (depth - inside / 2)

    start = rng.normal(size=size) * 10 ** rng.uniform(-2, 1, size)
    lipschitz = np.linalg.norm(np.diag(curvature) + walls.T @ walls, 2) * rng.choice([1, 1, 3, 30])
    return convex.ConvexProblem(
        gap,
        lambda x: curvature * x + np.clip(walls @ x, 0, width) @ walls,
        start,
        lipschitz,
        curvature.min(),
        1e-10 * gap(start),
    )


def oracle_path(problem, optimizer):
    oracle = oracles.GeO([problem.start], optimizer.alpha, lookahead=optimizer.lookahead)
    while True:
        yield oracle.step([problem.gradient(oracle.phi)], 1 / problem.lipschitz)


@pytest.mark.parametrize("make", [kg.GeO, kg.GeON])
@pytest.mark.parametrize(("count", "path"), [(300, oracle_path), (6, descent.optimizer_path)])
def test_the_defaults_never_diverge_on_strongly_convex_problems(make, count, path):
    """The contract ties the optimizer to its oracle, which is quick enough for many problems."""
    rng = np.random.default_rng(count)
    for _ in range(count):
        problem = random_problem(rng, rng.choice([1, 2, 3, 10, 40]))
        points = path(problem, make(1 / problem.lipschitz))
        points, gaps = descent.descend(points, problem.gap, problem.tolerance, 400)
        # It ends within what gradient descent guarantees, and never strays far on the way.
        rate = 1 - problem.convexity / problem.lipschitz
        bounds = problem.gap(problem.start) * rate ** np.arange(len(gaps))
        assert gaps[-1] <= max(bounds[-1], problem.tolerance)
        assert np.linalg.norm(points, axis=1).max() < 3 * np.linalg.norm(problem.start)


@pytest.mark.parametrize("make", [kg.GeO, kg.GeON])
@pytest.mark.parametrize("rate", [1.0, 0.3, 0.01])
def test_a_round_bowl_converges_and_stays(make, rate):
    problem = convex.ConvexProblem(lambda x: x @ x / 2, lambda x: x, np.ones(3), 1, 1, 0)
    gaps = descent.descend(descent.optimizer_path(problem, make(rate)), problem.gap, 0, 60)[1]
    assert gaps[30:].max() < 1e-12


def test_geon_needs_a_tenth_of_nesterovs_iterations_on_the_bowl():
    bowl = convex.anisotropic_bowl()
    ours = iterations(bowl, descent.optimizer_path(bowl, kg.GeON(1 / bowl.lipschitz)), 1000)
    assert 10 * ours <= iterations(bowl, descent.nesterov_path(bowl), 10_000)
