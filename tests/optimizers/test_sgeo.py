from functools import partial

import keras
import numpy as np
import pytest

import keras_geodesic as kg
from tests import oracles
from tests.support import CASES, assert_close, fit, network, values, weights

both = pytest.mark.parametrize("make", [kg.SGeO, kg.SGeON])


def descend_round_bowl(optimizer, start, steps):
    x = keras.Variable(np.array(start, "float32"))
    for _ in range(steps):
        optimizer.apply([x.numpy()], [x])
    return np.linalg.norm(x.numpy())


@both
@pytest.mark.parametrize("start", [[2.0], [1.0, 1.0], np.linspace(-0.3, 0.4, 50)], ids=len)
def test_the_defaults_converge_on_a_round_bowl(make, start):
    assert descend_round_bowl(make(), start, 600) < 1e-4


def test_a_given_rate_is_not_annealed():
    assert descend_round_bowl(kg.SGeON(0.01), [0.305], 100) > 1e-3


def test_annealed_steps_match_the_oracle():
    start = np.linspace(-0.002, 0.003, 50).astype("float32")
    x, optimizer = keras.Variable(start), kg.SGeON()
    oracle, curvatures = oracles.AnnealedSGeO([start], lookahead=0.99), np.geomspace(1, 30, 50)
    for _ in range(15):  # given the same gradients, each step multiplies rounding errors by γ
        gradient = (curvatures * x.numpy()).astype("float32")
        optimizer.apply([gradient], [x])
        assert_close(x.numpy(), oracle.step([gradient], 0.01), 1e-6)
    assert oracle.log_step_scale < -0.1


@both
@pytest.mark.once
def test_the_defaults_solve_a_physics_informed_network(make):
    """`u'' = −π² sin πx` with `u(±1) = 0`, whose solution is `sin πx`."""
    import tensorflow as tf

    keras.utils.set_random_seed(5)
    hidden_layers = [keras.layers.Dense(24, "tanh") for _ in range(2)]
    model = keras.Sequential([keras.Input((1,)), *hidden_layers, keras.layers.Dense(1)])
    x, optimizer = tf.linspace([-1.0], [1.0], 50), make()
    optimizer.build(model.trainable_variables)

    @tf.function(jit_compile=True, autograph=False)
    def train_step():
        u = model(x)
        (curvature,) = tf.gradients(tf.gradients(u, x), x)
        residual = curvature + np.pi**2 * tf.sin(np.pi * x)
        loss = tf.reduce_mean(residual**2) + tf.reduce_mean(u[::49] ** 2)
        optimizer.apply(tf.gradients(loss, [v.value for v in model.trainable_variables]))

    for _ in range(3000):
        train_step()
    solution = np.sin(np.pi * x)
    assert np.linalg.norm(model(x) - solution) < 0.01 * np.linalg.norm(solution)


def test_the_papers_recurrence_runs_away_on_one_weight():
    assert descend_round_bowl(kg.SGeO(0.1, restart=False), [1.0], 50) == pytest.approx(4, rel=1e-4)


@both
def test_it_stops_where_the_gradient_vanishes(make):
    x, optimizer = keras.Variable([0.0, 0.0]), make(1.0)
    optimizer.apply([np.array([3.0, 4.0], "float32")], [x])
    for _ in range(3):
        optimizer.apply([np.zeros(2, "float32")], [x])
    assert_close(x.numpy(), [-0.6, -0.8])


@pytest.mark.parametrize(("size", "rate"), [(1, 0.01), (10**4, 0.05), (10**6, 0.25)])
def test_the_default_rate_follows_the_number_of_weights(size, rate):
    optimizer = kg.SGeON()
    assert kg.SGeON.from_config(optimizer.get_config()).get_config()["learning_rate"] is None
    optimizer.build([keras.Variable(np.zeros(size, "float32"))])
    assert optimizer.get_config()["learning_rate"] == pytest.approx(rate)


def test_a_default_rate_can_be_read_before_building_and_a_rate_set_then_is_kept():
    optimizer, rate = kg.SGeO(), 0.1
    assert float(optimizer.learning_rate.numpy()) == pytest.approx(rate, rel=1e-5)
    optimizer.learning_rate = rate
    optimizer.build([keras.Variable("zeros", (10**6,))])
    assert optimizer.get_config()["learning_rate"] == pytest.approx(rate)


