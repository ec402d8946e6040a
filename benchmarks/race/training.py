"""One entrant's `model.fit` on one task."""

import math
import time

import keras
import numpy as np

from benchmarks.race.entrants import ENTRANTS

EVALUATED = 10_000  # examples of each split that the final figures average over


class Recorder(keras.callbacks.Callback):
    """Keeps each batch's metric and end time, and stops at `steps` or on divergence."""

    def __init__(self, metric, steps):
        super().__init__()
        self.metric, self.steps = metric, steps
        self.values, self.times, self.total = [], [], 0.0

    def on_train_batch_end(self, batch, logs=None):
        total = float(logs[self.metric]) * (batch + 1)  # Keras logs the epoch's running mean.
        self.values.append(total - self.total if batch else total)
        self.total = total
        self.times.append(time.perf_counter())
        if len(self.values) == self.steps or not math.isfinite(total):
            self.model.stop_training = True


def compiled(task, entrant, rate, steps, seed):
    model = task.model(seed)
    optimizer = ENTRANTS[entrant](rate, steps)
    # ScheduleFreeAdamW copies the weights in `build`, which has no effect inside `fit`'s graph.
    optimizer.build(model.trainable_variables)
    model.compile(optimizer, **task.objective(), jit_compile=keras.backend.backend() != "torch")
    return model


def fit(task, model, data, steps):
    """Train for `steps` whole batches."""
    inputs, targets = data
    batches = len(inputs.train) // task.batch_size
    rows = slice(batches * task.batch_size)
    recorder = Recorder(task.metric, steps)
    model.fit(
        inputs.train[rows],
        targets.train[rows],
        batch_size=task.batch_size,
        epochs=math.ceil(steps / batches),
        callbacks=[recorder],
        verbose=0,
    )
    return recorder


def train(task, data, entrant, rate, steps, seed):
    """The final metric on each split, and a short learning curve."""
    keras.utils.clear_session()
    model = compiled(task, entrant, rate, steps, seed)
    keras.utils.set_random_seed(seed)  # the same batches for every entrant
    values = fit(task, model, data, steps).values
    result = {}
    for split, inputs, targets in zip(("train", "test"), *data, strict=True):
        rows = slice(None, None, math.ceil(len(inputs) / EVALUATED))
        logs = model.evaluate(inputs[rows], targets[rows], 500, verbose=0, return_dict=True)
        result[split] = logs[task.metric] if math.isfinite(logs[task.metric]) else math.inf
    parts = np.array_split(values, min(20, len(values)))
    return result | {"curve": [float(f"{part.mean():.4g}") for part in parts]}
