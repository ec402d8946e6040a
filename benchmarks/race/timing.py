"""What each entrant's compile and step cost under `model.fit`, measured side by side."""

import math
import statistics
import time

import keras
import numpy as np

from benchmarks.race import training

BLOCK = 16  # steps timed together: a multiple of WhitenedSGeO's refresh period


def keras_costs(task, data, rates, rounds):
    """Entrants take turns, so that a change in the machine's speed reaches them all."""
    rows = task.batch_size * (BLOCK + 1)
    data = [split._replace(train=split.train[:rows]) for split in data]
    compiles, steps, models = ({name: [] for name in rates} for _ in range(3))
    for _ in range(math.ceil(rounds / 2)):
        keras.utils.clear_session()
        for name, rate in rates.items():
            models[name] = training.compiled(task, name, rate, task.steps, seed=0)
            start = time.perf_counter()
            compiles[name].append(training.fit(task, models[name], data, 1).times[0] - start)
    for _ in range(rounds):
        for name, model in models.items():
            steps[name].append(np.diff(training.fit(task, model, data, BLOCK + 1).times).mean())
    return {
        name: {
            "compile": statistics.median(compiles[name]) - statistics.median(steps[name]),
            "step": statistics.median(steps[name]),
            "state": sum(math.prod(v.shape) for v in model.optimizer.variables)
            / model.count_params(),
        }
        for name, model in models.items()
    }


def peer_costs(seconds):
    """From a short run's seconds per step. Compiling is over within ten steps."""
    step = statistics.mean(seconds[10:])
    return {"compile": max(0.0, sum(seconds[:10]) - 10 * step), "step": step}
