import math

import keras
import numpy as np
import pytest

import keras_geodesic as kg
from benchmarks import zoo
from keras_geodesic.problems import autoencoders
from tests import oracles, saved
from tests.support import assert_close, random_arrays, values


def state_size(optimizer, shapes):
    optimizer.build([keras.Variable("zeros", shape, name=name) for name, shape in shapes])
    return sum(math.prod(v.shape) for v in optimizer.variables)


def test_low_rank_whitening_matches_the_oracle_on_ill_conditioned_gradients():
    shapes = [(40, 12), (12, 3), (3,)]
    start = random_arrays(shapes, 0)
    variables, oracle = [keras.Variable(w) for w in start], oracles.WhitenedSGeO(start, rank=4)
    optimizer = kg.WhitenedSGeO(0.01, rank=4)
    for step in range(30):
        gradients = random_arrays(shapes, step + 1)
        gradients[0] += 30 * gradients[0][0]  # one dominant input direction
        optimizer.apply(gradients, variables)
        assert_close(values(variables), oracle.step(gradients, 0.01), 2e-4)


@pytest.mark.parametrize("scale", [1.0, 1e-25, 1e25])
def test_stacked_kernels_and_tables_match_the_oracle_and_are_saved_in_the_models_order(scale):
    shapes = [(9, 6), (6,), (1100, 3), (6, 5), (9, 6), (400, 330), (6, 5), (9, 6), (400, 330)]
    start = random_arrays(shapes, 0)
    variables = [keras.Variable(w, name="embeddings" if len(w) > 1024 else "w") for w in start]
    optimizer, oracle = kg.WhitenedSGeO(0.01, rank=4), oracles.WhitenedSGeO(start, rank=4)
    for step in range(12):
        gradients = [(i + 1) * g for i, g in enumerate(random_arrays(shapes, step + 1, scale))]
        gradients[2][np.arange(1100) % 5 != step % 4] = 0
        optimizer.apply(gradients, variables)
        assert_close(values(variables), oracle.step(gradients, 0.01), 2e-4)

    stored = {v.name: v.numpy() for v in optimizer.variables}
    states = [state for state in oracle.states if "columns" in state]
    columns = np.concatenate([state["columns"] for state in states]) / (1 - 0.95**12)
    assert_close(stored["columns"], columns, 1e-3)
    for k, state in enumerate(states):
        if "q" in state:
            assert_close(abs(stored[f"basis_{k}"]), abs(state["q"]), 1e-3)


def test_a_deep_model_from_the_first_release_loads_whole_and_trains_on():
    model = keras.saving.load_model(saved.FIXTURE_DIRECTORY / "deep-0.1.0.keras")
    with np.load(saved.FIXTURE_DIRECTORY / "deep-0.1.0.npz") as expected:
        np.testing.assert_array_equal(values(model.optimizer.variables), expected["state"])
        assert not model.optimizer.anneal
        losses = model.fit(*saved.tokens(), 24, 5, shuffle=False, verbose=0).history["loss"]
        np.testing.assert_allclose(losses, expected["losses"], rtol=0.1)


@pytest.mark.parametrize("shapes", [[(60, 50)], [(3000,)]], ids=["kernel", "vector"])
def test_the_rate_is_the_rms_step_per_weight(shapes):
    variables, optimizer = [keras.Variable("zeros", s) for s in shapes], kg.WhitenedSGeO(0.01)
    for step in range(30):
        with optimizer.without_lookahead():
            before = values(variables)
        optimizer.apply(random_arrays(shapes, step), variables)
    with optimizer.without_lookahead():
        assert np.sqrt(np.mean((values(variables) - before) ** 2)) == pytest.approx(0.01, rel=0.15)


@pytest.mark.once
@pytest.mark.parametrize(("name", "share"), [("kernel", 0.5), ("embeddings", 1.0)])
def test_the_default_step_starts_shorter_with_many_weights_outside_tables(name, share):
    steps = []
    for optimizer in (kg.WhitenedSGeO(), kg.WhitenedSGeO(0.001)):
        x = keras.Variable("zeros", (2000, 1000), name=name)
        optimizer.apply(random_arrays([x.shape], 0), [x])
        steps.append(np.linalg.norm(x.numpy()))
    assert steps[0] == pytest.approx(share * steps[1], rel=1e-3)


