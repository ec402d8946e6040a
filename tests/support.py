"""The optimizers under contract, and a small model to try them on."""

import dataclasses
from collections.abc import Callable
from functools import partial

import keras
import numpy as np

import keras_geodesic as kg
from tests import oracles


@dataclasses.dataclass(frozen=True)
class Case:
    kind: type
    rate: float
    oracle: Callable

    def make(self, learning_rate, **options):
        return self.kind(learning_rate, **options)

    def taken(self, **options):
        """Those of Keras's options that this optimizer does not refuse."""
        return options

    def fit_oracle(self, start, rates, weight_decay=0.0, global_clipnorm=None, **_):
        """The weights after each batch of 12, one batch for each of `rates`."""
        oracle, path = self.oracle(start), []
        for step, rate in enumerate(rates):
            rows = slice(step % 2 * 12, step % 2 * 12 + 12)
            gradients = network_gradients(oracle.phi, X[rows], Y[rows])
            scale = min(1, (global_clipnorm or np.inf) / np.linalg.norm(oracles.flat(gradients)))
            path.append(oracle.step([g * scale for g in gradients], rate, weight_decay))
        return path

    def __call__(self, learning_rate=None, **options):
        return self.make(self.rate if learning_rate is None else learning_rate, **options)

    @property
    def name(self):
        return self.kind.__name__


class AdaGeoCase(Case):
    """Wraps SGeO, in a classic phase that outlasts the contract's runs.

    `test_adageo.py` takes the same cases across the latent phases.
    """

    def make(self, learning_rate, restart=True, jit_compile=True, **options):
        wrapped = kg.SGeO(learning_rate, restart, jit_compile=jit_compile)
        return self.kind(wrapped, 2, 30, 3, **options)


class SGLDCase(Case):
    """With no noise. `test_sgld.py` takes the cases for resuming and for replicas with it."""

    def make(self, learning_rate, **options):
        import tensorflow_probability as tfp

        prior = tfp.distributions.Normal(np.float64(0), 10)
        return self.kind(learning_rate, 2, prior, 0, **{"temperature": 0} | options)

    def taken(self, **options):
        refused = ("restart", "weight_decay", "clipnorm", "global_clipnorm", "clipvalue")
        refused += ("use_ema", "ema_overwrite_frequency")
        return {name: value for name, value in options.items() if name not in refused}


def unwrapped(optimizer):
    return getattr(optimizer, "wrapped_optimizer", optimizer)


CASES = [
    Case(kg.SGeO, 0.03, oracles.SGeO),
    Case(kg.SGeON, 0.03, partial(oracles.SGeO, lookahead=0.99)),
    Case(kg.GeO, 0.05, partial(oracles.GeO, alpha=0.8)),
    Case(kg.GeON, 0.05, partial(oracles.GeO, alpha=1.0, lookahead=0.99)),
    Case(kg.WhitenedSGeO, 0.005, oracles.WhitenedSGeO),
]
if keras.backend.backend() == "tensorflow":
    CASES.append(AdaGeoCase(kg.AdaGeo, 0.03, oracles.SGeO))
    CASES.append(SGLDCase(kg.SGLD, 0.05, oracles.ColdLangevin))

_rng = np.random.default_rng(0)
X = _rng.normal(size=(24, 5)).astype("float32")
Y = np.tanh(X @ _rng.normal(size=(5, 2))).astype("float32")


def network(optimizer, **compile_options):
    """Five inputs, six tanh units and two outputs, always from the same weights."""
    initializer = keras.initializers.GlorotUniform(seed=0)
    model = keras.Sequential(
        [
            keras.Input((5,)),
            keras.layers.Dense(6, "tanh", kernel_initializer=initializer, name="hidden"),
            keras.layers.Dense(2, kernel_initializer=initializer, name="output"),
        ]
    )
    model.compile(optimizer, "mse", **compile_options)
    return model


def fit(model, epochs=1, batch_size=12, **options):
    return model.fit(X, Y, batch_size, epochs, shuffle=False, verbose=0, **options)


def values(variables):
    return oracles.flat(v.numpy() for v in variables)


def weights(model):
    return values(model.trainable_variables)


def network_gradients(flat_weights, x, y):
    """Backpropagation through `network` by hand."""
    w1, b1, w2, b2 = np.split(flat_weights, [30, 36, 48])
    w1, w2 = w1.reshape(5, 6), w2.reshape(6, 2)
    hidden = np.tanh(x @ w1 + b1)
    output_error = 2 * (hidden @ w2 + b2 - y) / y.size
    hidden_error = output_error @ w2.T * (1 - hidden**2)
    return [x.T @ hidden_error, hidden_error.sum(0), hidden.T @ output_error, output_error.sum(0)]


def random_arrays(shapes, seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return [np.asarray(scale * rng.normal(size=shape), "float32") for shape in shapes]


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)
