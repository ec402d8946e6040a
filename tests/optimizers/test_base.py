"""Keras still calls the private hooks that we override."""

import keras
import pytest

import keras_geodesic as kg
from keras_geodesic.optimizers.base import WholeModelOptimizer
from tests.support import fit, network

HOOKS = [
    name
    for name in vars(WholeModelOptimizer)
    if name.startswith("_") and "__" not in name and hasattr(keras.optimizers.Optimizer, name)
]


def test_keras_calls_every_private_override(monkeypatch):
    called = set()

    def spy(name, method):
        return lambda *args: (called.add(name), method(*args))[1]

    for name in HOOKS:
        monkeypatch.setattr(WholeModelOptimizer, name, spy(name, getattr(kg.SGeO, name)))
    fit(network(kg.SGeO(gradient_accumulation_steps=2)))
    expected = {
        "_apply_weight_decay",
        "_backend_apply_gradients",
        "_backend_increment_gradient_accumulators",
        "_backend_update_step",
        "_clip_gradients",
    }
    assert set(HOOKS) == expected
    if keras.backend.backend() == "jax":  # JAX accumulates without this hook
        expected.remove("_backend_increment_gradient_accumulators")
    assert called == expected


def test_variables_that_keras_overwrites_take_no_steps(case):
    """float8 layers keep their scales this way."""
    scale, weight = keras.Variable([1.0]), keras.Variable([1.0, 2.0])
    scale.overwrite_with_gradient = True
    gradients = [keras.ops.convert_to_tensor(g) for g in ([7.0], [3.0, 4.0])]
    case().apply(gradients, [scale, weight])
    assert scale.numpy() == 7
    assert weight.numpy() == pytest.approx(case.oracle([[1, 2]]).step([[3, 4]], case.rate))