def test_the_default_anneals_under_noise_and_recovers_on_a_slope_as_the_oracle_does():
    x, oracle = keras.Variable("zeros", (400,)), oracles.WhitenedSGeO([np.zeros(400)], anneal=True)
    optimizer, gains = kg.WhitenedSGeO.from_config(kg.WhitenedSGeO().get_config()), []
    for step in range(250):
        gradient = 1000 * oracle.phi + random_arrays([(400,)], step)[0] + 1000 * (step >= 150)
        optimizer.apply([gradient.astype("float32")], [x])
        assert_close(x.numpy(), oracle.step([gradient], 0.001))
        gains.append(np.exp(oracle.log_gain))
    assert 0.09 < min(gains) <= gains[149] < 0.15
    assert gains[-1] == 1


def test_an_unread_table_does_not_lengthen_the_other_weights_steps():
    table = keras.Variable("zeros", (20_000, 8), name="embeddings")
    kernel, optimizer = keras.Variable("zeros", (30, 30)), kg.WhitenedSGeO(0.01)
    for step in range(10):
        before = kernel.numpy().copy()
        optimizer.apply(
            [np.zeros(table.shape, "f"), *random_arrays([(30, 30)], step)], [table, kernel]
        )
    assert 0.005 < np.sqrt(np.mean((kernel.numpy() - before) ** 2)) < 0.025
    assert not table.numpy().any()


def test_dead_units_and_rank_one_gradients_stay_finite():
    left, right = random_arrays([(70, 1), (1, 40)], 0)
    left[:10], right[:, :10] = 0, 0
    kernel, optimizer = keras.Variable("zeros", (70, 40)), kg.WhitenedSGeO()
    for gradient in [left @ right] * 40 + [0 * left @ right] * 10 + [left @ right] * 5:
        optimizer.apply([gradient], [kernel])
        assert np.isfinite(values([kernel, *optimizer.variables])).all()
    assert not kernel.numpy()[:, :10].any()
    assert np.sum(kernel.numpy() * (left @ right)) < 0
    assert np.abs(kernel.numpy()).max() < 1


@pytest.mark.once
def test_state_is_small_and_never_grows_with_the_square_of_a_width():
    model = autoencoders.AUTOENCODERS["mnist"].model()
    shapes = [(v.name, v.shape) for v in model.trainable_variables]
    assert state_size(kg.WhitenedSGeO(), shapes) < 0.75 * 2 * model.count_params()
    assert state_size(kg.WhitenedSGeO(), [("kernel", (50_000, 2)), ("kernel", (2, 50_000))]) < 2e6
    assert state_size(kg.WhitenedSGeO(), [("embeddings", (100_000, 16))]) < 1.1 * 100_000 * 16


@pytest.mark.once
@pytest.mark.parametrize("name", zoo.ZOO)
def test_the_defaults_beat_adams_on_each_kind_of_weight(name):
    """At two points, since a loss that has reached zero flickers with rounding."""
    ours, adams = (zoo.held_out_losses(name, o, [200, 400], 7) for o in (kg.WhitenedSGeO(), "adam"))
    assert sum(ours) < sum(adams)
    assert ours[-1] < max(adams[-1], 0.02)


@pytest.mark.once
def test_it_settles_at_a_minimum_and_leaves_when_the_minimum_moves():
    x, optimizer = keras.Variable([0.5, -0.2, 0.1]), kg.WhitenedSGeO(0.01)
    for target in (0.0, 1.0):
        for _ in range(700):
            optimizer.apply([(x.numpy() - target) * np.array([1, 10, 100], "float32")], [x])
        assert np.abs(x.numpy() - target).max() < 1e-4


@pytest.mark.once
@pytest.mark.parametrize("size", [2, 10, 100])
def test_a_constant_rate_converges_in_a_narrow_valley(size):
    curvatures = np.geomspace(1, 100, size, dtype="float32")
    x, optimizer = keras.Variable(random_arrays([(size,)], 5, 0.3)[0]), kg.WhitenedSGeO(0.01)
    for _ in range(1000):
        optimizer.apply([curvatures * x.numpy()], [x])
    assert np.abs(x.numpy()).max() < 1e-4
