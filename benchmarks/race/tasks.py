"""The race's models, data and budgets."""

import dataclasses
from collections.abc import Callable
from pydoc_data.topics import topics

import keras
import numpy as np
from keras import layers, ops

from keras_geodesic.problems import autoencoders, datasets

CONTEXT, WIDTH, HEADS, CHARACTERS = 64, 96, 4, 128


@dataclasses.dataclass(frozen=True)
class Task:
    """A model, its data, and the budget that each rival gets."""

    model: Callable  # seed -> uncompiled model
    objective: Callable  # () -> loss and metrics for `compile`
    data: Callable  # path -> (inputs, targets), each a `Split`
    steps: int
    batch_size: int
    metric: str = "error"
    judged_on: str = "train"  # the split whose `metric` decides the race


def autoencoder_task(name, steps, batch_size, **changes):
    problem = dataclasses.replace(autoencoders.AUTOENCODERS[name], **changes)
    return Task(
        problem.model,
        problem.objective,
        lambda path: (autoencoders.load_images(name, path),) * 2,
        steps,
        batch_size,
    )


def classifier(seed):
    keras.utils.set_random_seed(seed)
    return keras.Sequential(
        [
            keras.Input((784,)),
            layers.Reshape((28, 28, 1)),
            layers.Conv2D(16, 5, strides=2, activation="relu"),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(10, name="head"),
        ]
    )


class PositionEmbedding(layers.Layer):
    def build(self, shape):
        self.embeddings = self.add_weight(shape[1:], "uniform", name="embeddings")

    def call(self, x):
        return x + self.embeddings


def transformer(seed):
    """Two pre-norm blocks. Attention uses `Dense`, since Keras's Muon skips 3-D kernels."""
    keras.utils.set_random_seed(seed)
    text = keras.Input((CONTEXT,), dtype="int32")
    x = PositionEmbedding()(layers.Embedding(CHARACTERS, WIDTH)(text))
    for _ in range(2):
        normed = layers.LayerNormalization()(x)
        query, key, value = (
            layers.Reshape((CONTEXT, HEADS, -1))(layers.Dense(WIDTH)(normed)) for _ in range(3)
        )
        mixed = ops.dot_product_attention(query, key, value, is_causal=True)
        x = x + layers.Dense(WIDTH)(layers.Reshape((CONTEXT, WIDTH))(mixed))
        hidden = layers.Dense(4 * WIDTH, activation="relu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(WIDTH)(hidden)
    return keras.Model(text, layers.Dense(CHARACTERS, name="head")(layers.LayerNormalization()(x)))


def python_reference(_path):
    """The language reference that ships with Python, with every tenth passage held out."""
    lines = (" ".join(line.split()) for topic in topics.values() for line in topic.splitlines())
    # Topics overlap, so repeated lines would leak into the held-out passages.
    text = np.frombuffer(" ".join(dict.fromkeys(lines)).encode("ascii", "ignore"), np.uint8)
    passages = text[: len(text) // 1024 * 1024].astype("int32").reshape(-1, 1024)
    windows = np.lib.stride_tricks.sliding_window_view(passages, CONTEXT + 1, axis=1)
    held_out = np.arange(len(passages)) % 10 == 0
    train = windows[~held_out, ::8].reshape(-1, CONTEXT + 1)
    test = windows[held_out, ::CONTEXT].reshape(-1, CONTEXT + 1)
    return datasets.Split(train[:, :-1], test[:, :-1]), datasets.Split(train[:, 1:], test[:, 1:])


def classification():
    return {"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True)}


TASKS = {
    "curves": autoencoder_task("curves", 2000, 250),
    "mnist": autoencoder_task("mnist", 480, 500),
    "mnist-tanh": autoencoder_task("mnist", 240, 500, activation="tanh", sparse=False),
    "faces": autoencoder_task("faces", 90, 500),
    "classifier": Task(
        classifier, classification, datasets.labelled_mnist, 936, 128, "loss", "test"
    ),
    "transformer": Task(transformer, classification, python_reference, 600, 16, "loss", "test"),
}
