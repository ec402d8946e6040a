"""Observed data is checked before sampling, and correct programs are not refused."""

import re

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from keras_geodesic.sampling import targets
from tests.sampling.reading import evaluate_record, read_target

tfd, tfb = tfp.distributions, tfp.bijectors
PRIOR = tfd.Normal(0.0, 1.0)
X = np.linspace(-1, 1, 50, dtype="float32")
WEIGHTS = tfd.Categorical([0.0, 0.0])


def read_pinned(make_likelihood, observed):
    joint = tfd.JointDistributionNamedAutoBatched({"a": PRIOR, "y": lambda a: make_likelihood(a)})
    return read_target(joint.experimental_pin(y=observed))


def make_vector(a, size=3):
    return a * tf.ones(size)


@pytest.mark.parametrize(
    "expected, actual", [((50, 1), (50,)), ((50,), (50, 1)), ((50, 50), (50,)), ((50,), (49,))]
)
def test_a_wrong_shape_is_refused_with_both_shapes(expected, actual):
    message = f"'y' has shape {actual}, but its distribution has shape {expected}"
    with pytest.raises(ValueError, match=re.escape(message)):
        read_pinned(lambda a: tfd.Normal(a * tf.ones(expected), 0.3), np.ones(actual))


@pytest.mark.parametrize("expected, actual", [((4, 1), (4, 3)), ((4,), ())])
def test_parameters_and_scalars_may_broadcast(expected, actual):
    target = read_pinned(lambda a: tfd.Normal(a * tf.ones(expected), 1.0), np.ones(actual))
    count = np.prod(np.broadcast_shapes(expected, actual))
    assert evaluate_record(target, [0]).gradient == pytest.approx([count])


INVALID_VALUES = {
    "2 at index 1.*Bernoulli.*<= 1": (lambda a: tfd.Sample(tfd.Bernoulli(a), 3), [1, 2, 1]),
    "-9 at index 2.*Exponential": (
        lambda a: tfd.Exponential(tf.exp(make_vector(a))),
        [1.0, 0.0, -9.0],
    ),
    "2.5,.*Poisson.*integers": (lambda a: tfd.Poisson(log_rate=a), 2.5),
    "7 at index 1.*Binomial.*upper bound": (lambda a: tfd.Binomial([9.0, 6.0], a), [7.0, 7.0]),
    "3,.*Categorical.*<= 2": (lambda a: tfd.Categorical(make_vector(a)), 3),
    "1.5,.*Categorical.*integers": (lambda a: tfd.Categorical(make_vector(a)), tf.constant(1.5)),
    "3,.*OrderedLogistic.*<= 2": (lambda a: tfd.OrderedLogistic([0.0, 1.0], a), 3),
    "0.6.*Dirichlet.*sum to 1": (lambda a: tfd.Dirichlet(tf.exp(make_vector(a))), [0.2, 0.3, 0.6]),
    "Multinomial.*sum to 5": (lambda a: tfd.Multinomial(5.0, make_vector(a)), [1.0, 1.0, 2.0]),
    "1,.*Beta.*< 1": (lambda a: tfd.Beta(2.0, tf.exp(a)), 1.0),
    "0,.*LogNormal.*> 0": (lambda a: tfd.LogNormal(a, 1.0), 0.0),
    "-1,.*Uniform.*>= 0": (lambda a: tfd.Uniform(0.0, tf.exp(a)), -1.0),
    "nan at index 1.*finite": (lambda a: tfd.MultivariateNormalDiag([a, a]), [0.0, np.nan]),
    "PowerSpherical.*norm 1": (lambda a: tfd.PowerSpherical([1.0, 0.0], tf.exp(a)), [1.0, 1.0]),
    "LKJ.*positive-definite": (lambda a: tfd.LKJ(2, 1 + tf.exp(a)), [[1.0, 2.0], [2.0, 1.0]]),
    "0.5,.*Exponential .inside Transformed": (
        lambda a: tfb.Shift(1.0)(tfd.Exponential(tf.exp(a))),
        0.5,
    ),
    "-1 at index 1,.*Exponential .inside Sample": (
        lambda a: tfd.Sample(tfd.MixtureSameFamily(WEIGHTS, tfd.Exponential([1.0, tf.exp(a)])), 2),
        [1.0, -1.0],
    ),
    "2 at index 1,.*MarkovChain.*<= 1": (
        lambda a: tfd.MarkovChain(
            tfd.Bernoulli(a), lambda _, x: tfd.Bernoulli(tf.cast(x, "float32")), 3
        ),
        [0, 2, 1],
    ),
}


@pytest.mark.parametrize("message", INVALID_VALUES)
def test_a_value_outside_the_support_is_named(message):
    with pytest.raises(ValueError, match=f"'y' has the value .*{message}"):
        read_pinned(*INVALID_VALUES[message])


