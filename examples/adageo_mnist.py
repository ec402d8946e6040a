"""AdaGeo on the poster's MNIST logistic regression: 7,850 weights, Q = 9, 20 and 30 steps."""

import argparse
import time
from pathlib import Path

import keras
import matplotlib.pyplot as plt
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import datasets

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, help="mnist.npz or its folder (default: download)")
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--plot", type=Path, default="build/adageo-mnist.png")
args = parser.parse_args()

images, labels = datasets.labelled_mnist(args.data)
sgd = keras.optimizers.SGD
optimizers = {
    "SGD": sgd(2.0),
    "Poster's step": kg.AdaGeo(sgd(2.0), method="poster", latent_learning_rate=1.0),
    "Default step": kg.AdaGeo(sgd(2.0)),
}
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
rows = []
for name, optimizer in optimizers.items():
    model = keras.Sequential([keras.Input((784,)), keras.layers.Dense(10, None, True, "zeros")])
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    callbacks = [kg.LatentLogger(), kg.WithoutLookahead()] if name != "SGD" else []
    data, start = (images.train, labels.train), time.perf_counter()
    history = model.fit(*data, 750, args.epochs, 0, callbacks, validation_data=data).history
    counts = [sum(history.get(key, [])) for key in ("latent_steps", "latent_accepted")]
    rows.append([name, history["val_loss"][-1], *counts, time.perf_counter() - start])
    left.plot(range(1, args.epochs + 1), history["val_loss"], ".-", label=name)
left.set(xlabel="Epoch", ylabel="Loss on the whole training set")
left.legend()
if optimizer.latent_steps_taken:
    kg.plot_latent_path(optimizer, right).set_title("The default step's last latent phase")

headers = ["Optimizer", "Loss", "Latent steps", "Accepted", "Seconds"]
print(tabulate(rows, headers, "github", floatfmt=".4g"))
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
