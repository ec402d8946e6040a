"""The SGeO paper's MNIST autoencoder through `model.fit`, with no optimizer arguments."""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import autoencoders

OPTIMIZER_FACTORIES = {
    "Adam()": keras.optimizers.Adam,
    "SGeON()": kg.SGeON,
    "WhitenedSGeO()": kg.WhitenedSGeO,
}
BATCH_SIZE = 500
HEADERS = ["Optimizer", "XLA", "Training error", "Test error", "ms a step", "First epoch, s"]


def measure_training(make_optimizer, train_images, test_images, epochs):
    """The cells for `HEADERS[1:]`. The first epoch includes compiling."""
    keras.utils.set_random_seed(0)
    problem = autoencoders.AUTOENCODERS["mnist"]
    model = problem.model()
    uses_xla = keras.backend.backend() != "torch"
    model.compile(optimizer=make_optimizer(), jit_compile=uses_xla, **problem.objective())
    timestamps = [time.perf_counter()]
    timer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: timestamps.append(time.perf_counter())
    )
    model.fit(train_images, train_images, BATCH_SIZE, epochs, verbose=0, callbacks=[timer])
    errors = [
        model.evaluate(images, images, BATCH_SIZE, verbose=0, return_dict=True)["error"]
        for images in (train_images, test_images)
    ]
    first_epoch, *later_epochs = np.diff(timestamps)
    step_seconds = np.median(later_epochs) / -(-len(train_images) // BATCH_SIZE)
    return [model.jit_compile, *errors, 1e3 * step_seconds, first_epoch]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="mnist.npz or its directory (default: download)")
    parser.add_argument("--epochs", type=int, default=10, help="at least 2")
    args = parser.parse_args()
    images = autoencoders.load_images("mnist", args.data)
    print(f"{keras.backend.backend()} on {', '.join(keras.distribution.list_devices())}")
    rows = [
        [name, *measure_training(make, *images, args.epochs)]
        for name, make in OPTIMIZER_FACTORIES.items()
    ]
    print(tabulate(rows, HEADERS, "github", floatfmt=".3g"))
