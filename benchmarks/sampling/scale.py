"""The time and memory of `sample` as dimensions and rows grow, each in a process of its own."""

import multiprocessing
import time

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tabulate import tabulate

import keras_geodesic as kg
from benchmarks.processes import peak_megabytes
from benchmarks.sampling import minibatch
from keras_geodesic.problems import posteriors
from keras_geodesic.sampling import mixing


def banana(size):
    density = posteriors.banana(size)
    options = {"initial_state": np.zeros(size), "seed": 0, "progress": False}
    tree = kg.sample(lambda x: density.log_prob(x, tf), **options)
    return tree.posterior["x"].values, tree.attrs["num_gradients"]


def logistic(rows):
    return minibatch.ours(posteriors.logistic_data(rows)[:2], 0)


def measure(problem, size):
    tfp.distributions.Normal(0.0, 1.0)  # finishes the imports
    before, start = peak_megabytes(), time.perf_counter()
    draws, gradients = problem(size)
    seconds, memory = time.perf_counter() - start, peak_megabytes() - before
    effective = mixing.assess(draws.swapaxes(0, 1)).effective_size
    return [problem.__name__, size, seconds, memory, gradients, effective]


if __name__ == "__main__":
    cases = [(banana, 10**k) for k in range(1, 5)] + [(logistic, 10**k) for k in range(4, 7)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.starmap(measure, cases, chunksize=1)
    headers = ["Target", "Dimensions or rows", "Seconds", "Added peak MB", "Gradients", "ESS"]
    print(tabulate(rows, headers, "github", floatfmt=["", "", ".1f", ".0f", "", ".0f"]))
