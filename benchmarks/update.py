"""The cost of one update, apart from the gradient, on TensorFlow or JAX."""

import argparse
import itertools
import math

import keras
import numpy as np
from tabulate import tabulate

import keras_geodesic as kg
from benchmarks.timing import seconds_per_call

MODELS = {
    "10 thousand": [(70, 70), (70,)] * 2,
    "3 million": [(866, 866), (866,)] * 4,
    "50 million": [(2500, 2500), (2500,)] * 8,
    "300 small tensors": [(32, 32), (32,)] * 150,
}
OPTIMIZERS = {
    "SGD with momentum": lambda: keras.optimizers.SGD(0.01, 0.9),
    "SGeO": kg.SGeO,
    "Adam": keras.optimizers.Adam,
    "SGeO-N": kg.SGeON,
}


def on_tensorflow(optimizer, variables, gradients, jit_compile):
    import tensorflow as tf

    step = tf.function(lambda g: optimizer.apply(g, variables), jit_compile=jit_compile)

    def run(calls):
        for g in itertools.islice(gradients, calls):
            step(g)
        optimizer.iterations.numpy()  # waits for a GPU

    return run


def on_jax(optimizer, variables, gradients, _jit_compile):
    import jax

    step = jax.jit(optimizer.stateless_apply, donate_argnums=(0, 2))
    values = [[v.value for v in group] for group in (variables, optimizer.variables)]

    def run(calls):
        for g in itertools.islice(gradients, calls):
            values[:] = step(values[1], g, values[0])
        jax.block_until_ready(values)

    return run


def row(shapes, jit_compile):
    rng = np.random.default_rng(0)

    def tensors():
        return [keras.ops.convert_to_tensor(rng.standard_normal(s, "float32")) for s in shapes]

    runner = {"tensorflow": on_tensorflow, "jax": on_jax}[keras.backend.backend()]
    gradients, functions, state = [tensors() for _ in range(3)], {}, {}
    for name, make in OPTIMIZERS.items():
        optimizer, variables = make(), [keras.Variable(x) for x in tensors()]
        optimizer.build(variables)
        state[name] = sum(math.prod(v.shape) for v in optimizer.variables)
        functions[name] = runner(optimizer, variables, itertools.cycle(gradients), jit_compile)
    sgd, sgeo, adam, sgeon = (s * 1e3 for s in seconds_per_call(functions).values())
    return [sgd, sgeo, sgeo / sgd, adam, sgeon, sgeon / adam, state["SGeO-N"] / state["Adam"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--require-gpu", action="store_true", help="fail if there is no GPU")
    args = parser.parse_args()
    devices = keras.distribution.list_devices()
    if args.require_gpu and not any(d.startswith(("gpu", "cuda")) for d in devices):
        parser.error(f"Keras sees no GPU, only {devices}.")
    # TensorFlow's `fit` on a CPU runs a graph without XLA, unless it is asked.
    modes = {"XLA": True} | ({"graph": False} if keras.backend.backend() == "tensorflow" else {})
    rows = [[m, mode, *row(MODELS[m], jit)] for mode, jit in modes.items() for m in args.models]
    headers = ["Weights", "Step", "SGD ms", "SGeO ms", "Ratio", "Adam ms", "SGeO-N ms", "Ratio"]
    print(f"{keras.backend.backend()} on {', '.join(devices)}")
    print(tabulate(rows, [*headers, "State / Adam's"], "github", floatfmt=".3g"))
