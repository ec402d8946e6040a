"""Four architectures on generated data, each at a usual size and at about ten times that.

Each function takes a NumPy generator and a size, and gives a model and a function that draws
fresh batches. The rule behind the labels is fixed, so a training loss is a held-out loss too.
"""

import keras
import numpy as np
from keras import layers

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def residual(rng, blocks):
    """He et al.'s CIFAR network, with `6 * blocks + 2` layers. Name a shifted, noisy pattern."""

    def convolve(x, width, stride=1, size=3):
        x = layers.Conv2D(width, size, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    inputs = keras.Input((12, 12, 3))
    x = layers.ReLU()(convolve(inputs, 16))
    for width in (16, 32, 64):
        for _ in range(blocks):
            stride = width // x.shape[-1]
            branch = convolve(layers.ReLU()(convolve(x, width, stride)), width)
            x = layers.ReLU()(branch + (x if stride == 1 else convolve(x, width, stride, 1)))
    outputs = layers.Dense(10)(layers.GlobalAveragePooling2D()(x))
    patterns = rng.normal(size=(10, 12, 12, 3))

    def draw(batches):
        labels = rng.integers(10, size=16 * batches)
        images = np.array([np.roll(patterns[k], rng.integers(12, size=2), (0, 1)) for k in labels])
        return (images + rng.normal(size=images.shape)).astype("float32"), labels

    return keras.Model(inputs, outputs), draw


def _text(rng, batch_size, length):
    """Each of 64 tokens depends on the two before it."""
    scores = 2 * rng.normal(size=(2, 64, 64))

    def draw(batches):
        tokens = rng.integers(64, size=(batch_size * batches, length + 1))
        for t in range(2, length + 1):
            logits = scores[0, tokens[:, t - 1]] + scores[1, tokens[:, t - 2]]
            tokens[:, t] = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
        return tokens[:, :-1].astype("int32"), tokens[:, 1:]

    return draw


def lstm(rng, units):
    stack = [layers.LSTM(units, return_sequences=True) for _ in range(2)]
    inputs = keras.Input((32,), dtype="int32")
    model = keras.Sequential([inputs, layers.Embedding(64, 64), *stack, layers.Dense(64)])
    return model, _text(rng, 32, 32)


def embedding(rng, rows):
    """A bag of 32 words from a Zipf law."""
    stack = [layers.Embedding(rows, 64), layers.GlobalAveragePooling1D(), layers.Dense(8)]
    scores = rng.normal(size=(rows, 8))

    def draw(batches):
        words = rng.zipf(1.2, (256 * batches, 32)) % rows
        logits = scores[words].sum(axis=1)
        return words.astype("int32"), np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)

    return keras.Sequential([keras.Input((32,), dtype="int32"), *stack]), draw


def transformer(rng, width):
    """One causal block. At a width of 768 it has the size of one of GPT-2's or BERT's."""
    inputs = keras.Input((64,), dtype="int32")
    x = layers.Embedding(64, width)(inputs)
    x = layers.EinsumDense("btd,td->btd", (64, width), bias_axes="td", kernel_initializer="ones")(x)
    y = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(width // 64, 64)(y, y, use_causal_mask=True)
    x += layers.Dense(width)(layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x)))
    outputs = layers.Dense(64)(layers.LayerNormalization()(x))
    return keras.Model(inputs, outputs), _text(rng, 8, 64)


MODELS = {
    "resnet-14": (residual, 2),
    "resnet-110": (residual, 18),
    "lstm-128": (lstm, 128),
    "lstm-448": (lstm, 448),
    "embedding-50k": (embedding, 50_000),
    "embedding-500k": (embedding, 500_000),
    "transformer-256": (transformer, 256),
    "transformer-768": (transformer, 768),
}


def build(name, seed=0):
    keras.utils.set_random_seed(seed)
    make, size = MODELS[name]
    return make(np.random.default_rng(seed), size)
