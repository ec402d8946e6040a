"""Initial states, and chains in separate modes."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from keras_geodesic.sampling import exact, prior_starts, run, starts
from keras_geodesic.sampling.chains import Chains
from tests.sampling.support import assert_moments, sample

tfd = tfp.distributions

_rng = np.random.default_rng(0)
X = _rng.normal(size=100).astype("float32")
Y = (3 + 2 * X + _rng.normal(size=100)).astype("float32")
LIFETIMES = (300 * np.exp(X / 2) * _rng.weibull(1.5, 100)).astype("float32")
CENSORING_TIME = 400
PARETO_DATA = np.append(1, 1 + _rng.pareto(2, 19)).astype("float32")


def make_mixture():
    return tfd.MixtureSameFamily(tfd.Categorical(probs=[0.1, 0.9]), tfd.Normal([0.0, 20.0], 1.0))


def make_wide_and_narrow_mixture():
    """The mode at 3 holds 10% of the mass, at a log density that is 182 higher."""
    locations, scales = np.float32([[3], [0]]), np.float32([[0.01], [1]])
    ones = np.ones(40, "float32")
    components = tfd.MultivariateNormalDiag(locations * ones, scales * ones)
    return tfd.MixtureSameFamily(tfd.Categorical(probs=[0.1, 0.9]), components)


def make_pareto_posterior():
    model = {"b": tfd.Uniform(0.0, 3.0), "y": lambda b: tfd.Sample(tfd.Pareto(2.0, b), 20)}
    return tfd.JointDistributionNamed(model).experimental_pin(y=PARETO_DATA)


def make_distant_posterior():
    """The likelihood is finite only where `mean` is within 1,000 of the data."""
    model = {
        "mean": tfd.Normal(1e5, 100.0),
        "y": lambda mean: tfd.Sample(tfd.TruncatedNormal(mean, 10.0, mean - 1e3, mean + 1e3), 100),
    }
    return tfd.JointDistributionNamed(model).experimental_pin(y=1e5 + 10 * Y)


def read_target(distribution):
    return run.read_target(distribution, None, None, None, None, None)


def find_initial_values(target, seed=0):
    records = starts.find_initial_records(target, 4, np.random.default_rng(seed))
    return target.split(records).values


def test_a_cluster_of_one_point_is_among_the_first_four_medoids():
    for seed in range(200):
        points = np.random.default_rng(seed).normal(size=(64, 5))
        points[17, 0] += 20
        assert 17 in prior_starts.select_medoids(points)[:4]


@pytest.mark.parametrize("seed_count", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_chains_start_in_a_mode_with_a_tenth_of_the_mass(seed_count):
    """All 80 candidates miss that mode with probability 0.0002."""
    target = read_target(make_mixture())
    values = np.array([find_initial_values(target, seed) for seed in range(seed_count)])
    assert np.mean((values.min(1) < 5) & (values.max(1) > 15)) >= 0.99


def test_both_modes_are_sampled_and_reported():
    with pytest.warns(RuntimeWarning, match="mixed poorly: x has medians.*several modes"):
        draws = sample(make_mixture(), num_draws=200).posterior["x"]
    assert set(np.round(draws.mean("draw").values / 20) * 20) == {0, 20}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["adageo", "sgld"])
def test_both_modes_are_reported_with_minibatches(method):
    options = {"data": X, "batch_size": 10, "method": method, "num_draws": 100}
    with pytest.warns(RuntimeWarning, match="several modes"):
        tree = sample(make_mixture(), log_likelihood=lambda x, rows: 0 * x * rows, **options)
    assert set(np.round(tree.posterior["x"].mean("draw").values / 20) * 20) == {0, 20}


def test_burn_in_leaves_chains_in_a_mode_of_low_density_and_high_mass():
    target = read_target(make_wide_and_narrow_mixture())
    points = np.random.default_rng(0).normal(size=(4, 40))
    points[0] = 3 + 0.01 * points[0]
    chains = Chains(target, 4, 0, None)
    exact._run_burn_in(chains, np.stack([target.exactly(x) for x in points]))
    means = target.split(chains.state.point.record.numpy()).x.mean(1)
    np.testing.assert_allclose(means, [3, 0, 0, 0], atol=0.6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_wide_and_a_narrow_mode_are_reported(seed):
    with pytest.warns(RuntimeWarning, match="several modes"):
        tree = sample(make_wide_and_narrow_mixture(), num_draws=100, seed=seed)
    assert set(tree.posterior["x"].values.mean((1, 2)).round()) == {0, 3}


def test_chains_start_where_the_prior_and_the_data_allow():
    assert np.all(find_initial_values(read_target(make_pareto_posterior())) < 1)
    np.testing.assert_allclose(
        find_initial_values(read_target(make_distant_posterior())), 1e5, 0.01
    )


def test_vague_coefficients_start_small_and_another_variable_keeps_its_modes():
    model = {
        "mixed": make_mixture(),
        "slope": tfd.Normal(0.0, 1e6),
        "y": lambda slope: tfd.Independent(tfd.Bernoulli(slope * 100 * X), 1),
    }
    labels = np.random.default_rng(0).integers(2, size=100)
    target = read_target(tfd.JointDistributionNamed(model).experimental_pin(y=labels))
    values = dict(zip(target.model.names, find_initial_values(target).T, strict=True))
    assert np.abs(values["slope"]).max() < 0.02
    assert values["mixed"].min() < 5 and values["mixed"].max() > 15


def test_a_degenerate_prior_does_not_start_a_hierarchy_in_its_funnel():
    model = {"scale": tfd.Gamma(0.001, 0.001), "z": lambda scale: tfd.Normal(0.0, scale)}
    target = read_target(tfd.JointDistributionNamed(model))
    scales = find_initial_values(target)[:, target.model.names.index("scale")]
    assert np.all((scales > 0.1) & (scales < 10))


def test_a_prior_without_a_sampler_starts_around_zero():
    class DensityOnly(tfd.Normal):
        def _sample_n(self, n, seed=None):
            raise NotImplementedError

    values = find_initial_values(read_target(DensityOnly(50.0, 1.0)))
    assert np.all(np.abs(values) < 2) and len(np.unique(values)) == 4


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_posterior_near_1e5():
    precision = 1 / 100**2 + 100 / 10**2
    draws = sample(make_distant_posterior()).posterior["mean"].astype("float64")
    assert_moments(draws, 1e5 + np.sum(10 * Y) / 10**2 / precision, precision**-0.5)


@pytest.mark.slow
def test_the_scale_of_pareto_data():
    with pytest.warns(RuntimeWarning, match="high values of b"):
        draws = sample(make_pareto_posterior()).posterior["b"]
    expected = stats.beta(41, 1)  # the likelihood is proportional to b**40 on (0, 1)
    assert_moments(draws, expected.mean(), expected.std())


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_censored_weibull_regression():
    def log_likelihood(state, batch):
        x, time = batch
        weibull = tfd.Weibull(1.5, tf.exp(state["intercept"] + state["slope"] * x))
        is_censored = time >= CENSORING_TIME
        return tf.where(is_censored, weibull.log_survival_function(time), weibull.log_prob(time))

    times = np.minimum(LIFETIMES, CENSORING_TIME)
    prior = {"intercept": tfd.Normal(0.0, 10.0), "slope": tfd.Normal(0.0, 2.0)}
    tree = sample(tfd.JointDistributionNamed(prior), log_likelihood=log_likelihood, data=(X, times))

    intercept, slope = np.meshgrid(np.linspace(5, 6.5, 100), np.linspace(-0.2, 1.4, 100))
    weibull = stats.weibull_min(1.5, scale=np.exp(intercept[..., None] + slope[..., None] * X))
    terms = np.where(times >= CENSORING_TIME, weibull.logsf(times), weibull.logpdf(times))
    log_weights = terms.sum(-1) - intercept**2 / 200 - slope**2 / 8
    weights = np.exp(log_weights - log_weights.max())
    for name, grid in {"intercept": intercept, "slope": slope}.items():
        mean = np.average(grid, weights=weights)
        sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        assert_moments(tree.posterior[name], mean, sd)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("data_scale", [1, 3000])
@pytest.mark.parametrize(
    ("noise_prior", "degrees_of_freedom"),
    [(tfd.Gamma(0.001, 1e-9), 98), (tfd.HalfCauchy(0.0, 1e6), 97)],
    ids=["Gamma", "HalfCauchy"],
)
def test_a_regression_with_very_vague_priors(data_scale, noise_prior, degrees_of_freedom):
    design, y = np.column_stack([X**0, X]), data_scale * Y
    model = {
        "w": tfd.Sample(tfd.Normal(0.0, 1e6), 2),
        "noise": noise_prior,
        "y": lambda w, noise: tfd.Independent(tfd.Normal(tf.linalg.matvec(design, w), noise), 1),
    }
    tree = sample(tfd.JointDistributionNamed(model).experimental_pin(y=y))
    mean, (residual_sum,), *_ = np.linalg.lstsq(design, y)
    covariance = residual_sum / (degrees_of_freedom - 2) * np.linalg.inv(design.T @ design)
    assert_moments(tree.posterior["w"], mean, np.sqrt(covariance.diagonal()))
    assert tree.attrs["num_gradients"] < 15_000
