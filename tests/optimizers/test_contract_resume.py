"""The contract for stopping and resuming."""

import functools

import keras
import numpy as np
import pytest

from tests.support import fit, network, unwrapped, weights


@functools.cache
def uninterrupted(case):
    model = network(case())
    fit(model, 3)
    return weights(model)


def test_several_fits_and_a_saved_file_equal_one_fit(case, tmp_path):
    model = network(case())
    fit(model)
    model.save(tmp_path / "model.keras")
    fit(model)
    fit(model)
    np.testing.assert_array_equal(weights(model), uninterrupted(case))

    loaded = keras.saving.load_model(tmp_path / "model.keras")
    fit(loaded, 2)
    np.testing.assert_array_equal(weights(loaded), uninterrupted(case))


def test_backup_and_restore_in_a_fresh_model(case, tmp_path):
    def interrupt(epoch, logs):
        if epoch == 1:
            raise InterruptedError

    backup = functools.partial(keras.callbacks.BackupAndRestore, str(tmp_path))
    interrupter = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(InterruptedError):
        fit(network(case()), 3, callbacks=[backup(), interrupter])
    model = network(case())
    assert fit(model, 3, callbacks=[backup()]).epoch == [1, 2]
    np.testing.assert_array_equal(weights(model), uninterrupted(case))


def test_the_config_round_trips(case):
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    options = case.taken(restart=False, clipnorm=2.0, jit_compile=False)
    optimizer = case(schedule, name="mine", **options)
    copy = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    assert type(copy) is case.kind
    assert copy.get_config() == optimizer.get_config()
    assert {name: getattr(unwrapped(copy), name) for name in options} == options


@pytest.mark.backend("tensorflow")
def test_tensorflow_checkpoints(case, tmp_path):
    import tensorflow as tf

    first, second = network(case()), network(case())
    fit(first)
    path = tf.train.Checkpoint(model=first, optimizer=first.optimizer).save(tmp_path / "run")
    second.optimizer.build(second.trainable_variables)
    tf.train.Checkpoint(model=second, optimizer=second.optimizer).restore(path)
    fit(second, 2)
    np.testing.assert_array_equal(weights(second), uninterrupted(case))
