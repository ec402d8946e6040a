"""The cost of SGLD's step beside Adam's, and of its update beside TFP's own SGLD."""

import argparse
from functools import partial
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tabulate import tabulate

import keras_geodesic as kg
from benchmarks.race import tasks, training
from benchmarks.timing import seconds_per_call
from benchmarks.update import MODELS

# Only the time matters, so `data_size` need not match the rows.
make_sgld = partial(kg.SGLD, data_size=60_000, validate_likelihood=False)
OURS = {
    "plain": partial(make_sgld, 1e-8),
    "preconditioned": partial(make_sgld, 1e-5, precondition_steps=10**6),
}


def whole_steps(path, jit_compile):
    """Through `fit`, on the MNIST autoencoder with batches of 500."""
    task = tasks.TASKS["mnist"]
    data = [split._replace(train=split.train[:10_000]) for split in task.data(path)]
    models = {name: task.model(0) for name in [*OURS, "Adam"]}
    for name, model in models.items():
        optimizer = OURS.get(name, keras.optimizers.Adam)()
        model.compile(optimizer, **task.objective(), jit_compile=jit_compile)
    turns = [
        [np.diff(training.fit(task, m, data, 20).times) for m in models.values()] for _ in range(5)
    ]
    return dict(zip(models, np.median(turns, axis=(0, 2)), strict=True))


def updates(jit_compile):
    """At 3 million weights."""
    rng = np.random.default_rng(0)
    gradients = [tf.constant(rng.standard_normal(s, "float32")) for s in MODELS["3 million"]]

    def runner(optimizer):
        variables = [tf.Variable(g) for g in gradients]

        @tf.function(jit_compile=jit_compile)
        def step(gradients):
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

        return lambda calls: [step(gradients) for _ in range(calls)]

    # It refuses to be made eagerly, though it then runs in a `tf.function`.
    with mock.patch("tensorflow.compat.v2.executing_eagerly", lambda: False):
        peer = tfp.optimizer.StochasticGradientLangevinDynamics(1e-5, data_size=60_000, burnin=0)
    optimizers = {name: make() for name, make in OURS.items()} | {"TFP's SGLD": peer}
    # Its correction term loops over single weights, for seconds a step, so it is spared that.
    with mock.patch(f"{type(peer).__module__}.diag_jacobian", lambda **_: (None, [0.0])):
        return seconds_per_call({name: runner(optimizer) for name, optimizer in optimizers.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="mnist.npz or its folder (default: download)")
    path, rows = parser.parse_args().data, []
    for mode, jit in {"graph": False, "XLA": True}.items():
        for cost, seconds in {"Whole step": whole_steps(path, jit), "Update": updates(jit)}.items():
            peer, theirs = seconds.popitem()
            cells = [f"{s * 1e3:.1f} ({s / theirs:.2f})" for s in seconds.values()]
            rows.append([f"{cost}, {mode}", peer, theirs * 1e3, *cells])
    headers = ["Cost", "Peer", "Its ms", *(f"Ours {name}, ms (ratio)" for name in OURS)]
    print(tabulate(rows, headers, "github", floatfmt=".1f"))
