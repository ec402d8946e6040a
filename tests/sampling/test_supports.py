"""Supports against closed forms, and what is refused."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special, stats

from tests.sampling.reading import evaluate_record, read_target
from tests.sampling.support import assert_moments, sample

tfd, tfb = tfp.distributions, tfp.bijectors
WEIGHTS = tfd.Categorical([0.0, 0.0])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_chains_cross_the_seam_of_a_circle():
    angles = sample(tfd.VonMises(3.0, 20.0)).posterior["x"].values
    assert np.mean(angles < 0) == pytest.approx(0.264, abs=0.03)
    assert np.abs(angles).max() <= np.float32(np.pi)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_supports_that_no_default_bijector_covers():
    joint = tfd.JointDistributionNamed(
        {
            "correlation": tfd.LKJ(3, 1.0, input_output_cholesky=True),
            "direction": tfd.PowerSpherical([-1.0, 0, 0], 5.0),
            "fraction": tfd.Beta(0.1, 0.1),
        }
    )
    draws = {name: v.values for name, v in sample(joint).posterior.data_vars.items()}
    correlations = draws["correlation"] @ draws["correlation"].swapaxes(-1, -2)
    assert_moments(correlations[..., [1, 2, 2], [0, 0, 1]], 0, 0.5)
    np.testing.assert_allclose(draws["direction"].mean((0, 1)), [-5 / 7, 0, 0], atol=0.04)
    assert_moments(draws["fraction"], 0.5, stats.beta(0.1, 0.1).std())


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_posterior_direction_and_a_correlation_matrix():
    """Observing y ~ vMF(x, 3) under x ~ vMF(m, 2) gives vMF with the natural parameter 2m + 3y."""
    joint = tfd.JointDistributionNamed(
        {
            "correlation": tfd.LKJ(3, 1.0),
            "x": tfd.VonMisesFisher([-1.0, 0, 0], 2.0),
            "y": lambda x: tfd.VonMisesFisher(x, 3.0),
        }
    )
    draws = sample(joint.experimental_pin(y=[-1.0, 0, 0]), num_draws=2000).posterior
    mean = draws["x"].values.mean((0, 1))
    np.testing.assert_allclose(mean, [1 / 5 - 1 / np.tanh(5), 0, 0], atol=0.03)
    assert_moments(draws["correlation"].values[..., [1, 2, 2], [0, 0, 1]], 0, 0.5)


def test_a_simplex_keeps_the_coordinates_of_saved_draws():
    concentration, logits = np.array([1.0, 2, 3]), np.array([0.3, -1.2])
    record = evaluate_record(read_target(tfd.Dirichlet(concentration)), logits)
    value = special.softmax([*logits, 0])
    np.testing.assert_allclose(record.values, value)
    log_jacobian = np.log(value).sum() + np.log(3) / 2
    assert record.log_density == pytest.approx(
        stats.dirichlet(concentration).logpdf(value) + log_jacobian
    )


def test_a_deterministic_variable_is_recorded_with_no_coordinates():
    joint = tfd.JointDistributionNamed(
        {"a": tfd.Normal(0.0, 1.0), "square": lambda a: tfd.Deterministic(a**2)}
    )
    record = evaluate_record(read_target(joint), [3])
    np.testing.assert_allclose([*record.values, *record.gradient], [3, 9, -3])


class Rayleigh(tfd.Distribution):
    """A user's class, with no sampler and no bijector."""

    def __init__(self):
        super().__init__(tf.float32, tfd.NOT_REPARAMETERIZED, False, True)

    def _event_shape(self):
        return tf.TensorShape([])

    def _batch_shape(self):
        return tf.TensorShape([])

    def _log_prob(self, x):
        return tf.math.log(x) - x**2 / 2


class PositiveRayleigh(Rayleigh):
    def _default_event_space_bijector(self):
        return tfb.Exp()


def make_future_distribution(base, *arguments):
    """An instance of a class as a later TFP might define it."""
    module = "tensorflow_probability.python.distributions.future"
    return type(base)("Future", (base,), {"__module__": module})(*arguments)


@pytest.mark.parametrize(
    "make_distribution, bijector",
    [
        (PositiveRayleigh, None),
        (Rayleigh, tfb.Exp()),
        (lambda: make_future_distribution(PositiveRayleigh), tfb.Exp()),
    ],
)
def test_a_declared_or_given_bijector_is_used(make_distribution, bijector):
    record = evaluate_record(read_target(make_distribution(), bijector=bijector), [np.log(2)])
    assert record.log_density == pytest.approx(stats.rayleigh.logpdf(2) + np.log(2), abs=1e-6)


def test_a_subclass_inherits_its_support():
    class Correlation(tfd.LKJ):
        pass

    records = [evaluate_record(read_target(k(3, 2.0)), [1, 2, 3]) for k in (Correlation, tfd.LKJ)]
    np.testing.assert_array_equal(*(record.gradient for record in records))


def test_a_bijector_may_be_given_for_one_variable_of_a_joint():
    joint = tfd.JointDistributionSequential(
        [tfd.Uniform(0.0, 4.0, name="a"), tfd.Exponential(1.0, name="b")]
    )
    record = evaluate_record(read_target(joint, bijector={"b": tfb.Exp()}), [0, 1])
    np.testing.assert_allclose(record.values, [2, np.e], rtol=1e-6)


REFUSALS = {
    "Future is not among the verified": lambda: make_future_distribution(tfd.Normal, 0.0, 1.0),
    "Rayleigh has no default": Rayleigh,
    "BetaQuotient has a `log_prob`": lambda: tfd.BetaQuotient(3.0, 4.0, 5.0, 3.0),
    "Inflated has a point mass": lambda: tfd.Inflated(tfd.Normal(0.0, 1.0), 0.0),
    "Masked has no density": lambda: tfd.Masked(tfd.Normal([0.0, 0.0], 1.0), [True, False]),
    "Mixture has components whose supports": lambda: tfd.Mixture(
        WEIGHTS, [tfd.Normal(0.0, 1.0), tfd.Exponential(1.0)]
    ),
    "MixtureSameFamily has components whose supports": lambda: tfd.MixtureSameFamily(
        WEIGHTS, tfd.Uniform(0.0, [1.0, 2.0])
    ),
    "HiddenMarkovModel has components whose supports": lambda: tfd.HiddenMarkovModel(
        WEIGHTS, tfd.Categorical(tf.zeros([2, 2])), tfd.Uniform(0.0, [1.0, 2.0]), 2
    ),
    "Autoregressive has components whose supports": lambda: tfd.Autoregressive(
        lambda x: tfd.Independent(tfd.Uniform(0.0, tf.stack([1.0, x[0]])), 1), tf.ones(2)
    ),
    "bijector that is not injective": lambda: tfb.AbsoluteValue()(tfd.Normal(0.0, 1.0)),
    "transformed simplex or sphere": lambda: tfb.Exp()(tfd.Dirichlet([1.0, 2.0])),
    "is discrete": lambda: tfd.PoissonLogNormalQuadratureCompound(0.0, 1.0),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_variable_and_the_reason(message):
    with pytest.raises(ValueError, match=f"'x' .*{message}"):
        sample(REFUSALS[message]())
