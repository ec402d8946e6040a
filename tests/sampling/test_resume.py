"""`resume` accepts the target that a run belongs to, and no other."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import xarray

from keras_geodesic.sampling import results
from tests.sampling.support import sample
from tests.saved import FIXTURE_DIRECTORY, scenarios

tfd = tfp.distributions

OBSERVATIONS = np.random.default_rng(0).normal(2, 1, 100_000).astype("float32")
REFUSAL = "another model, bijector or data set"


def make_arguments(form, prior_sd=1.0, data=OBSERVATIONS):
    """One posterior, as a pinned joint, a function, or a prior with a likelihood."""
    prior = tfd.Normal(0.0, prior_sd)

    def log_likelihood(mean, rows):
        return tfd.Normal(mean, 1.0).log_prob(rows)

    if form == "joint":
        model = {"x": prior, "y": lambda x: tfd.Sample(tfd.Normal(x, 1.0), len(data))}
        return {"target": tfd.JointDistributionNamed(model).experimental_pin(y=data)}
    if form == "function":
        return {
            "target": lambda x: prior.log_prob(x) + tf.reduce_sum(log_likelihood(x, data)),
            "initial_state": 2.0,
        }
    return {"target": prior, "log_likelihood": log_likelihood, "data": data}


def convert_to_format_1(tree):
    """What 0.2.0 would have saved, whose records come from XLA."""
    sampler = tree["sampler"].to_dataset()
    added = [name for name in sampler.coords if "fingerprint" in name or "tails" in name]
    attrs = {name: sampler.attrs[name] for name in ("iteration", "fused")} | {"format": 1}
    converted = tree.copy()
    converted["sampler"] = sampler.drop_vars(added).drop_attrs().assign_attrs(attrs)
    return converted


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("likelihood", {"batch_size": 100}),
        mark_slow("joint", {}),
        mark_slow("function", {}),
        mark_slow("likelihood", {"method": "sgld"}),
        mark_slow("likelihood", {"method": "sgld", "batch_size": 100, "step_size": 1e-7}),
        mark_slow("likelihood", {"method": "latent_sgld", "batch_size": 100, "num_chains": 1}),
    ],
    ids=str,
)
def test_small_changes_to_a_large_model_are_refused_and_rounding_is_not(form, options):
    options = options | {"num_draws": 3}
    first = sample(**make_arguments(form), **options)
    for changes in ({"prior_sd": 1.3}, {"data": OBSERVATIONS + 1e-4}):
        with pytest.raises(ValueError, match=REFUSAL):
            sample(**make_arguments(form, **changes), **options, resume=first)

    # Sorted rows accumulate other rounding errors, and each is also one float32 value away.
    rounded = np.nextafter(np.sort(OBSERVATIONS), np.float32(2))
    resumed = sample(**make_arguments(form, data=rounded), **options, resume=first)
    assert resumed.posterior.isel(draw=slice(3)).equals(first.posterior)
    assert resumed.posterior.sizes["draw"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("form", ["joint", "function", "likelihood"])
def test_a_large_float32_run_in_format_1(form):
    first = convert_to_format_1(sample(**make_arguments(form), num_draws=3))
    for changes in ({"prior_sd": 1.3}, {"data": OBSERVATIONS + 1e-4}):
        with pytest.raises(ValueError, match=REFUSAL):
            sample(**make_arguments(form, **changes), resume=first)
    assert sample(**make_arguments(form), num_draws=3, resume=first).posterior.sizes["draw"] == 6


@pytest.mark.slow
def test_a_changed_prior_is_refused_where_it_does_not_change_the_gradient():
    centred = OBSERVATIONS - OBSERVATIONS.mean()
    first = sample(**make_arguments("joint", data=centred), num_draws=3)
    with pytest.raises(ValueError, match="the log density of 'x' was"):
        sample(**make_arguments("joint", 1.3, centred), resume=first)


@pytest.mark.slow
def test_a_promoted_run_resumes_exactly():
    first, whole = (sample(tfd.Gamma(0.02, 1.0), num_draws=count) for count in (5, 10))
    assert results.load_saved_run(first).is_promoted
    assert sample(tfd.Gamma(0.02, 1.0), num_draws=5, resume=first).posterior.equals(whole.posterior)


def load_fixture(name, version="0.2.0"):
    return xarray.load_datatree(FIXTURE_DIRECTORY / version / f"sample-{name}.nc")


@pytest.mark.parametrize("version", ["0.2.0", pytest.param("0.3.0.dev0", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", scenarios.SAMPLE_OPTIONS)
def test_a_saved_result_continues_as_it_did_and_refuses_other_data(name, version):
    arguments, saved = scenarios.make_sample_arguments(name), load_fixture(name, version)
    resumed = sample(**arguments, num_draws=5, resume=saved)
    expected = np.load(FIXTURE_DIRECTORY / version / f"sample-{name}.npz")["resumed_draws"]
    np.testing.assert_allclose(resumed.posterior["mean"], expected, rtol=1e-8)
    assert results.load_saved_run(resumed).fingerprint is not None
    with pytest.raises(ValueError, match=REFUSAL):
        sample(**arguments | {"data": scenarios.OBSERVATIONS + 1e-3}, resume=saved)


def test_another_step_size_or_a_subset_of_the_chains_is_refused():
    arguments = scenarios.make_sample_arguments("sgld-step-size")
    saved = load_fixture("sgld-step-size")
    schedule = keras.optimizers.schedules.ExponentialDecay(1e-4, 1000, 0.5)
    with pytest.raises(ValueError, match="same `step_size`.*was 0.0001, and is now 4.98"):
        sample(**arguments | {"step_size": schedule}, resume=saved)
    with pytest.raises(ValueError, match="all 4 chains"):
        sample(**arguments, resume=saved.isel(chain=[0]))
