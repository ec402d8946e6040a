"""SGLD on batches of unequal sizes: every row counts equally."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_geodesic as kg

ROWS = np.float32([1, -2, 0.5, 3, 2, -1, 0, 1.5, 4, -3, 9])
BATCH_SIZE, RATE, EPOCHS = 4, 0.02, 4


def half_squares(y, mean):
    return keras.ops.sum((y - mean) ** 2, axis=-1) / 2


def make_mean_model(optimizer, chain_count=1, model_type=keras.Model, **compile_options):
    """Each weight is a chain for the mean of the labels. Its inputs are ones."""
    inputs = keras.Input((1,))
    layer = keras.layers.Dense(chain_count, use_bias=False, kernel_initializer="zeros")
    model = model_type(inputs, layer(inputs))
    model.compile(optimizer, half_squares, **compile_options)
    return model


def make_arrays(rows):
    return np.ones((len(rows), 1), "float32"), np.float32(rows)[:, None]


def compute_expected_mean(accumulation_steps=1, rows=ROWS):
    """The drift in float64, as a sum over rows that never refers to a batch's mean."""
    batches = np.split(np.float64(rows), range(BATCH_SIZE, len(rows), BATCH_SIZE)) * EPOCHS
    mean = 0.0
    for start in range(0, len(batches), accumulation_steps):
        labels = np.concatenate(batches[start : start + accumulation_steps])
        row_gradients = len(rows) * (labels - mean) - mean
        mean += RATE / 2 * row_gradients.sum() / (BATCH_SIZE * accumulation_steps)
    return mean


def make_noiseless_optimizer(**options):
    """The temperature is positive, so that the sampling checks run."""
    return kg.SGLD(RATE, len(ROWS), seed=0, temperature=1e-10, **options)


def fit_rows(model):
    model.fit(*make_arrays(ROWS), BATCH_SIZE, EPOCHS, shuffle=False, verbose=0)


def assert_mean_is(model, expected):
    assert model.get_weights()[0].item() == pytest.approx(expected, abs=5e-5)


slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:SGLD ended with drift_ratio")


@pytest.mark.parametrize(
    ("compile_options", "features"),
    [
        ({"jit_compile": False}, ""),
        ({"run_eagerly": True}, "accumulation"),
        ({"jit_compile": True, "steps_per_execution": 2}, ""),
        ({}, "replicas loss_scale"),
        pytest.param({"run_eagerly": True}, "", marks=slow),
        pytest.param({"run_eagerly": True}, "replicas", marks=slow),
        pytest.param({"jit_compile": True}, "accumulation loss_scale", marks=slow),
        pytest.param({"steps_per_execution": 3}, "loss_scale", marks=slow),
        pytest.param({}, "replicas", marks=slow),
        pytest.param({}, "replicas accumulation", marks=slow),
        pytest.param({}, "multi_optimizer", marks=slow),
    ],
    ids=str,
)
def test_fit_weights_each_batch_by_its_size(mirrored, compile_options, features):
    """Two replicas split the last batch of 3 rows into 2 + 1."""
    accumulation_steps = 2 if "accumulation" in features else None
    with mirrored.scope() if "replicas" in features else contextlib.nullcontext():
        optimizer = sgld = make_noiseless_optimizer(gradient_accumulation_steps=accumulation_steps)
        if "loss_scale" in features:
            optimizer = keras.optimizers.LossScaleOptimizer(sgld)
        if "multi_optimizer" in features:
            optimizer = keras.optimizers.MultiOptimizer(lambda variable: sgld)
        model = make_mean_model(optimizer, **compile_options)
    fit_rows(model)
    assert_mean_is(model, compute_expected_mean(accumulation_steps or 1))


