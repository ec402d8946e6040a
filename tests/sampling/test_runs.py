"""Seeds, resuming, interrupts, warnings and ArviZ."""

import arviz
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import xarray

from keras_geodesic.sampling import arviz_compat, mixing
from keras_geodesic.sampling.results import Draws
from tests import saved
from tests.sampling.support import assert_moments, sample

tfd = tfp.distributions


@pytest.fixture(scope="module")
def whole():
    return sample(saved.posterior(), num_draws=400)


def test_an_interrupt_keeps_the_draws_and_a_saved_run_goes_on_exactly(
    whole, monkeypatch, tmp_path, capsys
):
    def add(self, *arguments, original=Draws.add):
        original(self, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="Interrupted after"):
        patch.setattr(Draws, "add", add)
        first = sample(saved.posterior(), num_draws=400, progress=True)
    assert "Sampling" in capsys.readouterr().err
    first.to_netcdf(tmp_path / "draws.nc")
    with xarray.open_datatree(tmp_path / "draws.nc") as opened:
        left = 400 - first.posterior.sizes["draw"]
        resumed = sample(saved.posterior(), num_draws=left, resume=opened, seed=None)
    assert resumed.posterior.equals(whole.posterior)
    assert resumed.sample_stats.equals(whole.sample_stats)
    assert resumed.attrs["num_gradients"] == whole.attrs["num_gradients"]


def test_draws_from_earlier_releases_open_and_go_on():
    files = sorted(saved.FIXTURE_DIRECTORY.glob("draws-*.nc"))
    assert files, "Add them with `python -m tests.saved`."
    for file in files:
        with xarray.open_datatree(file) as old:
            tree = sample(saved.posterior(), resume=old)
            assert tree.posterior.isel(draw=slice(5)).equals(old.posterior)
        assert_moments(tree.posterior["scale"], 3, 1)


def test_chains_differ_and_lp_is_the_unconstrained_density(whole):
    scale, offsets = (whole.posterior[name].values for name in ("scale", "offsets"))
    assert np.abs(np.corrcoef(scale) - np.eye(4)).max() < 0.25
    jacobian = np.log(-np.expm1(-scale))  # of softplus
    expected = saved.posterior().log_prob(scale=scale, offsets=offsets) + jacobian
    np.testing.assert_allclose(whole.sample_stats["lp"], expected, atol=1e-4)


def test_another_target_cannot_resume(whole):
    with pytest.raises(ValueError, match="holds draws of"):
        sample(tfd.Normal(0.0, 1.0), resume=whole)
    with pytest.raises(ValueError, match="another model"):
        sample(saved.posterior(rate=5.0), resume=whole)


@pytest.mark.filterwarnings("error:More chains")
def test_arviz_takes_the_result_as_it_is(whole):
    means = arviz.summary(whole, round_to=6)["mean"]
    (label,) = (label for label in means.index if "scale" in str(label))
    assert means[label] == pytest.approx(float(whole.posterior["scale"].mean()), abs=1e-4)
    summary = arviz.summary(whole.posterior)
    assert set(summary.index) == {"scale", "offsets[0]", "offsets[1]"}
    assert summary["r_hat"].max() < 1.05
    assert all(np.size(plot(whole)) for plot in (arviz.plot_trace, arviz.plot_rank))
    assert np.size(arviz.plot_forest(whole.posterior))  # ArviZ 0.23's takes no whole DataTree


def test_the_effective_size_agrees_with_arviz():
    noise = np.random.default_rng(0).normal(size=(2000, 4, 100))
    for i in range(1, 2000):
        noise[i, :, 70] += 0.9 * noise[i - 1, :, 70]
    found = mixing.assess(noise)
    assert found.slowest == 70
    assert found.effective_size == pytest.approx(float(arviz.ess(noise[..., 70].T)), rel=0.03)


