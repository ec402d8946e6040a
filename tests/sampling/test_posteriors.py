"""The default method against closed forms, on each kind of target."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import integrate, stats

import keras_geodesic as kg
from keras_geodesic.problems import posteriors
from tests.sampling.support import assert_moments, sample

tfd, tfb = tfp.distributions, tfp.bijectors
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("name", ["rotated_banana", "cubic_ridge", "funnel"])
def test_curved_densities(name):
    density = getattr(posteriors, name)(6)
    tree = sample(lambda x: density.log_prob(x, tf), initial_state=np.zeros(6), num_draws=8000)
    checked = np.isfinite(density.variances)
    variances = tree.posterior["x"].values.var((0, 1))
    np.testing.assert_allclose(variances[checked], density.variances[checked], rtol=0.1)
    assert tree.attrs["num_gradients"] < 4 * 32_000

    learned, x = kg.learned_map(tree), tree.posterior["x"].values[:, :500]
    normal = tfd.MultivariateNormalDiag(np.zeros(6))
    gaps = learned(normal).log_prob(x) - tree.sample_stats["lp"].values[:, :500]
    assert np.std(gaps) < 0.3


def test_constrained_variables_in_a_named_model():
    mixture = tfd.MixtureSameFamily(tfd.Categorical([0.0, 0.0]), tfd.Gamma([3.0, 5.0], 1.0))
    model = tfd.JointDistributionNamed(
        {
            "rate": tfd.Gamma(2.0, 1.0),
            "count": lambda rate: tfd.Poisson(rate),
            "bounded": tfd.Uniform(-1.0, 3.0),
            "below": lambda rate: tfd.Uniform(0.0, rate),
            "simplex": tfd.Dirichlet([1.0, 2.0, 3.0]),
            "factor": tfd.CholeskyLKJ(2, 2.0),
            "mixed": mixture,
        }
    )
    draws = sample(model.experimental_pin(count=7.0), num_draws=2000).posterior
    assert draws["rate"].dtype == "float32" and draws["factor"].shape == (4, 2000, 2, 2)
    assert_moments(draws["rate"], 4.5, 1.5)
    assert_moments(draws["bounded"], 1, 4 / 12**0.5)
    assert_moments(draws["below"] / draws["rate"], 0.5, 12**-0.5)
    assert_moments(draws["simplex"], np.array([1, 2, 3]) / 6, np.sqrt(np.array([5, 8, 9]) / 252))
    assert_moments(draws["factor"][..., 1, 0], 0, 5**-0.5)
    assert_moments(draws["mixed"], 4, 5**0.5)
    assert draws["bounded"].min() >= -1 and draws["bounded"].max() <= 3 and draws["mixed"].min() > 0
    np.testing.assert_allclose(draws["simplex"].values.sum(-1), 1, rtol=1e-5)


def test_a_centred_hierarchy_in_a_coroutine():
    y, sigma = np.float32([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])

    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        mu = yield tfd.Normal(0.0, 5.0, name="mu")
        tau = yield tfd.HalfCauchy(0.0, 5.0, name="tau")
        theta = yield tfd.Sample(tfd.Normal(mu, tau), 8, name="theta")
        yield tfd.Normal(theta, sigma, name="y")

    taus = np.geomspace(1e-4, 200, 400)
    marginal = [stats.multivariate_normal(cov=25 + np.diag(sigma**2 + t**2)).pdf(y) for t in taus]
    cdf = integrate.cumulative_trapezoid(marginal / (25 + taus**2), taus, initial=0)
    draws = sample(model.experimental_pin(y=y), num_draws=4000).posterior["tau"].values
    for tau in (0.5, 3, 8):
        assert np.mean(draws < tau) == pytest.approx(np.interp(tau, taus, cdf / cdf[-1]), abs=0.03)


def test_a_sequential_model_that_cannot_be_batched_with_as_many_chains_as_dimensions():
    scales = np.float32([1, 2, 3, 4])
    model = tfd.JointDistributionSequential(
        [
            tfd.MultivariateNormalDiag(0 * scales, scales),
            lambda w: tfd.Normal(tf.reduce_sum(w[:1]), 1.0),
        ]
    )
    draws = sample(model.experimental_pin([None, 2.0])).posterior["w"]
    assert draws.dims == ("chain", "draw", "w_dim_0")
    assert_moments(draws, [1, 0, 0, 0], [0.5**0.5, 2, 3, 4])


def test_a_density_that_xla_cannot_compile_with_python_floats_in_float64():
    @tf.custom_gradient
    def in_numpy(x):
        value = tf.numpy_function(lambda x: -((x - 3) ** 2) / 2, [x], tf.float64)
        return tf.reshape(value, []), lambda upstream: upstream * (3 - x)

    def log_prob(state):
        return in_numpy(state["a"]) + tfd.Gamma(np.float64(9), 3).log_prob(state["b"])

    tree = sample(
        log_prob, initial_state={"a": 0, "b": 1.0}, bijector={"b": tfb.Exp()}, num_draws=500
    )
    assert tree.posterior["b"].dtype == "float64"
    assert_moments(tree.posterior["a"], 3, 1)
    assert_moments(tree.posterior["b"], 3, 1)


def test_one_chain_finds_a_plain_distribution_far_from_its_start():
    means, sds = np.array([1e5, 0, 3]), np.array([1e-3, 1e4, 1])
    tree = sample(tfd.Normal(means, sds), num_chains=1, num_draws=3000)
    assert_moments(tree.posterior["x"], means, sds)
