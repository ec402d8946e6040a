"""Small, ordinary models on generated data, one for each kind of weight.

Each function takes a NumPy generator and gives layers, inputs, targets and a loss.
"""

import keras
import numpy as np
from keras import layers

from keras_geodesic.problems import datasets

ROWS = 4096
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def one_weight(rng):
    x = rng.normal(size=(ROWS, 1))
    return [layers.Dense(1, use_bias=False, kernel_initializer="zeros")], x, 0.3 * x, "mse"


def noisy_linear(rng):
    x = rng.normal(size=(ROWS, 10)) @ rng.normal(size=(10, 10))
    return [layers.Dense(1)], x, x @ rng.normal(0, 0.2, (10, 1)) + rng.normal(size=(ROWS, 1)), "mse"


def tiny_network(rng):
    x = rng.uniform(-2, 2, (ROWS, 2))
    return [layers.Dense(8, "tanh"), layers.Dense(1)], x, np.sin(x[:, :1]) * x[:, 1:], "mse"


def noisy_classifier(rng):
    x = rng.normal(size=(8 * ROWS, 20))
    scores = np.abs(x @ rng.normal(size=(20, 8))) @ rng.normal(0, 0.3, (8, 5))
    labels = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    return [layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(5)], x, labels, LOGITS


def wide_network(rng):
    """Many weights to a batch, so that noise soon outweighs progress."""
    centres, labels = rng.normal(0, 0.2, (40, 200)), rng.integers(40, size=16 * ROWS)
    x = np.maximum(centres[labels] + rng.normal(size=(len(labels), 200)), 0)
    stack = [layers.Dense(512, "relu"), layers.Dense(512, "relu"), layers.Dense(10)]
    return stack, x, labels % 10, LOGITS


def convolutions(rng):
    """Ordinary, depthwise and transposed, with batch normalisation."""
    images = datasets.curves(ROWS, 0, seed=rng.integers(100)).train.reshape(-1, 28, 28, 1)
    images = images[:, 2:26:2, 2:26:2]
    stack = [
        layers.Conv2D(8, 3, 2, "same"),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
        layers.DepthwiseConv2D(3, padding="same", activation="relu"),
        layers.Conv2DTranspose(8, 3, 2, "same", activation="relu"),
        layers.Conv2D(1, 1),
    ]
    return stack, images + rng.normal(0, 0.1, images.shape), images, "mse"


def recurrent(rng):
    x = rng.normal(size=(ROWS, 12, 3))
    return [layers.LSTM(24), layers.Dense(1)], x, x[:, 2, :1] * x[:, -1, 1:2] + x[:, 5, 2:], "mse"


def attention(rng):
    """Name the token that follows the first one's value as a position."""
    tokens = rng.integers(8, size=(ROWS, 9))
    inputs = keras.Input((9,))
    x = layers.Embedding(8, 32)(inputs)
    x = layers.EinsumDense("btd,td->btd", (9, 32), bias_axes="td")(x)
    x = layers.LayerNormalization()(x)
    x = layers.MultiHeadAttention(4, 8)(x[:, :1], x)
    stack = [keras.Model(inputs, x), layers.Flatten(), layers.Dense(8)]
    return stack, tokens, tokens[np.arange(ROWS), tokens[:, 0] + 1], LOGITS


def large_embedding(rng):
    """A bag of words from a Zipf law, so that most of the table is seldom read."""
    words = rng.zipf(1.3, (8 * ROWS, 10)) % 50_000
    scores = rng.normal(size=(50_000, 4))[words].sum(axis=1)
    stack = [layers.Embedding(50_000, 16), layers.GlobalAveragePooling1D(), layers.Dense(4)]
    return stack, words, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1), LOGITS


ZOO = {
    make.__name__: make
    for make in (
        one_weight,
        noisy_linear,
        tiny_network,
        noisy_classifier,
        wide_network,
        convolutions,
        recurrent,
        attention,
        large_embedding,
    )
}


def held_out_losses(name, optimizer, checkpoints, seed=0):
    """The held-out loss after each number of steps in `checkpoints`, at batch size 32."""
    keras.utils.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    stack, x, y, loss = ZOO[name](rng)
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
    model.compile(optimizer, loss)
    losses = []
    for steps in np.diff([0, *checkpoints]):
        rows = rng.integers(1024, len(x), 32 * steps)
        model.fit(x[rows], y[rows], 32, shuffle=False, verbose=0)
        losses.append(model.evaluate(x[:1024], y[:1024], 1024, verbose=0))
    return losses
