"""SGLD raises, and names the cause, where its chain would not be the posterior."""

import contextlib
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from keras import layers

import keras_geodesic as kg
from tests.optimizers.test_sgld_batches import half_squares, make_arrays, make_mean_model
from tests.support import X, Y

ChainError = tf.errors.InvalidArgumentError
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:SGLD ended with drift_ratio")

ROWS = np.random.default_rng(0).normal(2, 1, 24)
ROWS_WITH_NAN = np.where(np.arange(24) == 13, np.nan, ROWS)


def fit_rows(model, rows=ROWS, batch_size=24, epochs=1, **options):
    model.fit(*make_arrays(rows), batch_size, epochs, shuffle=False, verbose=0, **options)


@pytest.mark.parametrize(
    "mode",
    ["graph", "xla", "loss_scale"]
    + [pytest.param(mode, marks=slow) for mode in ("eager", "accumulation", "replicas")],
)
def test_a_nan_label_is_an_error_with_or_without_a_callback(mirrored, mode):
    with mirrored.scope() if mode == "replicas" else contextlib.nullcontext():
        accumulation_steps = 2 if mode == "accumulation" else None
        optimizer = kg.SGLD(1e-3, 24, seed=0, gradient_accumulation_steps=accumulation_steps)
        if mode == "loss_scale":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        model = make_mean_model(optimizer, jit_compile=mode == "xla", run_eagerly=mode == "eager")
    draws = kg.PosteriorDraws(burn_in=0, thin=1)
    with pytest.raises(ChainError, match="NaN or infinite input or label"):
        fit_rows(model, ROWS_WITH_NAN, 4, callbacks=[draws])
    assert len(draws) == (1 if accumulation_steps else 3)
    np.testing.assert_array_equal(model.get_weights(), list(draws)[-1])

    fit_rows(model, ROWS, 4)  # the error is reported once, and the chain continues on sound data
    assert np.isfinite(model.get_weights()).all()
    for batch_size in (4, 24):
        with pytest.raises(ChainError, match="NaN or infinite input or label"):
            fit_rows(model, ROWS_WITH_NAN, batch_size, epochs=2)


def test_an_xla_loop_that_cannot_raise_returns_nan_and_not_a_frozen_chain():
    x, optimizer = tf.Variable([1.0]), kg.SGLD(1e-3, 1)
    tfp.math.minimize(lambda: tf.reduce_sum(x * np.nan), 3, optimizer, jit_compile=True)
    assert np.isnan(x.numpy()).all()
    with pytest.raises(ChainError, match="not finite"):
        optimizer.validate_chain()


def test_a_rate_that_diverges_is_an_error():
    """The posterior's precision is 25, so rates above 4 / 25 are unstable."""
    model = make_mean_model(kg.SGLD(0.3, 24, seed=0))
    draws = kg.PosteriorDraws(burn_in=4, thin=1)
    with pytest.raises(ValueError, match="step 5 are not a posterior draw.*diverging"):
        fit_rows(model, epochs=6, callbacks=[draws])
    assert not len(draws)
    with pytest.raises(ChainError, match="the chain diverged. Lower `learning_rate`"):
        fit_rows(model, epochs=30)
    assert np.isfinite(model.get_weights()).all()


@pytest.mark.parametrize("rate", [0.08, pytest.param(0.01, marks=slow)])
def test_drift_ratio_is_the_excess_variance(rate):
    """With precision λ, the chain's variance is `1 / (λ (1 - ε λ / 4))`."""
    model = make_mean_model(kg.SGLD(rate, 24, seed=0), 10_000, steps_per_execution=300)
    batches = tf.data.Dataset.from_tensors(make_arrays(ROWS)).repeat(300)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(batches, shuffle=False, verbose=0)
    excess = 1 / (1 - rate * 25 / 4) - 1
    assert model.optimizer.drift_ratio == pytest.approx(excess, rel=0.03)
    assert model.get_weights()[0].var() * 25 == pytest.approx(1 + excess, rel=0.05)
    assert any("drift_ratio" in str(each.message) for each in caught) == (excess > 0.25)


