"""Trains the CURVES-like autoencoder with WhitenedSGeO and with Adam, on generated images."""

import argparse
import time
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np

import keras_geodesic as kg
from keras_geodesic.problems import autoencoders, datasets

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=25)
parser.add_argument("--plot", type=Path, default="build/demo.png")
args = parser.parse_args()

problem, images = autoencoders.AUTOENCODERS["curves"], datasets.curves(test_size=1000)
batch_size = 250
steps = args.epochs * len(images.train) // batch_size


def schedule(peak):
    return keras.optimizers.schedules.CosineDecay(
        0.0, steps - 50, warmup_target=peak, warmup_steps=50
    )


def train(optimizer):
    """The trained model, and the seconds and training error after each epoch."""
    model = problem.model()
    model.compile(optimizer, **problem.objective(), jit_compile=keras.backend.backend() != "torch")
    start, curve = time.perf_counter(), []

    def record(epoch, logs):
        curve.append((time.perf_counter() - start, logs["error"]))

    recorder = keras.callbacks.LambdaCallback(on_epoch_end=record)
    model.fit(images.train, images.train, batch_size, args.epochs, verbose=2, callbacks=[recorder])
    return model, np.array(curve)


# Each peak rate is the best of a search in steps of 2.
optimizers = {
    "WhitenedSGeO": kg.WhitenedSGeO(schedule(0.004)),
    "Adam": keras.optimizers.Adam(schedule(0.002)),
}
figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
pictures, summary = {"Held-out image": images.test}, []
for name, optimizer in optimizers.items():
    print(f"Training with {name}")
    model, curve = train(optimizer)
    pictures[name] = problem.reconstruct(model, images.test)
    error = np.sum((pictures[name] - images.test) ** 2, axis=1).mean()
    summary.append(f"{name}: held-out error {error:.2f} after {curve[-1, 0]:.0f} s")
    left.plot(*curve.T, ".-", label=name)
left.set(xlabel="Seconds, compiling included", ylabel="Training error", xlim=(0, None))
left.set_ylim(0, None)
left.legend()

strips = [np.hstack(rows[:7].reshape(-1, 28, 28)) for rows in pictures.values()]
right.imshow(np.vstack(strips), cmap="Greys")
right.set(xticks=[], yticks=[14, 42, 70], yticklabels=list(pictures))

args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(*summary, f"Saved {args.plot}", sep="\n")
