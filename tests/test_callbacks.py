import keras
import numpy as np
import pytest

import keras_geodesic as kg
from tests.support import X, Y, assert_close, fit, network, network_gradients, weights


def oracle_epochs(case, model, epochs):
    """Each epoch's mean γ and final θ."""
    oracle = case.oracle(model.get_weights())
    for _ in range(epochs):
        gammas = []
        for rows in (slice(12), slice(12, 24)):
            oracle.step(network_gradients(oracle.phi, X[rows], Y[rows]), case.rate)
            gammas.append(oracle.gamma)
        yield np.mean(gammas), oracle.theta


@pytest.mark.needs("restart")  # which marks the geodesic ones
def test_gamma_and_validation_without_the_lookahead(case):
    model = network(case())
    gammas, thetas = zip(*oracle_epochs(case, model, 3), strict=True)
    validated = []
    spy = keras.callbacks.LambdaCallback()
    spy.on_test_begin = lambda logs=None: validated.append(weights(spy.model))
    callbacks = [kg.GammaLogger(), kg.WithoutLookahead(), spy]
    history = fit(model, 3, validation_data=(X, Y), callbacks=callbacks)
    assert_close(history.history["gamma"], gammas)
    assert_close(validated, thetas)

    ahead = weights(model)
    predictions = model.predict(X, callbacks=[kg.WithoutLookahead()], verbose=0)
    with pytest.raises(InterruptedError), model.optimizer.without_lookahead():
        assert_close(weights(model), thetas[-1])
        assert_close(keras.ops.convert_to_numpy(model(X)), predictions)
        raise InterruptedError
    np.testing.assert_array_equal(weights(model), ahead)


def test_training_inside_the_block_is_kept():
    model = network(kg.SGeON())
    fit(model)
    with model.optimizer.without_lookahead():
        fit(model)
        trained = weights(model)
    np.testing.assert_array_equal(weights(model), trained)


def test_gamma_is_logged_under_loss_scaling():
    model = network(keras.optimizers.LossScaleOptimizer(kg.SGeO(), initial_scale=8.0))
    assert fit(model, batch_size=24, callbacks=[kg.GammaLogger()]).history["gamma"] == [1]


@pytest.mark.parametrize("callback", [kg.GammaLogger, kg.WithoutLookahead])
def test_another_optimizer_is_refused_before_training(callback):
    model = network("adam")
    before = weights(model)
    with pytest.raises(ValueError, match="geodesic optimizer.*Adam"):
        fit(model, callbacks=[callback()])
    np.testing.assert_array_equal(weights(model), before)
