"""Seeded random joints of conjugate pairs, in random containers, against their posteriors."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tests.sampling.reading import evaluate_record, read_target
from tests.sampling.support import assert_moments, sample

tfd = tfp.distributions


def make_normal_pair(rng, cast):
    """A prior, a likelihood of its variable, an observation, and SciPy's posterior."""
    mean, sd, y = rng.normal(0, 3), rng.uniform(0.5, 3), rng.normal(2, 1, rng.integers(1, 6))
    precision = sd**-2 + len(y)
    posterior = stats.norm((mean / sd**2 + y.sum()) / precision, precision**-0.5)
    return tfd.Normal(cast(mean), cast(sd)), lambda x: tfd.Normal(x, 1), y, posterior


def make_gamma_pair(rng, cast):
    (shape, rate), y = rng.uniform(1, 4, 2), rng.poisson(3, rng.integers(1, 6))
    posterior = stats.gamma(shape + y.sum(), scale=1 / (rate + len(y)))
    return tfd.Gamma(cast(shape), cast(rate)), tfd.Poisson, y, posterior


def make_beta_pair(rng, cast):
    (a, b), y = rng.uniform(0.5, 4, 2), rng.integers(0, 8, rng.integers(1, 6))
    posterior = stats.beta(a + y.sum(), b + (7 - y).sum())
    return tfd.Beta(cast(a), cast(b)), lambda x: tfd.Binomial(7, probs=x), y, posterior


def make_dirichlet_pair(rng, cast):
    concentration, y = rng.uniform(0.5, 4, 3), rng.multinomial(6, [0.2, 0.3, 0.5], 2)
    posterior = stats.dirichlet(concentration + y.sum(0))
    return tfd.Dirichlet(cast(concentration)), lambda x: tfd.Multinomial(6, probs=x), y, posterior


def make_pareto_pair(rng, cast):
    """The prior's scale is above the data, so that the density has no wall."""
    shape, y = rng.uniform(8, 12), rng.uniform(0, 2, rng.integers(1, 6))
    posterior = stats.pareto(shape + len(y), scale=2)
    return tfd.Pareto(cast(shape), 2), lambda x: tfd.Uniform(0 * x, x), y, posterior


PAIR_FACTORIES = [
    make_normal_pair,
    make_gamma_pair,
    make_beta_pair,
    make_dirichlet_pair,
    make_pareto_pair,
]


def make_random_joint(seed):
    """A pinned joint, and the posterior of each variable by name."""
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float64][rng.integers(2)]
    pairs = {
        f"v{index}": PAIR_FACTORIES[index](rng, dtype)
        for index in rng.choice(len(PAIR_FACTORIES), rng.integers(2, 4), replace=False)
    }
    is_nested = {name: bool(rng.integers(2)) for name in pairs}

    def generate_model():
        for name, (prior, make_likelihood, y, _) in pairs.items():
            if is_nested[name]:
                x = (yield tfd.JointDistributionNamed({"inner": prior}, name=name))["inner"]
            else:
                x = yield prior.copy(name=name)
            yield tfd.Sample(make_likelihood(x), len(y), name=f"{name}_y")

    kinds = [tfd.JointDistributionCoroutine, tfd.JointDistributionCoroutineAutoBatched]
    joint = kinds[rng.integers(2)](generate_model)
    pinned = joint.experimental_pin(**{f"{name}_y": dtype(p[2]) for name, p in pairs.items()})
    return pinned, {name + ".inner" * is_nested[name]: pair[3] for name, pair in pairs.items()}


@pytest.mark.parametrize("seed", range(5))
def test_the_free_density_is_the_posterior_times_the_jacobian(seed):
    """The Jacobian is from finite differences, with a simplex's last entry left out."""
    joint, posteriors = make_random_joint(seed)
    target, differences = read_target(joint), []

    def compute_values(x):
        parts = target.model.parts(target.constrain(x))
        return [tf.cast(part, tf.float64).numpy() for part in parts]

    def compute_coordinates(x):
        return np.hstack([value[:-1] if value.ndim else value for value in compute_values(x)])

    assert target.model.names == list(posteriors)
    for x in np.random.default_rng(seed).normal(size=(3, target.size)):
        steps = 0.02 * np.eye(target.size)
        jacobian = [compute_coordinates(x + step) - compute_coordinates(x - step) for step in steps]
        expected = np.linalg.slogdet(jacobian)[1]
        for posterior, value in zip(posteriors.values(), compute_values(x), strict=True):
            expected += posterior.logpdf(value / value.sum() if value.ndim else value)
        differences.append(evaluate_record(target, x).log_density - expected)
        np.testing.assert_allclose(target.unconstrain(target.constrain(x)), x, atol=1e-4)
    assert np.ptp(differences) < 1e-3


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(5, 9))
def test_draws_have_the_posterior_moments(seed):
    joint, posteriors = make_random_joint(seed)
    draws = sample(joint, num_draws=2000).posterior
    for name, posterior in posteriors.items():
        assert_moments(draws[name], posterior.mean(), np.sqrt(posterior.var()))
