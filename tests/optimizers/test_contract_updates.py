"""The contract for single updates: every optimizer against its float64 oracle."""

import contextlib

import keras
import numpy as np
import pytest

from tests.oracles import flat
from tests.support import assert_close, random_arrays, unwrapped, values

SHAPES = [(5, 6), (6,), (), (2, 3, 4)]


def variables_and_oracle(case, shapes=SHAPES, dtype="float32", **options):
    start = random_arrays(shapes, seed=0)
    return [keras.Variable(w, dtype=dtype) for w in start], case.oracle(start, **options)


@pytest.mark.parametrize("restart", [True, False])
def test_each_update_matches_the_oracle(case, restart):
    """A noisy bowl, with a tensor large enough to take the large tensors' route."""
    shapes = [*SHAPES, (140, 130)]
    variables, oracle = variables_and_oracle(case, shapes, restart=restart)
    optimizer = case(**case.taken(restart=restart))
    for step in range(25):
        noise = random_arrays(shapes, seed=step + 1, scale=0.3)
        gradients = [v.numpy() + n for v, n in zip(variables, noise, strict=True)]
        optimizer.apply(gradients, variables)
        expected = oracle.step(gradients, case.rate)
        assert_close(values(variables), expected, 2e-5 * np.abs(expected).max())
        if hasattr(oracle, "gamma"):
            assert unwrapped(optimizer).gamma == pytest.approx(oracle.gamma, abs=1e-4)


@pytest.fixture
def explicit_x64():
    previous_mode = keras.config.x64_mode()
    with enable_float64():
        keras.config.set_x64_mode("explicit_x64")
        yield
    keras.config.set_x64_mode(previous_mode)


@pytest.mark.filterwarnings("ignore:.*x64")
@pytest.mark.usefixtures("explicit_x64")
def test_float64_variables_keep_their_precision(case):
    variables, oracle = variables_and_oracle(case, dtype="float64")
    optimizer = case(1 / 64)  # exact in the float32 that holds it
    for step in range(12):
        gradients = [g.astype("float64") for g in random_arrays(SHAPES, step + 1)]
        optimizer.apply(gradients, variables)
        assert_close(values(variables), oracle.step(gradients, 1 / 64), 1e-11)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_variables(case, dtype):
    variables, oracle = variables_and_oracle(case, dtype=dtype)
    optimizer = case()
    for step in range(3):
        gradients = random_arrays(SHAPES, step + 1)
        optimizer.apply([keras.ops.cast(g, dtype) for g in gradients], variables)
        assert_close(values(variables), oracle.step(gradients, case.rate), 0.02)


@pytest.mark.parametrize(
    ("dtypes", "tolerance"),
    [
        (("float32", "float16", "float32", "bfloat16"), 0.02),
        (("float64", "float32", "float64", "float32"), 2e-5),
        (("float64",) * 4, 2e-5),
    ],
    ids=["half", "mixed", "double"],
)
def test_variables_of_mixed_dtypes(case, dtypes, tolerance):
    start = random_arrays(SHAPES, seed=0)
    with enable_float64():
        variables = [keras.Variable(w, dtype=d) for w, d in zip(start, dtypes, strict=True)]
        oracle, optimizer = case.oracle(start), case()
        for step in range(3):
            gradients = random_arrays(SHAPES, step + 1)
            optimizer.apply([*map(keras.ops.cast, gradients, dtypes)], variables)
            assert_close(values(variables), oracle.step(gradients, case.rate), tolerance)
        assert tuple(variable.numpy().dtype.name for variable in variables) == dtypes


def enable_float64():
    if keras.backend.backend() != "jax":
        return contextlib.nullcontext()
    import jax

    return jax.enable_x64()


def test_build_then_apply_without_variables(case):
    variables, oracle = variables_and_oracle(case)
    optimizer = case()
    optimizer.build(variables)
    gradients = random_arrays(SHAPES, 1)
    optimizer.apply(gradients)
    assert_close(values(variables), oracle.step(gradients, case.rate))


@pytest.mark.parametrize("scale", [0.0, 1e-25, 1e20])
def test_extreme_gradients_match_the_oracle(case, scale):
    variables, oracle = variables_and_oracle(case)
    optimizer = case()
    for step in range(4):
        gradients = random_arrays(SHAPES, step + 1, scale)
        optimizer.apply(gradients, variables)
        expected = oracle.step(gradients, case.rate)
        size = np.abs(expected).max()
        assert_close(values(variables) / size, expected / size)
        assert np.isfinite(values(optimizer.variables)).all()


