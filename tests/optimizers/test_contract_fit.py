"""The contract under `model.fit`: every optimizer with Keras's options and callbacks."""

import keras
import numpy as np
import pytest
from keras.optimizers import SGD

from tests.support import X, Y, assert_close, fit, network, weights


def assert_fits_like_the_oracle(case, model, rates, callbacks=()):
    expected = case.fit_oracle(model.get_weights(), rates)[-1]
    fit(model, len(rates) // 2, callbacks=list(callbacks))
    assert_close(weights(model), expected)


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param({"run_eagerly": True}, id="eager"),
        pytest.param({"jit_compile": False}, id="graph", marks=pytest.mark.backend("tensorflow")),
        pytest.param(
            {"jit_compile": True, "steps_per_execution": 2},
            id="xla",
            marks=pytest.mark.backend("tensorflow", "jax"),
        ),
    ],
)
def test_execution_modes(case, mode):
    optimizer = case(jit_compile="run_eagerly" not in mode)
    assert_fits_like_the_oracle(case, network(optimizer, **mode), [case.rate] * 4)


def test_three_accumulated_batches_equal_one(case):
    schedule = keras.optimizers.schedules.ExponentialDecay(case.rate, 3, 0.5)
    options = case.taken(weight_decay=0.1, global_clipnorm=0.1, gradient_accumulation_steps=3)
    model = network(case(schedule, **options))
    rates = case.rate * 0.5 ** (np.arange(2, 12, 3) / 3)  # at the last batch of each update
    expected = case.fit_oracle(model.get_weights(), rates, **options)[-1]
    fit(model, 2, batch_size=4)
    assert_close(weights(model), expected)


def test_a_schedule_counts_accumulated_batches_as_keras_does(case):
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 8)
    optimizers = [make(schedule, gradient_accumulation_steps=4) for make in (case, SGD)]
    variables = [keras.Variable([1.0, 2.0]) for _ in optimizers]
    for _ in range(8):
        for optimizer, variable in zip(optimizers, variables, strict=True):
            optimizer.apply([keras.ops.ones(2)], [variable])
        actual, expected = (float(optimizer.learning_rate) for optimizer in optimizers)
        assert actual == expected
    assert actual == pytest.approx(0, abs=1e-9)


def test_a_callable_learning_rate(case):
    assert_fits_like_the_oracle(case, network(case(lambda: case.rate / 2)), [case.rate / 2] * 2)


def test_learning_rate_callbacks(case):
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.8),
        # Nothing improves by this much, so the rate halves after the second epoch.
        keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=100),
    ]
    rates = case.rate * np.repeat([0.8, 0.8**2, 0.8**3 / 2], 2)
    assert_fits_like_the_oracle(case, network(case()), rates, callbacks)


@pytest.mark.needs("use_ema")
def test_ema_equals_a_numpy_average(case):
    model = network(case(use_ema=True, ema_momentum=0.7))
    path = case.fit_oracle(model.get_weights(), [case.rate] * 4)
    averages = [path[0]]
    for point in path[1:]:
        averages.append(0.7 * averages[-1] + 0.3 * point)

    validated = []
    spy = keras.callbacks.LambdaCallback()
    spy.on_test_begin = lambda logs=None: validated.append(weights(spy.model))
    fit(model, 2, validation_data=(X, Y), callbacks=[keras.callbacks.SwapEMAWeights(), spy])
    assert_close(validated, averages[1::2])
    assert_close(weights(model), averages[-1])

    assert model.get_state_tree()["optimizer_variables"]
    fit(model)  # on JAX, this fails if an average and a weight share a buffer
    assert not np.array_equal(weights(model), averages[-1])


def test_an_embedding_with_repeated_ids_equals_the_dense_model(case):
    ids = np.array([0, 0, 3, 3, 3, 1] * 4)
    initializer = keras.initializers.RandomNormal(seed=0)
    embedding = keras.layers.Embedding(5, 2, embeddings_initializer=initializer)
    dense = keras.layers.Dense(2, use_bias=False, kernel_initializer=initializer)
    results = []
    for layer, x in ((embedding, ids), (dense, np.eye(5, dtype="float32")[ids])):
        model = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), layer])
        model.compile(case(**case.taken(clipnorm=0.05)), "mse")
        model.fit(x, Y, 12, 2, shuffle=False, verbose=0)
        results.append(weights(model))
    assert_close(*results)


def test_frozen_layers_are_left_alone_and_outside_the_norms(case):
    frozen = network(case())
    frozen.layers[0].trainable = False
    frozen.compile(case(), "mse")
    kernel = frozen.layers[0].get_weights()[0]
    head = keras.Sequential([keras.Input((6,)), keras.layers.Dense(2)])
    head.set_weights(frozen.layers[1].get_weights())
    head.compile(case(), "mse")
    fit(frozen, 2)
    head.fit(np.tanh(X @ kernel), Y, 12, 2, shuffle=False, verbose=0)
    np.testing.assert_array_equal(frozen.layers[0].get_weights()[0], kernel)
    assert_close(weights(frozen), weights(head))


def test_mixed_float16_trains_and_an_overflow_changes_nothing(case):
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = network(case())
    finally:
        keras.mixed_precision.set_global_policy("float32")
    losses = fit(model, 10).history["loss"]
    assert losses[-1] < losses[0] * 0.7

    tracked = model.trainable_variables + model.optimizer.inner_optimizer.variables
    before = [v.numpy().copy() for v in tracked]
    model.fit(X, Y * 1e4, 24, verbose=0)
    for variable, value in zip(tracked, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)


def test_a_nan_loss_stays_visible_and_harms_nothing(case):
    model = network(case())
    before = weights(model)
    history = model.fit(X, Y * np.nan, 12, verbose=0)
    assert np.isnan(history.history["loss"][0])
    np.testing.assert_array_equal(weights(model), before)
