"""What AdaGeo's fit, steps and compiling cost, beside GPy and the wrapped optimizer."""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
from tabulate import tabulate

import keras_geodesic as kg
from benchmarks.adageo import problems
from benchmarks.adageo.gradients import Runner
from benchmarks.environments import run_apart
from benchmarks.race import tasks, training
from benchmarks.timing import seconds_per_call

HERE = Path(__file__).parent


def beside_gpy(path, folder):
    """On the first 20 points of SGD's path on the poster's MNIST problem."""
    problem = problems.mnist(path)
    runner = Runner(problem, 0, keras.optimizers.SGD(1.0))
    points, batches = [], runner.batches(0)
    for _ in range(20):
        runner.step(runner.data, next(batches))
        points.append(runner.x.numpy())
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "points.npy", np.array(points, "float64"))
    gpy = run_apart(folder / "gpy", HERE / "peers.txt", HERE / "peer_fit.py", folder / "points.npy")

    def fitter(model):
        return lambda calls: [model.fit(points) for _ in range(calls)]

    fits = seconds_per_call({n: fitter(kg.GPLVM(9, steps=n)) for n in (10, 100)})
    for steps, seconds in fits.items():
        yield f"A fit of {steps} steps", "GPy", seconds, gpy[str(steps)]
    yield "A latent step", "GPy's Jacobian", latent_step(), gpy["jacobian"]


def latent_step():
    """On a bowl with 7,850 weights, whose gradient costs next to nothing."""
    curvatures = np.geomspace(1e-3, 1, 7850).astype("float32")
    bowl = problems.Problem(lambda x: keras.ops.sum(curvatures * x**2) / 2, curvatures**-0.5, ())
    runner, times = Runner(bowl, 0, kg.AdaGeo(keras.optimizers.SGD(1.0))), []
    for _ in range(300):
        taken, start = runner.optimizer.latent_steps_taken, time.perf_counter()
        runner.step([], None)
        if (seconds := time.perf_counter() - start) and runner.optimizer.latent_steps_taken > taken:
            times.append(seconds)
    return np.median(times)


def on_the_autoencoder(path, jit_compile):
    """Through `fit`, with 2.8 million weights and batches of 500."""
    task = tasks.TASKS["mnist"]
    data = [split._replace(train=split.train[:22_000]) for split in task.data(path)]
    models, seconds = [task.model(0), task.model(0)], [[], []]
    for model, wrap in zip(models, (kg.AdaGeo, lambda optimizer: optimizer), strict=True):
        model.compile(wrap(keras.optimizers.Adam()), **task.objective(), jit_compile=jit_compile)
    for _ in range(4):  # taking turns
        for model, log in zip(models, seconds, strict=True):
            start = time.perf_counter()
            log.append(np.diff([start, *training.fit(task, model, data, 44).times]))
    first, later = np.array(seconds)[:, 0], np.array(seconds)[:, 1:, 1:]
    mode, means = "XLA" if jit_compile else "graph", later.mean((1, 2))
    yield f"A classic step, {mode}", "Adam", *np.median(later, axis=(1, 2))
    yield f"The mean step, fits included, {mode}", "Adam", *means
    yield f"Compiling, {mode}", "Adam", *(first.sum(1) - 44 * means)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="mnist.npz or its folder (default: download)")
    path = parser.parse_args().data
    results = [*on_the_autoencoder(path, False), *on_the_autoencoder(path, True)]
    results += beside_gpy(path, Path("build/adageo"))
    rows = [[what, a * 1e3, peer, b * 1e3, a / b] for what, peer, a, b in results]
    headers = ["Cost", "Ours, ms", "Peer", "Its ms", "Ratio"]
    print(tabulate(rows, headers, "github", floatfmt=["", ".2f", "", ".1f", ".3g"]))
