"""AdaGeo's steps across its phases, in loops of one's own."""

import functools
from itertools import islice

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

import keras_geodesic as kg
from tests import adageo_oracle
from tests.support import assert_close, values

SCALES, START, RATE = np.geomspace(0.01, 1, 12), np.linspace(1, 3, 12), 0.75
SIZES = (3, 6, 4)


def loss(x):
    return np.sum(SCALES * np.hypot(1, x))


def gradient(x):
    return SCALES * x / np.hypot(1, x)


class Run:
    """One optimizer, which is slow to compile, started afresh for each test."""

    def __init__(self, **options):
        self.x = keras.Variable(START, dtype="float64")
        self.optimizer = kg.AdaGeo(keras.optimizers.SGD(RATE), *SIZES, **options)
        self.optimizer.build([self.x])
        self.fresh = [v.numpy() for v in self.optimizer.variables]
        self.apply = tf.function(lambda g: self.optimizer.apply([g]))

    def restart(self):
        self.x.assign(START)
        self.optimizer.set_weights(self.fresh)
        return self

    def steps(self, count, gradient=gradient):
        points = []
        for _ in range(count):
            self.apply(tf.constant(gradient(self.x.numpy())))
            points.append(self.x.numpy())
        return np.array(points)

    def accepted(self):
        with self.optimizer.without_lookahead():
            return self.x.numpy()

    def to_a_trial_point(self):
        """Take steps up to the first trial point, and give the point before it."""
        before = self.steps(SIZES[1])[-1]
        self.steps(1)
        assert not np.allclose(self.x.numpy(), before - RATE * gradient(before))
        return before


@functools.cache
def linear_run():
    return Run(kernel=tfp.math.psd_kernels.Linear(), fit_steps=0)


@pytest.fixture
def run():
    return linear_run().restart()


def test_each_step_matches_the_oracle(run):
    expected = list(islice(adageo_oracle.path(gradient, START, RATE, *SIZES), 1, 61))
    assert_close(run.steps(60), expected, 2e-5)
    assert run.optimizer.latent_steps_taken > run.optimizer.latent_steps_accepted > 5


def test_the_accepted_point_never_gets_worse_though_trial_points_do(run):
    tried, accepted = np.transpose([(loss(run.steps(1)), loss(run.accepted())) for _ in range(60)])
    assert np.diff(tried).max() > 1e-4
    assert np.diff(accepted).max() <= 0


def test_finalizing_steps_back_and_training_then_goes_on_one_gradient_later(run):
    expected = run.steps(30)
    before = run.restart().to_a_trial_point()
    run.optimizer.finalize_variable_values([run.x])
    np.testing.assert_array_equal(run.x.numpy(), before)
    assert_close(run.steps(24), expected[6:], 1e-9)


def test_resuming_from_any_step_is_exact(run):
    states = []
    for _ in range(16):
        run.steps(1)
        states.append([v.numpy() for v in (run.x, *run.optimizer.variables)])
    expected = run.steps(10)[-1]
    for taken, (x, *state) in enumerate(states, 1):
        run.x.assign(x)
        run.optimizer.set_weights(state)
        np.testing.assert_array_equal(run.steps(26 - taken)[-1], expected)


def test_weights_that_the_user_sets_during_a_latent_phase_are_kept(run):
    run.to_a_trial_point()
    run.x.assign(-START)
    np.testing.assert_array_equal(run.accepted(), -START)
    assert_close(run.steps(1)[0], -START - RATE * gradient(-START), 1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_trial_point_whose_gradient_is_not_finite_is_undone(run, bad):
    before = run.to_a_trial_point()
    run.steps(1, lambda x: np.full_like(x, bad))
    assert loss(run.accepted()) <= loss(before)
    assert (run.optimizer.latent_steps_taken, run.optimizer.latent_steps_accepted) == (1, 0)
    assert np.isfinite(values(run.optimizer.variables)).all()


@pytest.mark.parametrize("slope", [0.0, 1e-30])
def test_a_flat_history_skips_the_latent_phase(run, slope):
    np.testing.assert_array_equal(run.steps(30, lambda x: np.full_like(x, slope))[-1], START)
    assert run.optimizer.latent_steps_taken == 0
    assert np.isfinite(values(run.optimizer.variables)).all()


def test_the_plot_shows_the_last_latent_phase(run):
    with pytest.raises(ValueError, match="no latent step yet"):
        kg.plot_latent_path(run.optimizer)
    points = run.steps(8)
    path = run.optimizer.latent_path()
    # The default step's coordinates keep distances.
    length = np.linalg.norm(path.tried[0] - path.observed[-1])
    assert length == pytest.approx(np.linalg.norm(points[6] - points[5]))
    observed, accepted, rejected = kg.plot_latent_path(run.optimizer).lines
    np.testing.assert_array_equal(observed.get_xydata(), path.observed[:, :2])
    assert len(accepted.get_xdata()) + len(rejected.get_xdata()) == 2


@pytest.mark.parametrize("method", ["poster", "natural"])
def test_equation_3(method):
    run = Run(method=method, latent_learning_rate=0.05)
    points = run.steps(11)
    model = kg.GPLVM(SIZES[0], steps=10).fit(points[:6][::-1])
    latent = model.latents[0]
    for x, following in zip(points[5:9], points[6:10], strict=True):
        slope = model.jacobian_mean(latent) @ gradient(x)
        if method == "natural":
            slope = np.linalg.solve(model.expected_metric(latent), slope)
        latent = latent - 0.05 * slope
        assert_close(following, model.mean(latent), 1e-5)
    assert_close(points[10], points[9] - RATE * gradient(points[9]), 1e-12)


def test_tfp_minimize_beats_the_wrapped_optimizer_within_constraints():
    scales = np.geomspace(1e-3, 1, 12).astype("float32")
    x = tf.Variable(START.astype("float32"), constraint=lambda x: tf.maximum(x, -0.01))
    optimizer = kg.AdaGeo(keras.optimizers.SGD(1.0), *SIZES)
    losses, lowest = tfp.math.minimize(
        lambda: tf.reduce_sum(scales * x**2) / 2,
        200,
        optimizer,
        trace_fn=lambda state: (state.loss, tf.reduce_min(x)),
        jit_compile=True,
    )
    assert losses[-1] < np.sum(scales * (START * (1 - scales) ** 600) ** 2) / 2
    assert np.min(lowest) >= np.float32(-0.01)


def test_latent_steps_do_not_undo_weight_decay():
    x, target = keras.Variable(START.astype("float32")), np.cos(np.arange(12))
    optimizer = kg.AdaGeo(keras.optimizers.SGD(0.5, weight_decay=0.02), *SIZES)
    step = tf.function(lambda: optimizer.apply([(x - target) * SCALES], [x]))
    for _ in range(900):
        step()
    # The fixed point of x ← 0.99 x − 0.5 g(x).
    assert_close(x.numpy(), target * SCALES / (SCALES + 0.02), 1e-3)
