"""Bayesian logistic regression on 100,000 rows, from minibatches and from all of the data."""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import posteriors

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=100_000)
parser.add_argument("--plot", type=Path, default="build/minibatch-logistic.png")
args = parser.parse_args()

tfd = tfp.distributions
features, labels, truth = posteriors.logistic_data(args.rows)
prior = tfd.Normal(tf.zeros(len(truth)), 1.0)


def log_likelihood(weights, batch):
    features, labels = batch
    return tfd.Bernoulli(logits=tf.linalg.matvec(features, weights)).log_prob(labels)


figure, panel = plt.subplots(figsize=(9, 4), layout="constrained")
rows = []
for name, batch_size in {"Batches of 500": 500, "All rows": None}.items():
    start = time.perf_counter()
    tree = kg.sample(
        prior, log_likelihood=log_likelihood, data=(features, labels), batch_size=batch_size, seed=0
    )
    draws = tree.posterior["x"].values.reshape(-1, len(truth))
    rows.append([name, draws.std(0).mean(), time.perf_counter() - start])
    places = np.arange(len(truth)) + 0.25 * len(rows) - 0.375
    panel.errorbar(places, draws.mean(0) - truth, 2 * draws.std(0), fmt="o", label=name)
panel.axhline(0, color="0.6")
panel.set(xlabel="Weight", ylabel="Posterior less the truth, ± 2 sd", xticks=range(len(truth)))
figure.legend(loc="outside upper center", ncols=2)

print(tabulate(rows, ["Gradients from", "Mean posterior sd", "Seconds"], "github", floatfmt=".3g"))
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
