"""SGLD with its noise on. The contract suite covers its drift."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

import keras_geodesic as kg
from tests.support import fit, network, values, weights

tfd = tfp.distributions
CHAINS = 2000


def half_squares(y, mean):
    return keras.ops.sum((y - mean) ** 2, axis=-1) / 2


@pytest.mark.parametrize(
    ("batch_size", "rate", "precondition_steps"),
    [(22, 1e-3, 0), (8, 1e-3, 0), (3, 4e-4, 0), (8, 6e-3, 200)],
)
def test_a_conjugate_regression_through_fit(batch_size, rate, precondition_steps):
    """Each output is a chain of its own, so the last weights are independent draws."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(22, 2)) @ [[1, 0.7], [0, 0.7]]
    y = x @ [1.0, -1.0] + rng.normal(size=22) / 2
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 0.3**2)
    mean, sds = covariance @ (x.T @ y + 0.5 / 0.3**2), np.sqrt(covariance.diagonal())
    assert np.abs(mean - np.linalg.lstsq(x, y)[0]).max() > 3 * sds.max()  # the prior matters

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(CHAINS, use_bias=False)])
    optimizer = kg.SGLD(rate, 22, tfd.Normal(0.5, 0.3), 0, precondition_steps=precondition_steps)
    model.compile(optimizer, half_squares, steps_per_execution=100)
    rows = tf.data.Dataset.from_tensor_slices((np.float32(x), np.float32(y)[:, None]))
    batches = rows.shuffle(22, seed=0).batch(batch_size).repeat()
    means = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: means.append(model.get_weights()[0].mean(1))
    )
    model.fit(batches, steps_per_epoch=6000, shuffle=False, verbose=0, callbacks=[watch])
    np.testing.assert_allclose((np.mean(means[20:], 0) - mean) / sds, 0, atol=0.08)
    scales = np.outer(sds, sds)
    np.testing.assert_allclose(
        np.cov(model.get_weights()[0]) / scales, covariance / scales, atol=0.1
    )


def run(optimizer, variables, gradients, steps):
    optimizer.build(variables)

    def step(i):
        optimizer.apply(gradients(), variables)
        return (i + 1,)

    tf.function(lambda: tf.while_loop(lambda i: i < steps, step, (0,)), jit_compile=True)()
    return [v.numpy() for v in variables]


def test_a_likelihood_that_says_nothing_gives_each_variable_its_prior():
    variables = [keras.Variable(np.zeros(4000, "float32"), name=n) for n in ("a", "b", "c")]
    mixture = tfd.MixtureSameFamily(tfd.Categorical([0.0, 0.0]), tfd.Normal([-0.5, 0.5], 0.5))
    optimizer = kg.SGLD(0.01, 1000, {"a": tfd.Laplace(1.0, 0.5), "a|b": mixture}, 0)
    draws = run(optimizer, variables, lambda: [tf.zeros(4000)] * 3, 2000)
    np.testing.assert_allclose(np.mean(draws, 1), [1, 0, 0], atol=0.05)
    np.testing.assert_allclose(np.var(draws, 1), [0.5, 0.5, 1], rtol=0.1)


def test_preconditioning_recovers_sds_of_a_tenth_and_of_ten_and_is_frozen():
    sds = np.tile(np.float32([0.1, 10]), (CHAINS, 1))
    x = keras.Variable(sds * np.random.default_rng(0).normal(size=sds.shape), dtype="float32")
    optimizer = kg.SGLD(0.01, 1, tfd.Normal(0.0, sds[0]), 0, precondition_steps=1000)
    run(optimizer, [x], lambda: [0 * sds], 1000)
    frozen = values(optimizer.variables[-1:])
    x.assign(0 * sds)
    (draws,) = run(optimizer, [x], lambda: [0 * sds], 10_000)
    np.testing.assert_allclose(draws.std(0), sds[0], rtol=0.06)
    np.testing.assert_array_equal(values(optimizer.variables[-1:]), frozen)


