"""The look-ahead and trial points beside everything else that writes a model's weights."""

import itertools

import keras
import numpy as np
import pytest
from keras.callbacks import BackupAndRestore, EarlyStopping, ModelCheckpoint, SwapEMAWeights

import keras_geodesic as kg
from tests import oracles
from tests.support import (
    X,
    Y,
    assert_close,
    fit,
    network,
    network_gradients,
    values,
    weights,
)

VALIDATION_DATA = (X[:12], Y[:12])


def make_multi_optimizer(**options):
    by_path = {".*hidden.*": kg.SGeON(0.05, **options)}
    return keras.optimizers.MultiOptimizer(
        keras.optimizers.OptimizerMap(kg.GeON(0.05, **options), by_path)
    )


OPTIMIZER_FACTORIES = {
    "SGeON": lambda **options: kg.SGeON(0.1, **options),
    "loss-scale": lambda **options: keras.optimizers.LossScaleOptimizer(kg.SGeON(0.1, **options)),
    "multi": make_multi_optimizer,
    "AdaGeo": lambda **options: kg.AdaGeo(keras.optimizers.SGD(0.05, 0.5, **options), 3, 6, 4),
}


def with_each_optimizer(is_adageo_slow=True):
    marks = [pytest.mark.once, pytest.mark.slow] if is_adageo_slow else [pytest.mark.once]
    names = ["SGeON", "loss-scale", "multi", pytest.param("AdaGeo", marks=marks)]
    return pytest.mark.parametrize("name", names)


EPOCHS = 7  # of one batch each. The last one puts AdaGeo on a trial point.


def train(model, epochs=EPOCHS, callbacks=()):
    return fit(model, epochs, len(X), callbacks=callbacks, validation_data=VALIDATION_DATA).history


def compute_validation_loss(model):
    w1, b1, w2, b2 = model.get_weights()
    return np.mean((np.tanh(X[:12] @ w1 + b1) @ w2 + b2 - Y[:12]) ** 2)


def read_evaluation_weights(model):
    with model.optimizer.without_lookahead():
        return weights(model)


def make_state_resetter(model):
    """Returns a function that resets the model and its optimizer, which saves compiling again."""
    model.optimizer.build(model.trainable_variables)
    initial = [(v, np.array(v.numpy())) for v in model.variables + model.optimizer.variables]
    return lambda: [variable.assign(value) for variable, value in initial]


@with_each_optimizer(is_adageo_slow=False)
def test_early_stopping_and_checkpoints_keep_the_scored_weights_in_any_order(name, tmp_path):
    model = network(OPTIMIZER_FACTORIES[name]())
    reset_state = make_state_resetter(model)
    for order in itertools.permutations(range(3)):
        callbacks = [
            kg.WithoutLookahead(),
            EarlyStopping(patience=3, restore_best_weights=True),
            ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        ]
        reset_state()
        # After two epochs the best one is the last, so EarlyStopping assigns the same values.
        epochs = EPOCHS if order[1] else 2
        best_loss = min(train(model, epochs, [callbacks[i] for i in order])["val_loss"])
        for candidate in (model, keras.saving.load_model(tmp_path / "best.keras")):
            assert compute_validation_loss(candidate) == pytest.approx(best_loss, rel=1e-5)
            np.testing.assert_array_equal(read_evaluation_weights(candidate), weights(candidate))


@with_each_optimizer()
def test_a_backup_of_evaluation_weights_resumes_exactly(name, tmp_path):
    def interrupt(epoch, logs):
        if epoch == EPOCHS:
            raise InterruptedError

    model = network(OPTIMIZER_FACTORIES[name]())
    reset_state = make_state_resetter(model)
    train(model, EPOCHS + 3)
    expected = weights(model)

    reset_state()
    interrupter = keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)
    with pytest.raises(InterruptedError):
        train(model, 99, [kg.WithoutLookahead(), BackupAndRestore(str(tmp_path)), interrupter])
    reset_state()
    train(model, EPOCHS + 3, [kg.WithoutLookahead(), BackupAndRestore(str(tmp_path))])
    np.testing.assert_array_equal(weights(model), expected)


@with_each_optimizer()
def test_swapping_the_ema_in_either_order_changes_neither_training_nor_scores(name):
    model = network(OPTIMIZER_FACTORIES[name](use_ema=True, ema_momentum=0.7))
    reset_state = make_state_resetter(model)
    expected_losses, expected = train(model, callbacks=[SwapEMAWeights()]), weights(model)
    for callbacks in itertools.permutations([kg.WithoutLookahead(), SwapEMAWeights()]):
        reset_state()
        assert train(model, callbacks=list(callbacks)) == expected_losses
        np.testing.assert_array_equal(weights(model), expected)
        np.testing.assert_array_equal(read_evaluation_weights(model), expected)

        model.train_on_batch(X, Y)
        state = values(model.variables + model.optimizer.variables)
        model.evaluate(X, Y, verbose=0, callbacks=list(callbacks))
        # Keras swaps by addition on TensorFlow, which rounds.
        assert_close(values(model.variables + model.optimizer.variables), state, 1e-6)


def test_an_ema_that_is_not_swapped_in_does_not_stop_the_lookahead_being_removed():
    models = [network(kg.SGeON(0.1, use_ema=use_ema)) for use_ema in (True, False)]
    actual, expected = (fit(m, 2, **make_validation_options()).history["val_loss"] for m in models)
    assert_close(actual, expected)


def make_validation_options():
    return {"validation_data": VALIDATION_DATA, "callbacks": [kg.WithoutLookahead()]}


