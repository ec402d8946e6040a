"""Power-law tails get their mass."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

import keras_geodesic as kg
from tests.sampling.support import sample

tfd = tfp.distributions
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_multivariate_t(degrees_of_freedom, correlation):
    factor = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(4))
    scale = tf.linalg.LinearOperatorLowerTriangular(factor)
    return tfd.MultivariateStudentTLinearOperator(
        np.float64(degrees_of_freedom), np.zeros(4), scale
    )


def assert_tail_mass(draws, degrees_of_freedom):
    """The tolerance is three standard errors at an effective sample size of 11,000."""
    threshold = stats.t.isf(0.01, degrees_of_freedom)
    assert np.mean(np.abs(draws) > threshold) == pytest.approx(0.02, abs=0.004)


def test_a_cauchy_distribution_and_its_learned_map():
    tree = sample(tfd.Cauchy(0.0, 1.0), num_draws=1000, num_chains=32)
    assert_tail_mass(tree.posterior["x"].values, 1)

    learned, u = kg.learned_map(tree), tf.constant(np.linspace(-4, 4, 9)[:, None])
    with tf.GradientTape() as tape:
        tape.watch(u)
        x = learned.forward(u)
    x_copy = x.numpy()  # not in the bijector's cache
    # From u = ±2 to ±4 an affine map doubles x, and sinh at a rate of 1 or more multiplies it by 7.
    assert x_copy[0] / x_copy[2] > 7 and x_copy[-1] / x_copy[-3] > 7
    np.testing.assert_allclose(learned.inverse(x_copy), u, atol=1e-10)
    expected = -np.log(tape.gradient(x, u)[:, 0])
    np.testing.assert_allclose(learned.inverse_log_det_jacobian(x_copy), expected, atol=1e-10)


CASES = {
    "Cauchy": (lambda: tfd.Cauchy(0.0, 1.0), 1),
    "HalfCauchy": (lambda: tfd.HalfCauchy(0.0, 1.0), 1),
    "StudentT(0.5)": (lambda: tfd.StudentT(0.5, 0.0, 1.0), 0.5),
    "StudentT(2)": (lambda: tfd.StudentT(2.0, 0.0, 1.0), 2),
    "10 independent Cauchy": (lambda: tfd.Cauchy(np.zeros(10), 1.0), 1),
    "multivariate Cauchy": (lambda: make_multivariate_t(1, 0), 1),
    "correlated Cauchy": (lambda: make_multivariate_t(1, 0.9), 1),
    "correlated StudentT(2)": (lambda: make_multivariate_t(2, 0.9), 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_tail_mass(name):
    make_distribution, degrees_of_freedom = CASES[name]
    tree = sample(make_distribution(), num_draws=10_000)
    assert_tail_mass(tree.posterior["x"].values, degrees_of_freedom)
