"""The deep autoencoders of section 5.2 of the SGeO paper."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_geodesic.geometry import Tensor
from keras_geodesic.problems import datasets

register = keras.saving.register_keras_serializable("keras_geodesic")


@register
class SparseInitializer(keras.initializers.Initializer):
    """Martens's sparse initialisation: `connections` N(0, 1) weights into each unit."""

    def __init__(self, connections: int = 15, seed: int | None = None) -> None:
        self.connections = connections
        self.seed = seed

    def __call__(self, shape: tuple[int, int], dtype: str | None = None) -> Tensor:
        rng = np.random.default_rng(self.seed)
        kernel = np.zeros(shape)
        kernel[: self.connections] = rng.normal(size=kernel[: self.connections].shape)
        return ops.convert_to_tensor(rng.permuted(kernel, axis=0), dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {"connections": self.connections, "seed": self.seed}


@register
def cross_entropy(images: Tensor, logits: Tensor) -> Tensor:
    """Binary cross-entropy, summed over pixels."""
    return ops.sum(ops.softplus(logits) - images * logits, axis=-1)


@register
def squared_error(images: Tensor, reconstructions: Tensor) -> Tensor:
    """Squared error, summed over pixels."""
    return ops.sum(ops.square(images - reconstructions), axis=-1)


@register
def logit_squared_error(images: Tensor, logits: Tensor) -> Tensor:
    """Squared error of the pixels that `logits` stand for."""
    return squared_error(images, ops.sigmoid(logits))


@dataclass(frozen=True)
class Autoencoder:
    """A mirrored stack of dense layers around a linear code.

    Attributes:
        pixels: The width of the input and the output.
        encoder: The encoder's widths, ending with the code's.
        binary: Whether pixels lie in [0, 1]. If so the model outputs logits and trains
            on cross-entropy; otherwise it outputs pixels and trains on squared error.
        activation: The activation of the hidden layers.
        sparse: Sparse initialisation, or else Glorot's.
    """

    pixels: int
    encoder: tuple[int, ...]
    binary: bool = True
    activation: str = "sigmoid"
    sparse: bool = True

    def model(self, seed: int = 0) -> keras.Model:
        """A new, uncompiled model whose weights depend on `seed` alone."""
        widths = [*self.encoder, *self.encoder[-2::-1], self.pixels]
        linear = (len(self.encoder) - 1, len(widths) - 1)
        initializer = SparseInitializer if self.sparse else keras.initializers.GlorotUniform
        layers = [
            keras.layers.Dense(
                width,
                activation=None if i in linear else self.activation,
                kernel_initializer=initializer(seed=seed * len(widths) + i),
            )
            for i, width in enumerate(widths)
        ]
        return keras.Sequential([keras.Input((self.pixels,)), *layers])

    def objective(self) -> dict[str, Any]:
        """`loss` and `metrics` for `compile`. The metric `error` is the paper's."""
        error = logit_squared_error if self.binary else squared_error
        return {
            "loss": cross_entropy if self.binary else squared_error,
            "metrics": [keras.metrics.MeanMetricWrapper(error, name="error")],
        }

    def reconstruct(self, model: keras.Model, images: np.ndarray) -> np.ndarray:
        """The model's reconstructions of `images`, as pixels."""
        outputs = model(images)
        return ops.convert_to_numpy(ops.sigmoid(outputs) if self.binary else outputs)


AUTOENCODERS = {
    "mnist": Autoencoder(784, (1000, 500, 250, 30)),
    "faces": Autoencoder(625, (2000, 1000, 500, 30), binary=False),
    "curves": Autoencoder(784, (400, 200, 100, 50, 25, 6)),
}


def load_images(name: str, path: str | Path | None = None) -> datasets.Split:
    """The images for `AUTOENCODERS[name]`, from `path` or else the usual loader."""
    if name == "curves":
        return datasets.curves()
    return {"mnist": datasets.mnist, "faces": datasets.faces}[name](path)