def test_the_default_rate_holds_through_fit_scheduling_and_saving(tmp_path):
    model = network(kg.SGeON())
    expected = CASES[1].fit_oracle(model.get_weights(), [0.01] * 2 + [0.005] * 4)[-1]
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / (1 + epoch))
    fit(model, 2, callbacks=[scheduler])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    fit(loaded)
    assert_close(weights(loaded), expected)


def test_a_rate_set_before_building_is_kept():
    optimizer = kg.SGeO()
    optimizer.learning_rate = 0.25
    optimizer.build([keras.Variable([1.0])])
    assert optimizer.get_config()["learning_rate"] == 0.25


@pytest.mark.backend("tensorflow")
def test_the_default_rate_is_set_on_each_replica_and_checkpointed(mirrored, tmp_path):
    import tensorflow as tf

    with mirrored.scope():
        model = network(kg.SGeON())
    fit(model)
    rates = mirrored.experimental_local_results(model.optimizer.learning_rate.value)
    assert values(rates) == pytest.approx([0.01, 0.01])
    path = tf.train.Checkpoint(optimizer=model.optimizer).save(tmp_path / "run")
    restored = kg.SGeON()
    restored.build(network("sgd").trainable_variables)
    tf.train.Checkpoint(optimizer=restored).restore(path).assert_existing_objects_matched()
    np.testing.assert_array_equal(values(restored.variables), values(model.optimizer.variables))


@pytest.mark.parametrize(
    ("with_lookahead", "without_lookahead"),
    [(kg.SGeON, kg.SGeO), (partial(kg.GeON, alpha=0.8), kg.GeO)],
    ids=["SGeON", "GeON"],
)
def test_a_lookahead_of_zero_is_the_plain_method(with_lookahead, without_lookahead):
    models = network(with_lookahead(0.03, lookahead=0)), network(without_lookahead(0.03))
    for model in models:
        fit(model, 2)
    np.testing.assert_array_equal(*map(weights, models))


@pytest.mark.parametrize("make", [kg.SGeO, kg.GeO, kg.WhitenedSGeO])
def test_an_optimizer_with_a_fixed_lookahead_names_the_alternatives(make):
    with pytest.raises(ValueError, match=r"SGeON\(lookahead=.*without_lookahead.*lookahead=0"):
        make(0.1, lookahead=0)


@pytest.mark.parametrize("name", ["WhitenedSGeO", "sgeon"])
def test_keras_finds_an_optimizer_by_name(name):
    assert type(keras.optimizers.get(name)).__name__.lower() == name.lower()


@both
def test_state_is_one_copy_of_the_weights(make):
    optimizer = make()
    optimizer.build([keras.Variable(np.zeros((100, 100), "float32"))])
    assert 10_000 <= values(optimizer.variables).size < 10_010


def test_steps_keep_their_length_against_a_steady_headwind():
    """At c = 0.8 an error in the predicted ‖d‖ more than doubles every step."""
    rng = np.random.default_rng(0)
    x, optimizer = keras.Variable(np.zeros(20, "float32")), kg.SGeO(0.01)
    optimizer.apply([rng.normal(size=20).astype("float32")], [x])
    step = x.numpy().copy()
    for _ in range(60):
        along, sideways, before = oracles.unit(step), rng.normal(size=20), x.numpy().copy()
        sideways = oracles.unit(sideways - sideways @ along * along)
        optimizer.apply([(0.8 * along + 0.6 * sideways).astype("float32")], [x])
        step = x.numpy() - before
        assert np.linalg.norm(step) == pytest.approx(0.01 * np.hypot(1, 0.6), rel=1e-4)


def test_steps_on_some_variables_then_on_all():
    a, b, optimizer = keras.Variable([0.0]), keras.Variable([0.0]), kg.SGeO(1.0)
    one = np.ones(1, "float32")
    optimizer.apply([3 * one, 4 * one], [a, b])  # d = (-0.6, -0.8)
    optimizer.apply([one], [a])  # d = (-1, -0.8)
    optimizer.apply([one, 0 * one], [a, b])
    along = oracles.unit(np.array([-1, -0.8]))
    assert_close(values([a, b]), np.array([-1.6, -0.8]) + (1 + along[0]) * along - [1, 0])
