"""Minibatch logistic regression on 100,000 rows, beside BlackJAX's SGLD with control variates."""

import argparse
import time

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tabulate import tabulate

import keras_geodesic as kg
from benchmarks.sampling.effective import effective_size
from keras_geodesic.problems import posteriors

BATCH_SIZE = 500


def ours(data, seed, batch_size=BATCH_SIZE):
    def log_likelihood(w, batch):
        logits = tf.linalg.matvec(batch[0], w)
        return batch[1] * logits - tf.nn.softplus(logits)

    prior = tfp.distributions.Normal(tf.zeros(data[0].shape[1]), 1.0)
    options = {"log_likelihood": log_likelihood, "data": data, "batch_size": batch_size}
    tree = kg.sample(prior, **options, seed=seed, progress=False)
    return tree.posterior["x"].values, tree.attrs["num_gradients"]


def blackjax_sgld(data, seed, centre, step_size, thin):
    """It starts at the posterior's mean, which also anchors it. Finding that is not charged."""
    import blackjax
    import jax

    data, rows = jax.tree.map(jax.numpy.asarray, data), len(data[0])

    def log_likelihood(w, row):
        return row[1] * (row[0] @ w) - jax.nn.softplus(row[0] @ w)

    plain = blackjax.sgmcmc.gradients.grad_estimator(lambda w: -(w @ w) / 2, log_likelihood, rows)
    sgld = blackjax.sgld(blackjax.sgmcmc.gradients.control_variates(plain, centre, data))

    def step(w, key):
        pick, noise = jax.random.split(key)
        chosen = jax.random.randint(pick, (BATCH_SIZE,), 0, rows)
        return sgld.step(noise, w, (data[0][chosen], data[1][chosen]), step_size), None

    def draw(w, keys):
        return (jax.lax.scan(step, w, keys)[0],) * 2

    chain = jax.jit(jax.vmap(lambda keys: jax.lax.scan(draw, centre, keys)[1]))
    draws = chain(jax.random.split(jax.random.key(seed), (4, 1020, thin)))
    return np.asarray(draws)[:, 20:], 2 * 4 * 1020 * thin


def rows(correlation, seeds):
    data = posteriors.logistic_data(100_000, correlation)[:2]
    reference = ours(data, 100, None)[0].reshape(4000, -1)

    def measure(sampler, *arguments):
        start = time.perf_counter()
        draws, gradients = sampler(data, *arguments)
        seconds, size = time.perf_counter() - start, effective_size(draws)
        error = np.abs(draws.std((0, 1)) / reference.std(0) - 1).max()
        return error, 1000 * size / gradients, size, seconds

    # The longest step that is as accurate as asked, from the edge of stability down.
    variances = np.linalg.eigvalsh(np.cov(reference.T))
    for step_size in 2 * variances[0] / 2 ** np.arange(0.5, 8, 0.5):
        settings = reference.mean(0), step_size, int(np.ceil(1.5 * variances[-1] / step_size))
        if (first := measure(blackjax_sgld, 0, *settings))[0] < 0.1:
            break
    runs = {
        "Ours": [measure(ours, seed) for seed in seeds],
        "BlackJAX": [first, *(measure(blackjax_sgld, seed, *settings) for seed in seeds[1:])],
    }
    for name, results in runs.items():
        condition, worst = variances[-1] / variances[0], np.max(results, 0)[0]
        yield [correlation, condition, name, worst, *np.median(results, 0)[1:]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    table = [row for correlation in (0.0, 0.8, 0.9) for row in rows(correlation, seeds)]
    headers = ["Correlation", "Condition", "Sampler", "Worst sd error", "ESS per 1,000 gradients"]
    formats = ["g", ".0f", "", ".1%", ".3g", ".0f", ".1f"]
    print(tabulate(table, [*headers, "ESS", "Seconds"], "github", floatfmt=formats))
