"""AdaGeo on a nine-parameter Gaussian process for the concrete data: Q = 3, 15 and 15 steps."""

import argparse
import time
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import concrete

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="concrete.csv or its folder")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--plot", type=Path, default="build/adageo-gp.png")
args = parser.parse_args()

loss = concrete.loss(*concrete.load(args.data))
sgd = keras.optimizers.SGD
optimizers = {
    "SGD": sgd(2.0),
    "Poster's step": kg.AdaGeo(sgd(2.0), 3, 15, 15, method="poster"),
    "Default step": kg.AdaGeo(sgd(2.0), 3, 15, 15),
}
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
x, rows = tf.Variable(np.zeros(concrete.PARAMETERS)), []
for name, optimizer in optimizers.items():
    x.assign(tf.zeros_like(x))
    start = time.perf_counter()
    losses = tfp.math.minimize(lambda: loss(x), args.steps, optimizer)
    optimizer.finalize_variable_values([x])  # steps back from a trial point
    rows.append([name, float(loss(x)), time.perf_counter() - start])
    (faint,) = left.plot(losses, alpha=0.25)
    left.plot(np.minimum.accumulate(losses), color=faint.get_color(), label=name)
left.set(
    xlabel="Gradients", ylabel="Negative log likelihood per row", title="Lowest so far, and each"
)
left.set_ylim(None, np.percentile(losses, 95))
left.legend(loc="lower center", ncols=3)
if optimizer.latent_steps_taken:
    kg.plot_latent_path(optimizer, right).set_title("The default step's last latent phase")

print(tabulate(rows, ["Optimizer", "Loss", "Seconds"], "github", floatfmt=".5g"))
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
