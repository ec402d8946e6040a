"""Gradients and seconds to the same loss: tuned optimizers alone and in AdaGeo, and L-BFGS."""

import argparse
import contextlib
import math
import statistics
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from scipy import optimize
from tabulate import tabulate

import keras_geodesic as kg
from benchmarks.adageo.problems import GENERATED, PROBLEMS

OPTIMIZERS = {
    "SGD": keras.optimizers.SGD,
    "Nesterov": lambda rate: keras.optimizers.SGD(rate, 0.9, nesterov=True),
    "Adam": keras.optimizers.Adam,
}
SEEDS = range(5)  # for the order of minibatches


def value_and_gradient(problem, x, data):
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = problem.loss(x, *data)
    return value, tape.gradient(value, x)


class Runner:
    """One compiled step, which starts afresh for each rate and seed."""

    def __init__(self, problem, target, optimizer):
        self.problem, self.target, self.optimizer = problem, target, optimizer
        self.data = [tf.constant(part) for part in problem.data]
        self.x = tf.Variable(problem.start)
        self.loss = tf.function(problem.loss)
        optimizer.build([self.x])
        self.fresh = [v.numpy() for v in optimizer.variables]

        def step(data, rows):
            batch = data if rows is None else [tf.gather(part, rows) for part in data]
            optimizer.apply([value_and_gradient(problem, self.x.read_value(), batch)[1]])

        self.step = tf.function(step, jit_compile=problem.jit_compile, autograph=False)

    def batches(self, seed):
        rng, size = np.random.default_rng(seed), self.problem.batch_size
        while True:
            yield from rng.permutation(len(self.data[0])).reshape(-1, size) if size else [None]

    def run(self, rate, limit, seed=0):
        """Gradients and seconds to the target. Checking the loss, at every 2%, is not timed."""
        self.x.assign(self.problem.start)
        self.optimizer.set_weights(self.fresh)
        self.optimizer.learning_rate = rate
        count, seconds, batches = 0, 0.0, self.batches(seed)
        while count < limit:
            block, start = (
                max(5 if self.problem.batch_size else 1, count // 50),
                time.perf_counter(),
            )
            for _ in range(block):
                self.step(self.data, next(batches))
            count, seconds = count + block, seconds + time.perf_counter() - start
            with getattr(self.optimizer, "without_lookahead", contextlib.nullcontext)():
                loss = float(self.loss(self.x, *self.data))
            if not self.target < loss < math.inf:
                return (count if loss <= self.target else math.inf), seconds
        return math.inf, seconds

    def tune(self, rate):
        """A rate that beats both its half and its double."""
        best = self.run(rate, self.problem.limit)[0]
        for factor in (2, 0.5):
            while (count := self.run(rate * factor, min(best, self.problem.limit))[0]) < best:
                best, rate = count, rate * factor
        return rate


def measure(problem, target, optimizer, rate):
    """The median count over seeds, and the seconds that it takes with compiling."""
    runner = Runner(problem, target, optimizer)
    # Every part of AdaGeo has been compiled by the end of its first latent step.
    steps = problem.sizes[1] + 2
    compiling = runner.run(rate, steps)[1] - runner.run(rate, steps)[1]
    runs = [runner.run(rate, problem.limit, s) for s in (SEEDS if problem.batch_size else [0])]
    count, seconds = statistics.median_low(runs)
    return count, seconds + compiling


def lbfgs(problem):
    """The loss and the time after each of SciPy's gradients, in a run to convergence."""
    data, trace = [tf.constant(part) for part in problem.data], []
    function = tf.function(lambda x, data: value_and_gradient(problem, x, data), autograph=False)
    start = time.perf_counter()

    def evaluate(x):
        value, gradient = function(x.astype(problem.start.dtype), data)
        trace.append((float(value), time.perf_counter() - start))
        return float(value), gradient.numpy().astype("float64")

    options = {"ftol": 0, "gtol": 1e-9, "maxfun": min(3000, problem.limit)}
    optimize.minimize(evaluate, problem.start, (), "L-BFGS-B", True, options=options)
    return np.transpose(trace)


def rows(name, problem, optimizers):
    target, peer = problem.target, ""
    if not problem.batch_size:
        losses, times = lbfgs(problem)
        target = target or losses.min() + 1e-4 * (losses[0] - losses.min())
        index = np.flatnonzero(losses <= target)[0]
        peer = f"{index + 1} ({times[index]:.1f} s)"
    for (wrapped, make), first in zip(OPTIMIZERS.items(), problem.first_rates, strict=True):
        if wrapped in optimizers:
            rate = Runner(problem, target, make(1.0)).tune(first)
            both = (make(1.0), kg.AdaGeo(make(1.0), *problem.sizes))
            alone, ours = (measure(problem, target, optimizer, rate) for optimizer in both)
            cells = (f"{count} ({seconds:.1f} s)" for count, seconds in (alone, ours))
            yield [name, wrapped, rate, *cells, f"{ours[0] / alone[0]:.2f}", peer]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with mnist.npz and concrete.csv")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS)
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=OPTIMIZERS)
    args = parser.parse_args()
    table = []
    for name in args.problems or (PROBLEMS if args.data else [p.__name__ for p in GENERATED]):
        for row in rows(name, PROBLEMS[name](args.data), args.optimizers):
            print(*row, flush=True)
            table.append(row)
    headers = ["Problem", "Optimizer", "Rate", "Alone", "In AdaGeo", "Ratio", "L-BFGS"]
    print(tabulate(table, headers, "github", disable_numparse=True))