@pytest.mark.parametrize(
    "options",
    [{"weight_decay": 0.1}, {"clipvalue": 1.0, "use_ema": True, "ema_overwrite_frequency": 3}],
    ids=["decay", "clipvalue-ema"],
)
def test_a_gradient_that_is_not_finite_changes_nothing(case, options):
    variables, _ = variables_and_oracle(case)
    optimizer = case(**case.taken(**options))
    optimizer.apply(random_arrays(SHAPES, 3), variables)
    optimizer.apply(random_arrays(SHAPES, 1), variables)
    state = [v for v in optimizer.variables if v is not optimizer.iterations]
    before = values(variables + state)
    for bad in (np.nan, np.inf, -np.inf):
        for tensor in (0, 1):
            gradients = random_arrays(SHAPES, 2)
            gradients[tensor][0] = bad
            optimizer.apply(gradients, variables)
            np.testing.assert_array_equal(values(variables + state), before)


@pytest.mark.needs("use_ema")
def test_the_ema_starts_at_the_weights_if_the_first_step_is_skipped(case):
    variable, optimizer = keras.Variable([5.0, 6.0]), case(use_ema=True)
    for gradient in (np.nan, 1.0):
        optimizer.apply([np.full(2, gradient, "float32")], [variable])
    optimizer.finalize_variable_values([variable])
    np.testing.assert_allclose(variable.numpy(), [5, 6], atol=0.1)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_a_variable_without_a_gradient_is_left_alone_and_outside_the_norms(case):
    variables, oracle = variables_and_oracle(case)
    idle = keras.Variable(np.ones((4, 3), "float32"))
    optimizer = case()
    for step in range(4):
        gradients = random_arrays(SHAPES, step + 1)
        optimizer.apply([None, *gradients], [idle, *variables])
        assert_close(values(variables), oracle.step(gradients, case.rate))
    np.testing.assert_array_equal(idle.numpy(), 1)


def test_constraints_hold_after_every_step(case):
    variable = keras.Variable(np.full((3, 2), 0.01, "float32"))
    variable.constraint = keras.constraints.NonNeg()
    optimizer = case()
    for _ in range(5):
        optimizer.apply([np.array([[1, -1]] * 3, "float32")], [variable])
        assert variable.numpy().min() >= 0
    assert (variable.numpy()[:, 0] == 0).all() and (variable.numpy()[:, 1] > 0.02).all()


@pytest.mark.needs("weight_decay")
def test_weight_decay_and_its_exclusions(case):
    start = random_arrays([(3, 2), (2,)], 0)
    variables = [keras.Variable(w, name=n) for w, n in zip(start, ["kernel", "bias"], strict=True)]
    optimizer = case(weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.apply([np.zeros_like(w) for w in start], variables)
    assert_close(values(variables), flat([start[0] * (1 - 0.5 * case.rate), start[1]]))


def test_a_gradient_of_the_wrong_shape_is_refused(case):
    variable = keras.Variable(np.ones((3, 2), "float32"), name="kernel")
    with pytest.raises(ValueError, match=r"'kernel' has shape \(3, 2\).*shape \(2,\)"):
        case().apply([np.ones(2, "float32")], [variable])
    np.testing.assert_array_equal(variable.numpy(), 1)


@pytest.mark.backend("tensorflow")
def test_raw_variables_mix_with_keras_variables(case):
    import tensorflow as tf

    variables, oracle = variables_and_oracle(case)
    variables[::2] = [tf.Variable(v.numpy()) for v in variables[::2]]
    decay = case.taken(weight_decay=0.1)
    optimizer = case(**decay)
    for step in range(3):
        gradients = random_arrays(SHAPES, step + 1)
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        assert_close(values(variables), oracle.step(gradients, case.rate, **decay))


@pytest.mark.backend("tensorflow")
@pytest.mark.parametrize("jit_compile", [False, True])
def test_tfp_minimize(case, jit_compile):
    import tensorflow as tf
    import tensorflow_probability as tfp

    x, scales = tf.Variable([1.0, -2.0, 3.0]), np.array([1.0, 2.0, 5.0], "float32")
    oracle = case.oracle([x.numpy()])
    tfp.math.minimize(lambda: tf.reduce_sum(scales * x**2) / 2, 6, case(), jit_compile=jit_compile)
    for _ in range(6):
        oracle.step([scales * oracle.phi], case.rate)
    assert_close(x.numpy(), oracle.phi)


@pytest.mark.backend("tensorflow")
@pytest.mark.parametrize("jit_compile", [True, False])
def test_the_update_is_compiled_inside_an_uncompiled_step(case, jit_compile):
    import tensorflow as tf

    variables, _ = variables_and_oracle(case)
    optimizer = case() if jit_compile else case(jit_compile=False)
    step = tf.function(lambda: optimizer.apply(random_arrays(SHAPES, 1), variables))
    functions = step.get_concrete_function().graph.as_graph_def().library.function
    always = case.name == "AdaGeo"  # `jit_compile` belongs to the optimizer that it wraps
    assert any(function.attr["_XlaMustCompile"].b for function in functions) == (
        jit_compile or always
    )
