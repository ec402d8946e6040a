"""The AdaGeo poster's 50-dimensional banana (its figure 2), by four samplers."""

import argparse
import time
from pathlib import Path

import arviz
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import posteriors

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--draws", type=int, default=1000, help="for each of four chains")
parser.add_argument("--plot", type=Path, default="build/banana.png")
args = parser.parse_args()
banana = posteriors.banana()


def log_prob(x):
    return banana.log_prob(x, tf)


@tf.function(jit_compile=True)
def metropolis():
    """With the poster's burn-in and thinning."""
    kernel = tfp.mcmc.RandomWalkMetropolis(
        lambda x: tf.vectorized_map(log_prob, x), tfp.mcmc.random_walk_normal_fn(0.23)
    )
    options = {"num_burnin_steps": 10_000, "num_steps_between_results": 249, "seed": (0, 0)}
    draws = tfp.mcmc.sample_chain(
        args.draws, tf.zeros((4, 50)), None, kernel, trace_fn=None, **options
    )
    return tf.transpose(draws, (1, 0, 2))


def by(method):
    options = {"initial_state": np.zeros(50), "num_draws": args.draws, "seed": 0}
    tree = kg.sample(log_prob, method=method, **options)
    return tree.posterior["x"].values, tree.attrs["thin"]


samplers = {
    "Metropolis": lambda: (metropolis().numpy(), 250),
    "SGLD": lambda: by("sgld"),
    "Poster's method": lambda: by("latent_sgld"),
    "Default": lambda: by("adageo"),
}
truth = np.random.default_rng(0).normal(size=(2, 4000)) * [[10], [1]]
truth[1] += 0.1 * (truth[0] ** 2 - 100)
figure, panels = plt.subplots(
    2, 4, figsize=(14, 6), layout="constrained", sharex="row", sharey="row"
)
rows = []
for (top, bottom), (name, sampler) in zip(panels.T, samplers.items(), strict=True):
    start = time.perf_counter()
    draws, thin = sampler()
    shares = draws.var((0, 1)) / banana.variances
    size = float(arviz.ess(draws[..., 0]))
    rows.append([name, *shares[:2], np.median(shares[2:]), size, thin, time.perf_counter() - start])
    top.plot(*truth, ".", color="0.8", markersize=3, label="Truth")
    top.plot(*draws[..., :2].reshape(-1, 2).T, ".", markersize=2, label="Draws")
    top.set(title=name, xlabel="θ₁")
    centred = draws[..., 0] - draws[..., 0].mean()
    lags = np.arange(min(40, args.draws))
    bottom.bar(
        lags, [np.mean(centred[:, k:] * centred[:, : args.draws - k]) for k in lags] / centred.var()
    )
    bottom.set(xlabel=f"Lag, in draws of {thin} step{'s' * (thin > 1)}")
panels[0, 0].set_ylabel("θ₂")
panels[0, 0].legend(markerscale=4, loc="upper center")
panels[1, 0].set_ylabel("Autocorrelation of θ₁")

headers = ["Share of the true variance", "θ₁", "θ₂", "Median of the rest", "ESS of θ₁"]
print(tabulate(rows, [*headers, "Steps a draw", "Seconds"], "github", floatfmt=".2f"))
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
