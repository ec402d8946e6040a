"""The Langevin methods."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from keras_geodesic.problems import posteriors
from tests.sampling.support import assert_moments, sample

tfd = tfp.distributions

_rng = np.random.default_rng(0)
X = _rng.normal(size=(1003, 3)) @ [[1, 0.9, 0], [0, 0.2, 0], [0, 0, 0.02]]
Y = X @ [1, -2, 3] + _rng.normal(size=1003)
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(3) / 0.25)
MEAN, SDS = COVARIANCE @ X.T @ Y, np.sqrt(COVARIANCE.diagonal())
PRIOR = tfd.Normal(np.zeros(3), 0.5)


def log_likelihood(w, batch):
    return tfd.Normal(tf.linalg.matvec(batch["x"], w), 1).log_prob(batch["y"])


REGRESSION = {"log_likelihood": log_likelihood, "data": {"x": X, "y": Y}}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("batch_size", [7, 100, 5000])
def test_a_conjugate_regression_at_several_batch_sizes(batch_size):
    assert_moments(sample(PRIOR, **REGRESSION, batch_size=batch_size).posterior["x"], MEAN, SDS)


def test_three_draws_and_three_more_equal_six():
    first, whole = (sample(PRIOR, **REGRESSION, batch_size=50, num_draws=n) for n in (3, 6))
    resumed = sample(PRIOR, **REGRESSION, batch_size=50, num_draws=3, resume=first)
    assert resumed.posterior.equals(whole.posterior)
    with pytest.raises(ValueError, match="batch_size=50"):
        sample(PRIOR, **REGRESSION, resume=first)


def test_sgld_picks_its_own_step_and_a_silent_likelihood_gives_the_prior():
    silent = {"log_likelihood": lambda w, rows: 0 * rows * w[0], "data": Y, "batch_size": 10}
    assert_moments(sample(PRIOR, **silent, method="sgld").posterior["x"], 0, 0.5)


@pytest.mark.filterwarnings("ignore:The chains have mixed poorly")
def test_with_no_gradient_increments_have_the_scheduled_variance():
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([1499], [0.04, 0.01])
    options = {"initial_state": np.zeros(20), "method": "sgld", "step_size": schedule}
    tree = sample(lambda x: 0 * tf.reduce_sum(x), **options)
    steps, sizes = np.diff(tree.posterior["x"], axis=1), tree.sample_stats["step_size"].values
    np.testing.assert_allclose(sizes[0, [0, 499, 500]], [0.04, 0.04, 0.01])
    np.testing.assert_allclose(
        [steps[:, :500].var(), steps[:, 500:].var()], [0.04, 0.01], rtol=0.03
    )


@pytest.mark.filterwarnings("ignore:The chains have mixed poorly")
def test_the_posters_method_keeps_to_a_surface_of_latent_dim_dimensions():
    density = posteriors.banana(10, b=0.01)
    options = {"initial_state": np.zeros(10), "method": "latent_sgld", "latent_dim": 2}
    first = sample(lambda x: density.log_prob(x, tf), **options, num_draws=200)
    tree = sample(lambda x: density.log_prob(x, tf), **options, num_draws=200, resume=first)
    shares = tree.posterior["x"].values.var((0, 1)) / density.variances
    assert shares[0] > 0.3 and np.median(shares[2:]) < 0.2
