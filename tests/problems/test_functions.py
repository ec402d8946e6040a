import numpy as np
import pytest
from scipy import optimize

from keras_geodesic.problems import convex, descent, surfaces

pytestmark = pytest.mark.once

PROBLEMS = {
    "bowl": convex.anisotropic_bowl(10),
    "ridge": convex.ridge_regression(6, 10),
    "bpdn": convex.smooth_bpdn(40, 100),
    "levy": surfaces.LEVY,
    "goldstein-price": surfaces.GOLDSTEIN_PRICE,
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_gradients_match_finite_differences(name):
    problem = PROBLEMS[name]
    x = np.random.default_rng(0).normal(size=problem.start.shape)
    numeric = optimize.approx_fprime(x, problem.gap, 1e-7)
    np.testing.assert_allclose(problem.gradient(x), numeric, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "least"), [("levy", 0), ("goldstein-price", -3.1291)])
def test_surfaces_have_their_published_minima(name, least):
    surface = PROBLEMS[name]
    assert surface.height(surface.minimum) == pytest.approx(least, abs=1e-4)
    grid = np.array(np.meshgrid(*[np.linspace(-3, 3, 200)] * 2))
    assert surface.height(grid).min() > least


def test_baselines_take_their_first_two_steps_by_hand():
    problem = convex.ConvexProblem(lambda x: x @ x / 2, lambda x: x, np.ones(1), 1, 1, 0)
    paths = {
        0.76: descent.momentum_path(problem, 0.1, 0.5),
        0.765: descent.momentum_path(problem, 0.1, 0.5, nesterov=True),
        0.729: descent.fletcher_reeves_path(problem, 0.1),
    }
    for second, path in paths.items():
        assert descent.descend(path, problem.gap, 0, 2)[0].ravel() == pytest.approx([0.9, second])
