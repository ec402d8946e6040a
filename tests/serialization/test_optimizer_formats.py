"""Optimizers that earlier releases saved load whole, and resume on the same path."""

import itertools

import keras
import numpy as np
import pytest

import keras_geodesic as kg
from keras_geodesic.serialization.optimizer_formats import UpdateCountSchedule
from tests.saved import FIXTURE_DIRECTORY, scenarios
from tests.support import assert_close, fit, network, values, weights

VERSIONS = ("0.2.0", "0.3.0.dev0")
SLOW_SCENARIOS = ("AdaGeo-poster", "AdaGeo-ema", "AdaGeo-ema-loss-scale", "AdaGeo-SGeON")
"""Each takes seconds to compile its latent phase."""


def list_scenarios(is_default):
    """Each version and scenario. Those for which `is_default` is false are marked as slow."""
    for version, name in itertools.product(VERSIONS, scenarios.OPTIMIZER_FACTORIES):
        marks = [pytest.mark.once] if name in scenarios.TENSORFLOW_OPTIMIZERS else []
        marks += [] if is_default(version, name) else [pytest.mark.slow]
        yield pytest.param(FIXTURE_DIRECTORY / version, name, marks=marks, id=f"{version}-{name}")


def assert_resumes(model, directory, name, prefix=""):
    with np.load(directory / f"{name}.npz") as expected:
        np.testing.assert_array_equal(weights(model), expected[f"{prefix}weights"])
        if "evaluation_weights" in expected:
            with model.optimizer.without_lookahead():
                key = f"{prefix}weights" if prefix else "evaluation_weights"
                assert_close(weights(model), expected[key])
        scenarios.train_steps(model, scenarios.RESUMED_STEPS)
        assert_close(weights(model), expected[f"{prefix}resumed_weights"])


def make_upgraded_model(version, name):
    """The scenario's model with a built optimizer, after the changelog's upgrade steps."""
    optimizer = scenarios.OPTIMIZER_FACTORIES[name]()
    if version == "0.2.0" and name.endswith("accumulation"):
        optimizer.learning_rate = UpdateCountSchedule(scenarios.make_schedule(), 2)
    if version == "0.2.0" and name == "SGeON-default":
        optimizer.anneal = False
    model = network(optimizer)
    optimizer.build(model.trainable_variables)
    return model


def test_a_model_saved_after_one_epoch_loads_whole_and_resumes(case):
    files = sorted(FIXTURE_DIRECTORY.glob(f"{case.name}-*.keras"))
    assert files
    for file in files:
        model = keras.saving.load_model(file)
        with np.load(file.with_suffix(".npz")) as expected:
            assert type(model.optimizer) is case.kind
            np.testing.assert_array_equal(values(model.optimizer.variables), expected["state"])
            fit(model)
            assert_close(weights(model), expected["weights_an_epoch_later"])


@pytest.mark.parametrize(
    ("directory", "name"),
    list(list_scenarios(lambda version, name: version == "0.2.0" and name not in SLOW_SCENARIOS)),
)
def test_a_keras_file_resumes_after_saving_again(directory, name, tmp_path):
    keras.saving.load_model(directory / f"{name}.keras").save(tmp_path / "model.keras")
    assert_resumes(keras.saving.load_model(tmp_path / "model.keras"), directory, name)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "name", ["SGeON-ema", pytest.param("AdaGeo-latent", marks=[pytest.mark.once, pytest.mark.slow])]
)
def test_a_model_saved_after_finalizing_resumes(version, name):
    model = keras.saving.load_model(FIXTURE_DIRECTORY / version / f"{name}-finalized.keras")
    assert_resumes(model, FIXTURE_DIRECTORY / version, name, "finalized_")


def test_a_model_saved_at_its_evaluation_weights_resumes():
    directory = FIXTURE_DIRECTORY / "0.3.0.dev0"
    model = keras.saving.load_model(directory / "SGeON-default-evaluation.keras")
    with np.load(directory / "SGeON-default.npz") as expected:
        np.testing.assert_array_equal(weights(model), expected["evaluation_weights"])
    model.optimizer.restore_training_weights()
    assert_resumes(model, directory, "SGeON-default")


@pytest.mark.once
@pytest.mark.parametrize(
    ("directory", "name"), list(list_scenarios(lambda version, name: name == "SGeON-loss-scale"))
)
def test_a_weights_file_and_a_checkpoint_resume(directory, name):
    import tensorflow as tf

    model = make_upgraded_model(directory.name, name)
    model.load_weights(directory / f"{name}.weights.h5")
    assert_resumes(model, directory, name)
    if (directory.name, name) != ("0.2.0", "SGeON-default"):  # which could not be checkpointed
        checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
        checkpoint.read(directory / name).assert_existing_objects_matched()
        assert_resumes(model, directory, name)


@pytest.mark.once
def test_loss_scaling_keeps_its_state_around_a_migrated_optimizer():
    model = keras.saving.load_model(FIXTURE_DIRECTORY / "0.2.0/AdaGeo-ema-loss-scale.keras")
    assert int(model.optimizer.step_counter) == scenarios.TRAINING_STEPS
    assert int(model.optimizer.iterations) == scenarios.TRAINING_STEPS


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format_version=99.*Upgrade"):
        kg.SGeO.from_config(kg.SGeO().get_config() | {"format_version": 99})
