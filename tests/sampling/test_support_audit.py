"""Every distribution in `tfd` is classified, and each verified one agrees with its own sampler."""

import inspect
import pathlib
import re

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from keras_geodesic.sampling import mixing
from keras_geodesic.sampling.supports import lookup, sets, table
from tests.sampling.catalog import make_catalog, tfd
from tests.sampling.reading import evaluate_record, read_target
from tests.sampling.support import sample

CATALOG = make_catalog(tf.float64)
FACTORIES = {label: factory for group in CATALOG.values() for label, factory in group.items()}
VERIFIED = (table.CONTINUOUS.keys() | lookup.WRAPPERS.keys()) - {"Cast"}
QUICK_LABELS = [
    "Beta",
    "Blockwise of a joint",
    "CholeskyLKJ",
    "ExpRelaxedOneHotCategorical",
    "InverseGaussian",
    "LKJ",
    "PowerSpherical",
    "Sample of Dirichlet",
    "TransformedDistribution, ordered",
    "VonMises",
    "WishartTriL",
]
Z_SCORE_LIMIT = 4.5
"""About 3,000 statistics are compared with it, of which 0.02 exceed it by chance."""


def test_every_class_in_tfd_is_classified():
    names = {
        name
        for name, kind in inspect.getmembers(tfd, inspect.isclass)
        if issubclass(kind, tfd.Distribution) and not issubclass(kind, tfd.JointDistribution)
    }
    abstract = {"Distribution", "AutoCompositeTensorDistribution"}
    assert names - abstract - VERIFIED - table.DISCRETE.keys() - table.REFUSED.keys() == set()


def test_every_verified_class_is_in_the_catalog():
    assert {re.split(r"\W", label)[0] for label in FACTORIES} == VERIFIED


def test_the_manual_lists_the_audit():
    manual = (pathlib.Path(__file__).parents[2] / "docs" / "targets.md").read_text()

    def parse_table(heading):
        section = manual.split(f"### {heading}\n")[1].split("\n#")[0]
        rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
        return {name: row[1].strip() for row in rows for name in re.findall(r"`(\w+)`", row[0])}

    assert parse_table("Verified").keys() == table.CONTINUOUS.keys()
    assert parse_table("Wrappers").keys() == VERIFIED - table.CONTINUOUS.keys()
    assert parse_table("Discrete").keys() == table.DISCRETE.keys()
    assert parse_table("Refused") == {name: f"It {why}" for name, why in table.REFUSED.items()}


@pytest.mark.parametrize(
    "label",
    [pytest.param(k, marks=() if k in QUICK_LABELS else pytest.mark.slow) for k in FACTORIES],
)
def test_the_density_of_a_distribution_alone_is_that_of_its_sampler(label):
    """The free coordinates must reach every draw, and the draws must satisfy Stein's identity.

    That is `E[h ∇log p + ∇h] = 0`, here for h = 1 and for a tanh of each coordinate.
    """
    distribution, count = FACTORIES[label](), 4000
    draws = distribution.sample(count, seed=(1, 2)).numpy()
    support = lookup.find_support(distribution)
    free = support.unconstrain(tf.constant(draws)).numpy()
    if label in CATALOG["directional"]:
        precision = sets.RADIAL_EXPONENT + free.shape[-1] - 1
        radii = stats.chi(precision + 1).rvs((*free.shape[:-1], 1), random_state=0)
        free = free * radii / np.sqrt(precision)
    with tf.GradientTape() as tape:
        tape.watch(free_tensor := tf.constant(free))
        values, log_jacobian = support.constrain(free_tensor)
        log_prob = tf.cast(distribution.log_prob(values), log_jacobian.dtype)
        log_density = tf.reduce_sum(log_prob) + log_jacobian
    np.testing.assert_allclose(values, draws, rtol=1e-6, atol=1e-9)
    if not free.size:
        return
    scores, free = tape.gradient(log_density, free_tensor).numpy(), free.reshape(count, -1)
    scores, scale = scores.reshape(count, -1), free.std(0)
    h = np.tanh((free - np.median(free, 0)) / scale)
    residuals = np.hstack([scores, h * scores + (1 - h**2) / scale])
    assert np.abs(residuals.mean(0) / stats.sem(residuals)).max() < Z_SCORE_LIMIT
    record = evaluate_record(read_target(distribution), free[0])
    assert np.isfinite(record.log_density)
    np.testing.assert_allclose(record.gradient, scores[0], rtol=1e-5, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("group", [group for group in CATALOG if group != "singular"])
def test_draws_inside_a_float32_joint_match_each_sampler(group):
    """Compares the mass below the reference's 10%, 50% and 90% quantiles, for each entry.

    Chains mix poorly across a pole or a zero of the density, and `sample` warns of that.
    """
    distributions = {label: make() for label, make in make_catalog(tf.float32)[group].items()}
    names = {label: re.sub(r"\W+", "_", label) for label in distributions}
    joint = tfd.JointDistributionNamedAutoBatched({names[k]: d for k, d in distributions.items()})
    posterior, z_scores = sample(joint).posterior, {}
    for label, distribution in distributions.items():
        reference = distribution.sample(reference_count := 20_000, seed=(3, 4)).numpy()
        draws = posterior[names[label]].values
        assert draws.shape[2:] == reference.shape[1:]
        for index in np.ndindex(reference.shape[1:]):
            expected, actual = reference[:, *index], draws[:, :, *index]
            if np.ptp(expected) < 1e-5:
                np.testing.assert_allclose(actual, expected[0], atol=1e-5, err_msg=label)
                continue
            for level in (0.1, 0.5, 0.9):
                is_below = actual < np.quantile(expected, level)
                size = mixing.assess(is_below.T[..., None].astype(float)).effective_size
                assert size > 100, label
                error = np.sqrt(level * (1 - level) * (1 / size + 1 / reference_count))
                z_scores[label, index, level] = abs(is_below.mean() - level) / error
    assert {key: z for key, z in z_scores.items() if not z < Z_SCORE_LIMIT} == {}
