"""One optimizer at its defaults, on one model, through one interface."""

import tempfile

import keras
import numpy as np

import keras_geodesic as kg
from benchmarks.processes import peak_megabytes
from benchmarks.usage import models

OPTIMIZERS = {
    "Adam": keras.optimizers.Adam,
    "WhitenedSGeO": kg.WhitenedSGeO,
    "SGeON": kg.SGeON,
    "SGLD": lambda: kg.SGLD(2 * 0.01 / 60_000, 60_000, validate_likelihood=False),
    "AdaGeo": lambda: kg.AdaGeo(keras.optimizers.Adam()),
    "SGeO": kg.SGeO,
    "GeO": lambda: kg.GeO(0.01),  # the default rate of Keras's SGD, as for SGLD
    "GeON": lambda: kg.GeON(0.01),
}


def fit(model, optimizer, batches, record, jit_compile=False):
    model.compile(optimizer, models.LOSS, jit_compile=jit_compile)

    class Recorder(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.total, before = float(logs["loss"]) * (batch + 1), getattr(self, "total", 0)
            record(self.total - before)

    x, y = (a.reshape(-1, *a.shape[2:]) for a in batches)
    model.fit(x, y, batches[0].shape[1], shuffle=False, verbose=0, callbacks=[Recorder()])


def eager_loop(model, optimizer, batches, record):
    import tensorflow as tf

    variables = model.trainable_variables
    for x, y in zip(*batches, strict=True):
        with tf.GradientTape() as tape:
            loss = models.LOSS(y, model(x, training=True))
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        record(loss)


def minimize(model, optimizer, batches, record):
    import tensorflow_probability as tfp

    x, y = (a[0] for a in batches)
    tfp.math.minimize(
        lambda: models.LOSS(y, model(x, training=True)),
        len(batches[0]),
        optimizer,
        trainable_variables=[v.value for v in model.trainable_variables],
        trace_fn=lambda state: record(state.loss) or state.loss,
    )


INTERFACES = {
    "fit": fit,
    "fit, XLA": lambda *given: fit(*given, jit_compile=True),
    "eager loop": eager_loop,
    "minimize": minimize,
}


def measure(name, interface, optimizer, steps, clock):
    """The costs, and the first and last losses on new batches. `None` if AdaGeo refuses."""
    # Whole periods are timed, once the first are over: of the bases, or of AdaGeo's phases.
    early, period = (51, 50) if optimizer == "AdaGeo" else (11, 4)
    turn = 4 * round(max(1, (early + period) / steps))
    steps = max(steps, early + period + 1)
    (model, draw), trace = models.build(name), []
    batches = [a.reshape(steps, -1, *a.shape[1:]) for a in draw(steps)]

    def record(loss):
        trace.append((float(loss), clock.now()))
        if len(trace) % turn == 0:
            clock.give_way()

    start = clock.now()
    try:
        INTERFACES[interface](model, OPTIMIZERS[optimizer](), batches, record)
    except ValueError as error:
        if "max_history_gb" in str(error):
            return None
        raise
    losses, times = np.array(trace[-steps:]).T
    step = np.mean(np.diff(times[early::period])) / period
    result = {"step": step, "compile": max(0, times[early] - start - (early + 1) * step)}
    result |= {"memory": peak_megabytes(), "first": losses[0], "last": losses[-25:].mean()}
    if interface == "fit":
        with tempfile.TemporaryDirectory() as folder:
            start = clock.now()
            model.save(f"{folder}/model.keras")
            keras.saving.load_model(f"{folder}/model.keras")
            result["save and load"] = clock.now() - start
    return result