@pytest.mark.parametrize("temperature", [1, 0.25])
def test_with_no_gradient_increments_are_fresh_and_have_variance_epsilon(temperature):
    x = keras.Variable(np.zeros(50_000, "float32"))
    optimizer = kg.SGLD(0.01, 5, tfd.Normal(0.0, 1e6), 0, temperature=temperature)
    optimizer.build([x])
    step = tf.function(lambda: optimizer.apply([tf.zeros(50_000)], [x]), jit_compile=True)
    path = [(step(), x.numpy().copy())[1] for _ in range(4)]
    np.testing.assert_allclose(
        np.cov(np.diff(path, axis=0)) / 0.01 / temperature, np.eye(3), atol=0.02
    )


def test_a_seed_repeats_on_every_replica_and_resumes_from_a_file(mirrored, tmp_path):
    def make(seed):
        prior = {"bias": tfd.StudentT(4.0, 0.0, 2.0), "output": tfd.Sample(tfd.Normal(0, 1), [2])}
        return network(kg.SGLD(0.001, 24, prior, seed, precondition_steps=3))

    whole, other, first = make(1), make(2), make(1)
    for model, epochs in ((whole, 3), (other, 3), (first, 1)):
        fit(model, epochs)
    assert np.abs(weights(whole) - weights(other)).mean() > 0.01
    first.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    fit(loaded, 2)
    np.testing.assert_array_equal(weights(loaded), weights(whole))

    with mirrored.scope():
        replicated = make(1)
    fit(replicated, 3)
    for copy in zip(
        *(mirrored.experimental_local_results(w.value) for w in replicated.weights), strict=True
    ):
        np.testing.assert_allclose(values(copy), weights(whole), atol=1e-5)


def test_without_a_seed_the_noise_follows_keras():
    keras.utils.set_random_seed(3)
    first, second = kg.SGLD(0.1, 1), kg.SGLD(0.1, 1)
    keras.utils.set_random_seed(3)
    assert kg.SGLD(0.1, 1).seed == first.seed != second.seed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clipnorm": 1.0}, "clipping weakens"),
        ({"clipvalue": 1.0}, "clipping weakens"),
        ({"global_clipnorm": 1.0}, "clipping weakens"),
        ({"weight_decay": 0.1}, "second prior"),
        ({"use_ema": True}, "not a draw"),
        ({"data_size": 0}, "data_size=0"),
        ({"seed": -1}, "seed=-1"),
        ({"precondition_steps": 0.5}, "precondition_steps=0.5"),
        ({"prior": None}, "prior=None"),
        ({"prior": {"(": "standard_normal"}}, "regular expression"),
        ({"prior": tfd.HalfNormal(1.0)}, "whole real line"),
        ({"prior": tfd.Uniform(-1.0, 1.0)}, "whole real line"),
        ({"prior": tfd.Poisson(1.0)}, "whole real line"),
        ({"prior": type("Mine", (tfd.Normal,), {})(0.0, 1.0)}, "TFP's own classes"),
        ({"prior": {"kernal": tfd.Normal(0.0, 1.0)}}, "'kernal'.* match none"),
        ({"prior": tfd.Normal(0.0, [1.0] * 7)}, r"hidden/kernel.*\(7,\)"),
    ],
)
def test_what_would_change_the_posterior_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kg.SGLD(**{"learning_rate": 0.1, "data_size": 5} | options).build(network("sgd").weights)


def test_regularizers_and_wrapping_are_refused():
    layer = keras.layers.Dense(1, kernel_regularizer="l2", name="penalised")
    layer.build((None, 2))
    with pytest.raises(ValueError, match="penalised/kernel"):
        kg.SGLD(0.1, 5).build(layer.weights)
    with pytest.raises(ValueError, match="must not be a sampler"):
        kg.AdaGeo(kg.SGLD(0.1, 5))