@slow
def test_a_replica_may_receive_no_rows(mirrored):
    with mirrored.scope():
        model = make_mean_model(kg.SGLD(RATE, 9, seed=0, temperature=1e-10))
    model.fit(*make_arrays(ROWS[:9]), BATCH_SIZE, EPOCHS, shuffle=False, verbose=0)
    assert_mean_is(model, compute_expected_mean(rows=ROWS[:9]))


def take_step(model, x, y, **options):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(half_squares(y, model(x)))
    variables = model.trainable_variables
    model.optimizer.apply(tape.gradient(loss, variables), variables, **options)
    return {"loss": loss}


class DecoratedStepModel(keras.Model):
    @tf.function
    def train_step(self, batch):
        return take_step(self, *batch)


class NestedFunctionModel(keras.Model):
    compiled_step = tf.function(take_step)

    def train_step(self, batch):
        return self.compiled_step(*batch)


def test_a_custom_train_step_weights_each_batch():
    model = make_mean_model(make_noiseless_optimizer(), model_type=DecoratedStepModel)
    fit_rows(model)
    assert_mean_is(model, compute_expected_mean())


def test_a_custom_loop_passes_the_batch_size():
    model = make_mean_model(make_noiseless_optimizer())
    for x, y in tf.data.Dataset.from_tensor_slices(make_arrays(ROWS)).batch(4).repeat(EPOCHS):
        take_step(model, x, y, batch_size=len(x))
    assert_mean_is(model, compute_expected_mean())


def test_an_unknown_batch_size_is_refused_until_the_remainder_is_dropped():
    def make_model(data_size):
        optimizer = kg.SGLD(RATE, data_size, seed=0, temperature=1e-10)
        return make_mean_model(optimizer, model_type=NestedFunctionModel)

    with pytest.raises(ValueError, match="drop_remainder=True"):
        fit_rows(make_model(11))
    model, rows = make_model(8), tf.data.Dataset.from_tensor_slices(make_arrays(ROWS))
    model.fit(rows.batch(4, drop_remainder=True), epochs=EPOCHS, shuffle=False, verbose=0)
    assert_mean_is(model, compute_expected_mean(rows=ROWS[:8]))


@slow
def test_a_later_fit_with_smaller_batches_takes_full_steps():
    model = make_mean_model(make_noiseless_optimizer())
    model.fit(*make_arrays(ROWS), len(ROWS), verbose=0)
    model.set_weights([np.zeros((1, 1))])
    fit_rows(model)
    assert_mean_is(model, compute_expected_mean())


@slow
def test_a_sample_weight_counts_as_that_many_copies_of_the_row():
    counts = np.arange(11) % 3
    weighted = make_mean_model(make_noiseless_optimizer())
    weighted.fit(*make_arrays(ROWS), 11, sample_weight=np.float32(counts), verbose=0)
    assert_mean_is(weighted, RATE / 2 * np.repeat(ROWS, counts).sum())


@pytest.mark.parametrize("source", ["arrays", pytest.param("reshuffled", marks=slow)])
def test_a_last_batch_of_one_row_gives_the_exact_posterior(source):
    rows = np.random.default_rng(0).normal(2, 1, 1025)
    rows[-1] = 5
    mean, sd = rows.sum() / 1026, 1026**-0.5
    model = make_mean_model(kg.SGLD(5e-5, 1025, seed=0), 1000, steps_per_execution=5)
    model.set_weights([np.full((1, 1000), mean)])
    draws = kg.PosteriorDraws(burn_in=250, thin=25)
    if source == "arrays":
        model.fit(*make_arrays(rows), 256, 100, shuffle=False, verbose=0, callbacks=[draws])
    else:
        batches = tf.data.Dataset.from_tensor_slices(make_arrays(rows)).shuffle(1025, 0).batch(256)
        model.fit(batches, epochs=300, shuffle=False, verbose=0, callbacks=[draws])
    values = np.array(list(draws))
    assert abs(values.mean() - mean) / sd < 0.1
    assert values.std() / sd == pytest.approx(1, abs=0.04)