def sample_normal(dtype, mean, sd, rate, step_count):
    """The last state of 2,000 chains that start at the mean."""
    x, optimizer = keras.Variable(np.full(2000, mean), dtype=dtype), kg.SGLD(rate, 1, seed=0)
    optimizer.build([x])

    @tf.function
    def run():
        for _ in tf.range(step_count):
            value = tf.cast(x.value, "float32")
            optimizer.apply([tf.cast((value - mean) / sd**2 - value, dtype)], [x])

    run()
    return x.numpy().astype("float64")


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=slow)])
def test_half_precision_weights_sample_the_posterior_if_they_resolve_the_noise(dtype):
    draws = sample_normal(dtype, 1.0, 0.2, rate=2e-3, step_count=300)
    assert draws.mean() == pytest.approx(1, abs=0.015)
    assert draws.std() == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize(
    ("dtype", "mean"),
    [
        ("bfloat16", 2.0),
        pytest.param("float16", 20.0, marks=slow),
        pytest.param("float32", 1e5, marks=slow),
    ],
)
def test_noise_that_rounding_would_erase_is_an_error(dtype, mean):
    with pytest.raises(ChainError, match=f"spacing of {dtype} values"):
        sample_normal(dtype, mean, 0.03, rate=5e-5, step_count=3)


def make_network(middle, loss=half_squares, **options):
    model = keras.Sequential([keras.Input((5,)), middle, layers.Dense(2, "sigmoid")])
    model.compile(kg.SGLD(1e-4, 24, seed=0, **options), loss, run_eagerly=True)
    return model


@pytest.mark.parametrize(
    ("make_layer", "message"),
    [
        (lambda: layers.Dense(2, kernel_constraint="non_neg", name="a"), "constraints.*a/kernel"),
        (lambda: layers.Dropout(0.1, name="a"), "Dropout layer 'a' adds noise"),
        (lambda: layers.GaussianNoise(0.1), "GaussianNoise layer .* adds noise"),
        (lambda: layers.BatchNormalization(), "BatchNormalization layer .* its batch"),
        (lambda: layers.Dense(2, activity_regularizer="l2"), "activity_regularizer"),
    ],
)
def test_layers_that_change_the_target_are_refused(make_layer, message):
    model = make_network(make_layer())
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, verbose=0)
    assert model.optimizer.iterations.numpy() == 0


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (keras.losses.MeanSquaredError("sum"), "reduction='sum'"),
        (keras.losses.CategoricalCrossentropy(label_smoothing=0.1), "label_smoothing=0.1"),
        (lambda y, mean: keras.ops.sum((y - mean) ** 2), "sums over the batch"),
        (lambda y, mean: (y - mean) ** 2 / 2, "averages 2 terms"),
        ("binary_crossentropy", "averages 2 terms"),
    ],
)
def test_a_loss_that_is_not_the_mean_over_examples_is_refused(loss, message):
    model = make_network(layers.Identity(), loss)
    model.run_eagerly = False
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, verbose=0)


@slow
def test_disabled_noise_a_frozen_normalisation_and_an_explicit_choice_are_accepted():
    inert = keras.Sequential([layers.Dropout(0.0), layers.BatchNormalization(trainable=False)])
    for model in make_network(inert), make_network(layers.Dropout(0.1), validate_likelihood=False):
        model.fit(X, Y, verbose=0)
        assert model.optimizer.iterations.numpy() == 1


def test_data_size_must_be_the_number_of_training_rows():
    model = make_mean_model(kg.SGLD(1e-3, 24, seed=0))
    with pytest.raises(ValueError, match="data_size=24, but `fit` trains on 18 rows"):
        fit_rows(model, validation_split=0.25)
    model.compile(model.optimizer, half_squares)
    fit_rows(model, batch_size=4)
    with pytest.raises(ValueError, match="trains on 12 rows"):
        fit_rows(model, ROWS[:12], batch_size=4)  # this reuses the traced step