@pytest.fixture(scope="module")
def diverged():
    def log_prob(state):
        inside = -(state["free"] ** 2 + state["walled"] ** 2) / 2
        return tf.where(state["walled"] > 0, inside, -np.inf)

    with pytest.warns(RuntimeWarning, match="divergence.*low values of walled.*bijector"):
        return sample(log_prob, initial_state={"free": 0.0, "walled": 1.0})


def test_divergences_bring_more_work_and_then_a_warning_with_a_name(diverged):
    assert diverged.attrs["thin"] > 1 and "walled" in diverged.attrs["warnings"]
    assert_moments(diverged.posterior["walled"], (2 / np.pi) ** 0.5, (1 - 2 / np.pi) ** 0.5)


@pytest.mark.skipif(not arviz.__version__.startswith("0."), reason="reads ArviZ 0.x's figures")
@pytest.mark.parametrize("reader", ["directly", "from_datatree", "from_netcdf"])
def test_arviz_marks_every_divergence(diverged, reader, tmp_path):
    diverged.to_netcdf(tmp_path / "draws.nc")
    data = {
        "directly": lambda: diverged,
        "from_datatree": lambda: arviz.from_datatree(diverged),
        "from_netcdf": lambda: arviz.from_netcdf(tmp_path / "draws.nc"),
    }[reader]()
    expected_count = int(diverged.sample_stats["diverging"].sum())
    trace_axes = arviz.plot_trace(data)[0, 1]
    marks = [line for line in trace_axes.lines if line.get_marker() == "|"]
    assert sum(len(line.get_xdata()) for line in marks) == expected_count
    assert len(arviz.plot_pair(data, divergences=True).lines[-1].get_xdata()) == expected_count
    assert len(arviz.summary(data)) == 2


def test_without_arviz_0_the_statistics_are_data_variables(diverged, monkeypatch):
    monkeypatch.setattr(arviz_compat.metadata, "distributions", lambda name: [])
    stats = diverged["sample_stats"].to_dataset().reset_coords()
    assert set(arviz_compat.adapt_sample_stats(stats).data_vars) == {"lp", "diverging", "step_size"}


@pytest.mark.parametrize("names", [("w", "w_dim_0"), ("a/b", "a.b")])
def test_names_that_would_collide_in_the_result_are_refused(names):
    def log_prob(state):
        return -sum(tf.reduce_sum(value**2) for value in state.values())

    with pytest.raises(ValueError, match=f"rename .*'{names[1]}'"):
        sample(log_prob, initial_state={names[0]: [0.0, 0.0], names[1]: 0.0})


def make_local_level_posterior():
    series = np.random.default_rng(0).normal(size=20).cumsum()
    model = tfp.sts.Sum([tfp.sts.LocalLevel(observed_time_series=series)], None, None, series)
    return model.joint_distribution(series)


@pytest.mark.parametrize(
    "make_target",
    [
        lambda: tfd.JointDistributionNamed({"LocalLevel/_level_scale": tfd.Gamma(9.0, 3.0)}),
        pytest.param(make_local_level_posterior, marks=pytest.mark.slow),
    ],
    ids=["named", "sts"],
)
def test_a_name_with_a_slash_is_saved_and_resumed(make_target, tmp_path):
    sample(make_target(), num_draws=3).to_netcdf(tmp_path / "draws.nc")
    saved = xarray.load_datatree(tmp_path / "draws.nc")
    resumed = sample(make_target(), num_draws=3, resume=saved)
    assert resumed.posterior["LocalLevel._level_scale"].shape == (4, 6)


def test_a_long_run_moves_to_the_compiled_loop_and_keeps_its_posterior(monkeypatch):
    monkeypatch.setattr("keras_geodesic.sampling.chains._FUSE_AFTER", 500)
    draws = sample(lambda x: -tf.reduce_sum((x - 3) ** 2) / 8, initial_state=np.zeros(2))
    assert draws["sampler"].attrs["fused"]
    x = draws.posterior["x"]
    assert (float(x.mean()), float(x.std())) == pytest.approx((3, 2), abs=0.1)