@with_each_optimizer()
def test_assigned_weights_are_kept_and_not_shifted(name):
    model = network(OPTIMIZER_FACTORIES[name]())
    for _ in range(EPOCHS):
        model.train_on_batch(X, Y)
    training_weights, assigned = weights(model), [2 * w + 1 for w in model.get_weights()]
    with model.optimizer.without_lookahead():
        evaluation_weights = weights(model)
        assert np.abs(evaluation_weights - training_weights).max() > 1e-3
        np.testing.assert_array_equal(read_evaluation_weights(model), evaluation_weights)
        np.testing.assert_array_equal(weights(model), evaluation_weights)
        model.set_weights(assigned)
    np.testing.assert_array_equal(weights(model), oracles.flat(assigned))
    np.testing.assert_array_equal(read_evaluation_weights(model), oracles.flat(assigned))


def test_a_frozen_layer_is_not_shifted():
    model = network(kg.SGeON(0.1))
    fit(model)
    model.layers[0].trainable = False
    model.compile(model.optimizer, "mse")
    frozen, trainable = values(model.layers[0].weights), weights(model)
    with model.optimizer.without_lookahead():
        np.testing.assert_array_equal(values(model.layers[0].weights), frozen)
        assert np.abs(weights(model) - trainable).max() > 1e-3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("constraint", [None, keras.constraints.NonNeg()], ids=["free", "non-neg"])
def test_the_lookahead_is_removed_after_a_compiled_train_step(dtype, constraint, tmp_path):
    layer = keras.layers.Dense(4000, kernel_constraint=constraint, dtype=dtype)
    model = keras.Sequential([keras.Input((5,)), layer, keras.layers.Dense(2)])
    model.compile(kg.SGeON(0.5), "mse", jit_compile=keras.backend.backend() != "torch")
    fit(model)
    training_weights = weights(model)
    with model.optimizer.without_lookahead():
        assert 0.25 < np.linalg.norm(weights(model) - training_weights) < 1
        assert constraint is None or layer.kernel.numpy().min() >= 0
        model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.optimizer.restore_training_weights()
    np.testing.assert_array_equal(weights(loaded), training_weights)


def test_the_block_works_under_mixed_float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = network(kg.SGeON(0.1))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    initial = weights(model)
    model.train_on_batch(X, Y)
    assert np.linalg.norm(weights(model) - initial) == pytest.approx(0.199, rel=1e-4)
    assert np.linalg.norm(read_evaluation_weights(model) - initial) == pytest.approx(0.1, rel=1e-4)


@pytest.mark.backend("tensorflow")
def test_callbacks_take_the_optimizers_of_a_custom_train_step():
    import tensorflow as tf

    class TwoOptimizerModel(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape(persistent=True) as tape:
                loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
            for layer, optimizer in zip(self.layers, optimizers, strict=True):
                optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)
            return {}

    optimizers = [kg.SGeON(0.1, name="first"), kg.SGeON(0.1, name="second")]
    model = TwoOptimizerModel([keras.Input((5,)), *network("sgd").layers])
    model.compile(loss="mse")
    callbacks = [EarlyStopping(restore_best_weights=True)]
    callbacks += [make(o) for o in optimizers for make in (kg.WithoutLookahead, kg.GammaLogger)]
    initial = weights(model)
    history = train(model, 1, callbacks)
    assert history["gamma"] == history["second_gamma"] == [1]
    assert compute_validation_loss(model) == pytest.approx(history["val_loss"][0], rel=1e-5)
    assert np.linalg.norm(weights(model) - initial) == pytest.approx(0.1 * 2**0.5, rel=1e-4)
    with pytest.raises(ValueError, match="pass one as `optimizer`"):
        train(model, 1, [kg.WithoutLookahead()])


class ReferenceRun:
    """A model beside a float64 oracle. Each public method is an operation on both."""

    RATE = 0.05

    def __init__(self, rng, directory):
        self.rng, self.path = rng, directory / "model.keras"
        self.model = network(kg.SGeON(self.RATE))
        self.oracle = oracles.SGeO(self.model.get_weights(), lookahead=0.99)
        self.evaluation_weights = self.oracle.theta

    def fit(self, **options):
        fit(self.model, 1, len(X), **options)
        self.oracle.step(network_gradients(self.oracle.phi, X, Y), self.RATE)
        self.evaluation_weights = self.oracle.theta

    def fit_with_validation(self):
        self.fit(**make_validation_options())

    def evaluate(self):
        self.model.evaluate(X, Y, verbose=0, callbacks=[kg.WithoutLookahead()])

    def set_weights(self):
        assigned = [self.rng.normal(0, 0.5, w.shape) for w in self.model.weights]
        self.model.set_weights(assigned)
        self.evaluation_weights = oracles.flat(assigned)
        self.oracle.theta = self.evaluation_weights - self.oracle.lookahead * self.oracle.d

    def set_weights_in_block(self):
        with self.model.optimizer.without_lookahead():
            self.set_weights()

    def save_and_load(self):
        if self.model.optimizer.built:
            self.model.save(self.path)
            self.model = keras.saving.load_model(self.path)

    def save_in_block_and_load(self):
        with self.model.optimizer.without_lookahead():
            self.save_and_load()
        assert_close(weights(self.model), self.evaluation_weights)
        assert_close(read_evaluation_weights(self.model), self.evaluation_weights)
        self.fit_with_validation()


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 12))]
)
def test_random_sequences_of_operations_follow_the_oracle(seed, tmp_path):
    rng = np.random.default_rng(seed)
    run = ReferenceRun(rng, tmp_path)
    names = [name for name in vars(ReferenceRun) if name[0].islower()]
    for name in rng.permutation([*names, *names[:5], "fit"]):
        getattr(run, name)()
        assert_close(weights(run.model), run.oracle.phi)
        assert_close(read_evaluation_weights(run.model), run.evaluation_weights)
