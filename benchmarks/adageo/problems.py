"""Losses of one flat vector, each with a loss to reach."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_geodesic.problems import concrete, datasets


@dataclasses.dataclass(frozen=True)
class Problem:
    loss: Callable  # (x, *data) -> scalar
    start: np.ndarray
    first_rates: tuple  # where tuning starts, for SGD, Nesterov and Adam
    data: tuple = ()
    batch_size: int | None = None
    target: float | None = None  # or else 1e-4 of the way from the least loss to the first
    limit: int = 60_000
    sizes: tuple = (9, 20, 30)
    jit_compile: bool = True


def logistic(_path, rows=20_000, condition=1e4, seed=0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    white = rng.normal(size=(rows, 100))
    labels = white @ rng.normal(size=100) / 5 > rng.logistic(size=rows)
    signed = (white * np.geomspace(1, condition**-0.5, 100)) @ rotation * (2 * labels - 1)[:, None]

    def loss(x, signed):
        return tf.reduce_mean(tf.nn.softplus(-tf.linalg.matvec(signed, x)))

    return Problem(loss, np.zeros(100, "float32"), (8, 8, 0.48), (signed.astype("float32"),))


def noisy_logistic(path):
    problem = logistic(path, condition=1e2, seed=1)
    return dataclasses.replace(problem, batch_size=200, target=0.47, first_rates=(2, 0.25, 0.03))


def quadratic(_path, rotated=True):
    """A bowl in 200 dimensions with condition number 1e4, at random to the axes if `rotated`."""
    rng, roots = np.random.default_rng(2), np.geomspace(1e-2, 1, 200)
    start = rng.normal(size=200) / roots
    rotation = np.linalg.qr(rng.normal(size=(200, 200)))[0] if rotated else np.eye(200)
    matrix = (roots[:, None] * rotation).astype("float32")

    def loss(x):
        return tf.reduce_sum(tf.linalg.matvec(matrix, x) ** 2) / 2

    return Problem(loss, (start @ rotation).astype("float32"), (1, 1, 3.84))


def aligned_quadratic(path):
    """Adam's best case."""
    return quadratic(path, rotated=False)


def rosenbrock(_path):
    def loss(x):
        return tf.reduce_sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return Problem(loss, np.zeros(20, "float32"), (0.001, 0.0005, 0.06))


def network(_path):
    """A tanh network of 10, 20 and 1 units learns a smaller one."""
    rng = np.random.default_rng(3)
    inputs = rng.normal(size=(2000, 10)).astype("float32")
    targets = np.tanh(inputs @ rng.normal(size=(10, 4)) / 2) @ rng.normal(size=4)

    def loss(x, inputs, targets):
        hidden = tf.tanh(inputs @ tf.reshape(x[:200], (10, 20)) + x[200:220])
        return tf.reduce_mean((tf.linalg.matvec(hidden, x[220:]) - targets) ** 2)

    start, data = rng.normal(size=240).astype("float32") / 4, (inputs, targets.astype("float32"))
    return Problem(loss, start, (0.125, 0.125, 0.03), data, target=1e-3)


def noisy_network(path):
    return dataclasses.replace(
        network(path), batch_size=50, target=3e-3, first_rates=(0.125, 0.0625, 0.015)
    )


def mnist(path):
    """The poster's logistic regression."""
    images, labels = datasets.labelled_mnist(path)

    def loss(x, images, labels):
        logits = images @ tf.reshape(x[10:], (784, 10)) + x[:10]
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    data = (images.train, labels.train.astype("int32"))
    return Problem(loss, np.zeros(7850, "float32"), (1, 0.5, 0.03), data, 750, 0.28, 2000)


def gaussian_process(path):
    """The paper's process, on every third row."""
    loss = concrete.loss(*(column[::3] for column in concrete.load(path)))
    start = np.zeros(concrete.PARAMETERS)
    return Problem(loss, start, (2, 2, 0.96), limit=1500, sizes=(3, 15, 15), jit_compile=False)


GENERATED = (logistic, quadratic, aligned_quadratic, rosenbrock, network)
GENERATED += (noisy_logistic, noisy_network)
PROBLEMS = {make.__name__: make for make in (*GENERATED, mnist, gaussian_process)}
