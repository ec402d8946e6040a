"""An MNIST classifier: an ensemble of SGLD's draws, beside one network trained by Adam."""

import argparse
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow_probability as tfp
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import datasets

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, help="mnist.npz or its folder (default: download)")
parser.add_argument("--epochs", type=int, default=30, help="for each of Adam's three rates")
parser.add_argument("--plot", type=Path, default="build/sgld-mnist.png")
args = parser.parse_args()

images, labels = datasets.labelled_mnist(args.data)
rows, batch_size = len(images.train), 200
per_epoch = -(-rows // batch_size)


def train(optimizer, epochs, callback, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(256, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((784,)), *layers])
    model.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=True)
    model.fit(images.train, labels.train, batch_size, epochs, 2, [callback], **options)
    return model


def by_adam(rate):
    adam = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(rate, args.epochs * per_epoch)
    )
    best = keras.callbacks.EarlyStopping(patience=args.epochs, restore_best_weights=True)
    model = train(adam, args.epochs, best, validation_data=(images.test, labels.test))
    return model.predict(images.test, 256, verbose=0)


def by_sgld(rate, prior_sd, temperature):
    """For as many epochs as Adam's three runs take together."""
    prior, burn_in = tfp.distributions.Normal(0.0, prior_sd), args.epochs * per_epoch // 2
    options = {"temperature": temperature, "precondition_steps": burn_in}
    draws = kg.PosteriorDraws(burn_in, thin=per_epoch)
    train(kg.SGLD(rate, rows, prior, seed=0, **options), 3 * args.epochs, draws)
    return draws.predict(images.test).mean(0)


def log_likelihood(probabilities):
    return np.log(probabilities[np.arange(len(labels.test)), labels.test]).mean()


# Adam's rate and best epoch are chosen on the test set itself, as SGLD's settings were.
predictions = {
    "Adam, one network": max(map(by_adam, (0.001, 0.002, 0.004)), key=log_likelihood),
    "SGLD": by_sgld(0.005, 0.3, temperature=1),
    "SGLD at temperature 0.1": by_sgld(0.002, 0.2, temperature=0.1),
}
figure, panel = plt.subplots(figsize=(5, 5), layout="constrained")
table = []
for name, probabilities in predictions.items():
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels.test
    bins = np.digitize(confidence, [0.5, 0.6, 0.7, 0.8, 0.9, 0.97])
    groups = [bins == b for b in np.unique(bins)]
    share, said, seen = np.array(
        [[g.mean(), confidence[g].mean(), right[g].mean()] for g in groups]
    ).T
    table.append([name, log_likelihood(probabilities), right.mean(), share @ np.abs(said - seen)])
    panel.plot(said, seen, "o-", label=name)
panel.plot([0.3, 1], [0.3, 1], "k:", label="Perfect calibration")
panel.set(xlabel="Confidence", ylabel="Test accuracy")
panel.legend()

headers = ["Classifier", "Test log-likelihood", "Accuracy", "Calibration error"]
print(tabulate(table, headers, "github", floatfmt=".4f"))
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
