"""Lost float32 precision is mended or named, and other float32 models are left alone."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special, stats

from keras_geodesic.sampling import precision, promotion
from tests.sampling.reading import evaluate_record, read_target
from tests.sampling.support import assert_moments, sample

tfd, tfb = tfp.distributions, tfp.bijectors
TRIAL_COUNT = 1e8
SUCCESSES = np.float32([0.31, 0.45, 0.38, 0.52, 0.41]) * np.float32(TRIAL_COUNT)


def make_beta_binomial():
    joint = tfd.JointDistributionNamed(
        {
            "a": tfd.LogNormal(3.0, 1.0),
            "y": lambda a: tfd.Sample(tfd.BetaBinomial(TRIAL_COUNT, a, 30.0), len(SUCCESSES)),
        }
    )
    return joint.experimental_pin(y=SUCCESSES)


def make_ordered_regression(dtype=np.float32):
    """One row's logit is near 17, past which TFP's float32 gradient is NaN."""
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=200), 8)
    grades = np.searchsorted([-2, 0, 2], 2 * x + rng.logistic(size=len(x)))
    joint = tfd.JointDistributionNamedAutoBatched(
        {
            "slope": tfd.Normal(dtype(0), 1),
            "y": lambda slope: tfd.OrderedLogistic(dtype([-2, 0, 2]), slope * dtype(x)),
        }
    )
    return joint.experimental_pin(y=grades)


def make_regression(row_count):
    """On inputs that are far from centred."""
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(170, 10, row_count))
    joint = tfd.JointDistributionNamedAutoBatched(
        {
            "w": tfd.Sample(tfd.Normal(0.0, 100.0), 2),
            "noise": tfd.HalfCauchy(0.0, 5.0),
            "y": lambda w, noise: tfd.Normal(w[0] + w[1] * x, noise),
        }
    )
    return joint.experimental_pin(y=x / 2 + rng.normal(0, 8, row_count))


def make_centred_hierarchy():
    joint = tfd.JointDistributionNamedAutoBatched(
        {
            "mu": tfd.Normal(0.0, 5.0),
            "tau": tfd.HalfCauchy(0.0, 5.0),
            "theta": lambda mu, tau: tfd.Sample(tfd.Normal(mu, tau), 8),
            "y": lambda theta: tfd.Normal(theta, 12.0),
        }
    )
    return joint.experimental_pin(y=[28.0, 8, -3, 7, -1, 1, 18, 12])


def read_with_precision(*arguments):
    precision.ensure_precision(target := read_target(*arguments))
    return target


def test_a_promoted_beta_binomial_has_the_float64_density():
    target, log_a = read_with_precision(make_beta_binomial()), np.linspace(2.5, 3.5, 5)
    a, failures = np.exp(log_a)[:, None], TRIAL_COUNT - np.float64(SUCCESSES)
    expected = special.betaln(a + SUCCESSES, 30 + failures) - special.betaln(a, 30)
    expected = expected.sum(1) + stats.norm(3).logpdf(log_a)
    actual = [evaluate_record(target, [x]).log_density for x in log_a]
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), atol=1e-3)


def test_a_promoted_ordered_regression_has_the_float64_gradient():
    assert np.isnan(evaluate_record(read_target(make_ordered_regression()), [2.2]).gradient)
    actual = evaluate_record(read_with_precision(make_ordered_regression()), [2.2])
    expected = evaluate_record(read_target(make_ordered_regression(np.float64)), [2.2])
    assert actual.gradient == pytest.approx(expected.gradient, rel=1e-5)


@pytest.mark.parametrize(
    "make_target",
    [
        lambda: tfd.Gamma(0.02, 1.0),
        lambda: tfd.Dirichlet([0.02] * 3),
        lambda: tfd.Normal(1e5, 1e-3),
    ],
)
def test_underflow_and_coarse_spacing_are_promoted(make_target):
    assert read_with_precision(make_target()).is_promoted


@pytest.mark.parametrize(
    "arguments",
    [
        lambda: [make_regression(200_000)],
        lambda: [make_centred_hierarchy()],
        lambda: [tfd.Normal(np.linspace(-30, 30, 10_000, dtype="float32"), 1.0)],
        lambda: [lambda x: tf.math.log(x) - x, 1.0],  # NaN below zero, in any precision
        lambda: [tfd.Gamma(2.0, 1.0, validate_args=True).log_prob, 1.0],
    ],
)
def test_ordinary_models_stay_in_float32(arguments):
    assert not read_with_precision(*arguments()).is_promoted


def test_a_model_that_cannot_be_promoted_is_named():
    @tf.custom_gradient
    def compute_log_density(x):
        value = tf.numpy_function(lambda x: np.float32(1e9 - x**2 / 2), [x], tf.float32)
        return tf.reshape(value, []), lambda upstream: -upstream * x

    with pytest.raises(ValueError, match="loses precision in float32.*rounding errors.*float64"):
        read_with_precision(compute_log_density, np.float32(1))


def test_promotion_reaches_loops_branches_calls_and_variables():
    factor = tf.Variable(3.0)
    # Nearly the identity for small x, but zero in float32.
    cancel = tf.function(lambda x: 2 * (tf.sqrt(1 + x) - 1), autograph=False)

    @tf.function(autograph=False)
    def compute_gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.foldl(lambda total, _: cancel(total), tf.zeros(3), x * factor)
            total = tf.cond(x > 0, lambda: cancel(total) ** 2, lambda: total)
        return tape.gradient(total, x)

    x = tf.constant(1e-9)
    assert compute_gradient(x) == 0
    assert float(promotion.promote_function(compute_gradient)(x)) == pytest.approx(18e-9, rel=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "make_target, name, grid",
    [
        (make_beta_binomial, "a", np.linspace(5, 50, 400)),
        (make_ordered_regression, "slope", np.linspace(1, 3, 400)),
    ],
)
def test_promoted_draws_match_quadrature_and_resume(make_target, name, grid):
    if name == "a":
        a, failures = grid[:, None], TRIAL_COUNT - np.float64(SUCCESSES)
        log_density = special.betaln(a + SUCCESSES, 30 + failures) - special.betaln(a, 30)
        log_density = log_density.sum(1) + stats.lognorm(1, scale=np.exp(3)).logpdf(grid)
    else:
        log_density = make_ordered_regression(np.float64).unnormalized_log_prob(slope=grid)
    weights = special.softmax(log_density)
    mean = weights @ grid
    first = sample(make_target(), num_draws=500)
    draws = sample(make_target(), num_draws=500, resume=first).posterior[name]
    assert draws.dtype == "float32"
    assert_moments(draws, mean, np.sqrt(weights @ (grid - mean) ** 2))
