"""Each sampler at its own defaults: four chains of 1,000 draws, in float64."""

import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import nutpie
import tensorflow as tf
import tensorflow_probability as tfp
from numpyro.infer import NUTS
from nutpie.compiled_pyfunc import from_pyfunc

import keras_geodesic as kg
import keras_geodesic.sampling.run  # noqa: F401 (no sampler's imports are timed)
from benchmarks.sampling import joints, posteriordb

jax.config.update("jax_enable_x64", True)


class Run(NamedTuple):
    draws: np.ndarray  # (chain, draw, coordinate)
    gradients: int
    seconds: float
    drawing: float  # the part of `seconds` that grows with the number of draws


def joined(parts):
    return np.concatenate([np.reshape(part, (4, 1000, -1)) for part in parts], -1)


def ours(target, seed):
    start = time.perf_counter()
    if isinstance(target, posteriordb.Posterior):
        tree = kg.sample(joints.posterior(*target[:3]), seed=seed, progress=False)
    else:
        origin = np.zeros(len(target.variances))
        tree = kg.sample(
            lambda x: target.log_prob(x, tf), initial_state=origin, seed=seed, progress=False
        )
    seconds = time.perf_counter() - start
    draws = joined(v.values for v in tree.posterior.data_vars.values())
    return Run(draws, tree.attrs["num_gradients"], seconds, 0.0)


def windowed_nuts(target, seed):
    known = isinstance(target, posteriordb.Posterior)
    joint = joints.posterior(*target[:3]) if known else joints.around(target)

    @tf.function(jit_compile=True, autograph=False)
    def run(key):
        return tfp.experimental.mcmc.windowed_adaptive_nuts(
            1000,
            joint,
            n_chains=4,
            seed=key,
            discard_tuning=False,
            trace_fn=lambda *arguments: arguments[-1].leapfrogs_taken,
        )

    marks = [time.perf_counter()]
    for _ in range(2):  # the second call compiles nothing
        parts, steps = tf.nest.map_structure(np.asarray, run(tf.constant([seed, 0])))
        marks.append(time.perf_counter())
    seconds, running = np.diff(marks)
    draws = joined(part[-1000:].swapaxes(0, 1) for part in tf.nest.flatten(parts))
    return Run(draws, int(steps.sum()), seconds, running * steps[-1000:].sum() / steps.sum())


def in_jax(target):
    """The size, the log density of an unconstrained vector, and the map to the variables."""
    if isinstance(target, posteriordb.Posterior):
        return posteriordb.unconstrained(target, jnp, jax.scipy.stats)
    return len(target.variances), lambda x: target.log_prob(x, jnp), lambda x: x


def numpyro_nuts(target, seed, dense):
    """One compiled loop serves every chain's warm-up and draws, which beats `MCMC.run`."""
    size, log_prob, constrain = in_jax(target)
    origins, start = np.random.default_rng(seed).uniform(-2, 2, (4, size)), time.perf_counter()
    kernel = NUTS(potential_fn=lambda x: -log_prob(x), dense_mass=dense)
    first = jax.jit(lambda key, x: kernel.init(key, 1000, x, (), {}))

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, (state.z, state.num_steps)

    loop = jax.jit(lambda state: jax.lax.scan(step, state, length=1000))
    draws, gradients, drawing = [], 0, 0.0
    for chain, origin in enumerate(origins):
        state = first(jax.random.PRNGKey(4 * seed + chain), origin)
        state, (_, warm_up) = jax.block_until_ready(loop(state))
        began = time.perf_counter()
        _, (points, steps) = jax.block_until_ready(loop(state))
        drawing += time.perf_counter() - began
        gradients += int(np.sum(np.asarray(warm_up) + np.asarray(steps)))
        draws.append(np.asarray(points))
    return Run(constrain(np.array(draws)), gradients, time.perf_counter() - start, drawing)


def nutpie_nuts(target, seed, low_rank):
    """On a compiled JAX gradient, as with its own JAX back end."""
    size, log_prob, constrain = in_jax(target)
    start, calls = time.perf_counter(), []
    function = jax.jit(jax.value_and_grad(log_prob))
    function(np.zeros(size))

    def evaluate(x):
        calls.append(None)
        value, gradient = function(x)
        return float(value), np.asarray(gradient)

    expand = lambda *_: lambda x: {"x": x}  # noqa: E731
    model = from_pyfunc(size, lambda: evaluate, expand, [np.dtype("float64")], [(size,)], ["x"])
    began = time.perf_counter()
    options = {"chains": 4, "cores": 1, "seed": seed + 1, "progress_bar": False}
    trace = nutpie.sample(model, low_rank_modified_mass_matrix=low_rank, **options)
    now, share = time.perf_counter(), float(trace.sample_stats["n_steps"].sum()) / len(calls)
    return Run(
        constrain(trace.posterior["x"].values), len(calls), now - start, share * (now - began)
    )


SAMPLERS = {
    "Ours": ours,
    "NumPyro dense": lambda *run: numpyro_nuts(*run, dense=True),
    "NumPyro diagonal": lambda *run: numpyro_nuts(*run, dense=False),
    "nutpie low-rank": lambda *run: nutpie_nuts(*run, low_rank=True),
    "nutpie diagonal": lambda *run: nutpie_nuts(*run, low_rank=False),
    "TFP": windowed_nuts,
}
