"""The contract under `model.fit`, across AdaGeo's phases, and its arguments."""

import functools
import re

import keras
import numpy as np
import pytest
import tensorflow_probability as tfp

import keras_geodesic as kg
from tests.support import X, Y, assert_close, fit, network, values, weights

EPOCHS = 16  # of one batch each


def optimizer():
    return kg.AdaGeo(keras.optimizers.SGD(0.05, 0.5), 3, 6, 4)


def train(model, epochs=EPOCHS, callbacks=(), **options):
    """The history, and the weights after each step."""
    path = []
    spy = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: path.append(weights(model)))
    callbacks = [kg.LatentLogger(), spy, *callbacks]
    return fit(model, epochs, len(X), callbacks=callbacks, **options).history, np.array(path)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A run in graph mode, saved after every step."""
    folder, model = tmp_path_factory.mktemp("checkpoints"), network(optimizer())
    saver = keras.callbacks.ModelCheckpoint(folder / "{epoch}.keras")
    history, path = train(model, callbacks=[saver])
    return history, path, folder, model


def test_the_logs_count_latent_steps_and_validation_sees_accepted_points(reference):
    model = network(optimizer())
    history, _ = train(model, callbacks=[kg.WithoutLookahead()], validation_data=(X, Y))
    np.testing.assert_array_equal(weights(model), weights(reference[3]))
    assert history["latent_steps"][:8] == [0] * 7 + [1]
    assert sum(history["latent_steps"]) == model.optimizer.latent_steps_taken
    assert sum(history["latent_accepted"]) == model.optimizer.latent_steps_accepted > 1
    assert history["val_loss"][6] == history["val_loss"][5]


@pytest.mark.parametrize("mode", [{"run_eagerly": True}, {"jit_compile": True}], ids=str)
def test_execution_modes_agree_and_fit_does_not_end_on_a_trial_point(reference, mode):
    model = network(optimizer(), **mode)
    assert_close(train(model, 7)[1], reference[1][:7], 1e-3)
    assert_close(weights(model), reference[1][5])  # the seventh step went to a trial point


@pytest.mark.parametrize("step", [3, 7], ids=["classic", "latent"])
def test_a_saved_model_resumes_exactly_from_the_middle_of_a_phase(reference, step):
    _, path, folder, _ = reference
    model = keras.saving.load_model(folder / f"{step}.keras")
    np.testing.assert_array_equal(train(model, EPOCHS - step)[1], path[step:])


def test_two_replicas_with_accumulation_equal_one_device(reference, mirrored):
    with mirrored.scope():
        wrapped = keras.optimizers.SGD(0.05, 0.5, gradient_accumulation_steps=2)
        model = network(kg.AdaGeo(wrapped, 3, 6, 4))
    fit(model, 8, len(X) // 2)
    assert_close(weights(model), reference[1][7], 1e-3)
    for variable in model.trainable_variables:
        np.testing.assert_array_equal(*mirrored.experimental_local_results(variable.value))


def test_latent_steps_leave_a_frozen_layer_alone():
    model = network(optimizer())
    train(model, 5)
    model.layers[0].trainable = False
    model.compile(model.optimizer, "mse")
    expected = values(model.layers[0].weights)
    train(model)
    assert model.optimizer.latent_steps_taken > 0
    np.testing.assert_array_equal(values(model.layers[0].weights), expected)


@pytest.mark.parametrize("name", ["adam", "WhitenedSGeO", "sgeon", "muon", "nadam"])
def test_classic_steps_are_those_of_the_optimizer_that_is_named(name):
    wrapper = kg.AdaGeo(name)
    alone = type(wrapper.wrapped_optimizer)()
    assert type(alone).__name__.lower() == name.lower()
    first, second = (keras.Variable(X) for _ in range(2))
    for _ in range(3):
        wrapper.apply([first.numpy() ** 3], [first])
        alone.apply([second.numpy() ** 3], [second])
    assert_close(values([first]), values([second]))


def test_a_kernel_survives_the_config():
    kernels = tfp.math.psd_kernels
    kernel = kernels.MaternFiveHalves(2.0, 3.0) + kernels.Linear()
    original = kg.AdaGeo("sgd", 2, 5, 7, kernel, method="poster", latent_learning_rate=0.5)
    config = keras.optimizers.deserialize(keras.optimizers.serialize(original)).get_config()
    assert config == original.get_config()
    assert "MaternFiveHalves" in str(config["kernel"]) and config["latent_steps"] == 7


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("optimizer", "no such optimizer"),
        ("optimizer", keras.optimizers.SGD),
        ("latent_dim", 0),
        ("observed_steps", 9),
        ("observed_steps", 10_000),
        ("latent_steps", 1.5),
        ("kernel", "rbf"),
        ("method", "newton"),
        ("latent_learning_rate", 0.1),
        ("fit_steps", -1),
        ("max_history_gb", 0),
    ],
)
def test_bad_arguments(name, value):
    with pytest.raises(ValueError, match=re.escape(f"{name}={value!r}")):
        functools.partial(kg.AdaGeo, optimizer="sgd")(**{name: value})


def test_a_history_past_the_limit_is_refused_before_it_is_allocated():
    wrapper = kg.AdaGeo("sgd")
    before = len(wrapper.variables)
    with pytest.raises(ValueError, match="4.27 GB: 89 copies.*Lower observed_steps=20"):
        wrapper.build([keras.Variable(np.zeros(12_000_000, "float32"))])
    assert len(wrapper.variables) == before