VALID_VALUES = {
    "zero waiting time": (lambda a: tfd.Gamma(1.0, tf.exp(a)), 0.0),
    "angle beyond pi": (lambda a: tfd.VonMises(a, 1.0), 5.0),
    "rounded simplex": (lambda a: tfd.Dirichlet(tf.exp(make_vector(a))), [0.3333] * 3),
    "masked sentinel": (
        lambda a: tfd.Masked(tfd.Poisson(log_rate=make_vector(a, 2)), [True, False]),
        [3.0, -9.0],
    ),
    "hurdle": (
        lambda a: tfd.Mixture(WEIGHTS, [tfd.Deterministic(-1.0), tfd.Poisson(log_rate=a)]),
        2.0,
    ),
    "one component covers it": (
        lambda a: tfd.Mixture(WEIGHTS, [tfd.Uniform(0.0, 1.0), tfd.Normal(a, 1.0)]),
        3.0,
    ),
}


@pytest.mark.parametrize("name", VALID_VALUES)
def test_valid_values_keep_their_density(name):
    make_likelihood, observed = VALID_VALUES[name]
    expected = PRIOR.log_prob(0.3) + tf.reduce_sum(
        make_likelihood(tf.constant(0.3)).log_prob(observed)
    )
    record = evaluate_record(read_pinned(make_likelihood, observed), [0.3])
    assert np.isfinite(expected) and record.log_density == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(
    "make_likelihood",
    [lambda a: tfb.Shift(a)(tfd.Exponential(1.0)), lambda a: tfd.GeneralizedPareto(a, 1.0, 0.0)],
)
def test_a_bound_that_depends_on_the_state_is_enforced(make_likelihood):
    target = read_pinned(make_likelihood, 0.2)
    expected = stats.norm.logpdf(0.1) + stats.expon.logpdf(0.1)
    assert evaluate_record(target, [0.1]).log_density == pytest.approx(expected)
    assert evaluate_record(target, [0.3]).log_density == -np.inf


def compute_logistic_likelihood(slope, batch):
    return tfd.Bernoulli(slope * batch["x"]).log_prob(batch["y"])


def test_a_bad_label_in_data_is_named_with_its_row(monkeypatch):
    monkeypatch.setattr(targets, "CHUNK_ROWS", 25)
    data = {"x": X, "y": np.where(np.arange(50) == 40, 2, 1)}
    with pytest.raises(ValueError, match=re.escape("`data['y']` has the value 2 at index 40,")):
        read_target(PRIOR, log_likelihood=compute_logistic_likelihood, data=data, batch_size=5)


def test_a_missing_input_in_data_is_named_with_its_row():
    data = {"x": np.where(np.arange(50) == 7, np.nan, X), "y": np.ones(50), "z": X * np.nan}
    with pytest.raises(ValueError, match=re.escape("`data['x']` has the value nan at index 7,")):
        read_target(PRIOR, log_likelihood=compute_logistic_likelihood, data=data)


def test_a_likelihood_may_skip_missing_values():
    def compute_likelihood(log_rate, counts):
        return tf.where(counts >= 0, tfd.Poisson(log_rate=log_rate).log_prob(counts), 0)

    target = read_target(PRIOR, log_likelihood=compute_likelihood, data=np.float32([2, -9, 4]))
    assert evaluate_record(target, [0]).gradient == pytest.approx([6 - 2])


def test_a_process_may_be_told_that_a_nan_is_missing():
    def compute_log_density(mean):
        process = tfd.GaussianProcess(
            tfp.math.psd_kernels.ExponentiatedQuadratic(), [[0.0], [1.0]], lambda _: mean
        )
        return process.log_prob([2.0, np.nan], is_missing=[False, True])

    record = evaluate_record(read_target(compute_log_density, initial_state=0.0), [0])
    assert record.gradient == pytest.approx([2], rel=1e-4)


def test_a_function_that_sums_over_all_pairs_of_rows_is_refused():
    def compute_log_density(slope):
        return tf.reduce_sum(tfd.Normal(slope * X[:, None], 0.3).log_prob(2 * X))

    with pytest.raises(ValueError, match=r"has shape \(50,\), but .* shape \(50, 1\)"):
        read_target(compute_log_density, initial_state=0.0)


def test_a_mixture_may_have_as_many_components_as_rows():
    def compute_likelihood(means, y):
        return tf.reduce_logsumexp(tfd.Normal(means, 1.0).log_prob(y[:, None]), 1)

    target = read_target(tfd.Sample(PRIOR, 2), log_likelihood=compute_likelihood, data=[1.0, 3.0])
    assert evaluate_record(target, [0, 0]).gradient == pytest.approx([2, 2])


def test_tfp_is_left_unchanged_after_an_error():
    method = tfd.Distribution._call_log_prob
    with pytest.raises(ZeroDivisionError):
        read_target(lambda x: 1 / 0, initial_state=0.0)
    assert tfd.Distribution._call_log_prob is method
