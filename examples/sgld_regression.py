"""A regression network's uncertainty, from SGLD through `model.fit`."""

import argparse
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf

import keras_geodesic as kg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200_000)
parser.add_argument("--plot", type=Path, default="build/sgld-regression.png")
args = parser.parse_args()

NOISE = 0.2
rng = np.random.default_rng(0)
x = np.concatenate([rng.uniform(-3, -1, 20), rng.uniform(1, 3, 20)])[:, None].astype("float32")
y = np.sin(1.5 * x) + NOISE * rng.normal(size=x.shape).astype("float32")


def negative_log_likelihood(y, mean):
    return keras.ops.sum((y - mean) ** 2, axis=-1) / (2 * NOISE**2)


keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(1)])
optimizer = kg.SGLD(1e-4, data_size=len(x))
model.compile(optimizer, negative_log_likelihood, steps_per_execution=200, jit_compile=True)
draws = kg.PosteriorDraws(burn_in=args.steps // 5, thin=args.steps // 100)
every_row = tf.data.Dataset.from_tensors((x, y)).repeat()
model.fit(every_row, steps_per_epoch=args.steps, shuffle=False, verbose=2, callbacks=[draws])

grid = np.linspace(-5, 5, 201)[:, None]
curves = draws.predict(grid)[..., 0]
print(f"{len(draws)} draws. Their sd is {curves[:, 60].std():.2f} at x = -2,", end=" ")
print(f"and {curves[:, 0].std():.2f} at x = -5.")
figure, panel = plt.subplots(figsize=(8, 4), layout="constrained")
panel.fill_between(grid[:, 0], *np.quantile(curves, [0.05, 0.95], 0), alpha=0.3, label="90% band")
panel.plot(grid, curves.mean(0), label="Posterior mean")
panel.plot(grid, np.sin(1.5 * grid), "k:", label="Truth")
panel.plot(x, y, "k.", label="Data")
panel.legend()
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
