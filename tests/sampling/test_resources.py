"""`sample` releases what it compiles, and tries its compilation modes without logging."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from keras_geodesic.sampling import compilation, graph_cleanup
from tests.sampling.support import sample

tfd = tfp.distributions
MEMORY_MAPS = Path("/proc/self/maps")
needs_linux = pytest.mark.skipif(not MEMORY_MAPS.exists(), reason="reads /proc")


def make_posterior(index):
    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        scale = yield tfd.Gamma(20.0 + index, 20.0, name="scale")
        yield tfd.Normal(0.0, scale, name="y")

    return model.experimental_pin(y=1.0)


def measure_calls(call_count):
    """A row for each call, on a new model: memory maps, graphs and resident megabytes."""
    # TFP keeps a graph for each model that is pinned, whether or not it is sampled.
    posteriors = [make_posterior(index) for index in range(call_count)]
    return np.array([sample_and_measure(posterior) for posterior in posteriors])


def sample_and_measure(posterior):
    sample(posterior, num_draws=10)
    gc.collect()
    graph_count = sum(issubclass(type(item), tf.Graph) for item in gc.get_objects())
    megabytes = psutil.Process().memory_info().rss / 1e6
    return len(MEMORY_MAPS.read_text().splitlines()), graph_count, megabytes


@needs_linux
def test_a_second_call_keeps_no_more_graphs_or_memory_maps():
    first, second = measure_calls(2)
    assert second[0] - first[0] < 10
    assert second[1] <= first[1]


@needs_linux
@pytest.mark.slow
def test_100_calls_keep_memory_maps_graphs_and_resident_memory_flat():
    measurements = measure_calls(100)
    print(f"Memory maps, graphs and resident MB at calls 20 and 100: {measurements[[19, -1]]}")
    map_growth, graph_growth, megabyte_growth = measurements[-1] - measurements[19]
    assert map_growth < 40 and graph_growth <= 0 and megabyte_growth < 40


def test_a_function_that_outlives_its_run_keeps_its_custom_gradient():
    @tf.function
    @tf.custom_gradient
    def square(x):
        return x * x, lambda upstream: upstream * 10 * x

    x = tf.Variable(2.0)
    with graph_cleanup.release_compiled_functions():
        square(tf.constant(1.0))
    gc.collect()
    with tf.GradientTape() as tape:
        y = square(x + 0)
    assert float(tape.gradient(y, x)) == 20


@pytest.mark.parametrize("maximum_iterations", [None, 10])
def test_only_the_gradient_of_an_unbounded_loop_rules_out_xla(maximum_iterations):
    def compute_gradient(x):
        options = {"maximum_iterations": maximum_iterations}
        return tf.gradients(tf.while_loop(lambda v: v < 9, lambda v: [v * v], [x], **options), x)

    graph = tf.function(compute_gradient).get_concrete_function(tf.constant(2.0)).graph
    if maximum_iterations is None:
        with pytest.raises(NotImplementedError, match="EmptyTensorList"):
            compilation.check_xla_support(graph)
    else:
        compilation.check_xla_support(graph)


def test_a_failure_to_vectorise_is_not_logged(caplog, monkeypatch):
    def vectorise():
        with pytest.raises(ValueError, match="PyFunc"):
            tf.vectorized_map(
                lambda x: tf.function(lambda: tf.numpy_function(np.sin, [x], x.dtype))(),
                tf.zeros(2),
                fallback_to_while_loop=False,
            )

    monkeypatch.setattr(tf.get_logger(), "handlers", [caplog.handler])
    with compilation.suppress_vectorisation_logs():
        vectorise()
    assert not caplog.records
    vectorise()
    assert caplog.records


MODELS = {
    "LKJ": "target = tfd.LKJ(3, 2.0)",
    "HiddenMarkovModel": """
start, transition = tfd.Categorical([0.0, 0.0]), tfd.Categorical([[2.0, 0.0], [0.0, 2.0]])
target = tfd.JointDistributionNamed({
    "loc": tfd.MultivariateNormalDiag([0.0, 3.0]),
    "y": lambda loc: tfd.HiddenMarkovModel(start, transition, tfd.Normal(loc, 1.0), 6),
}).experimental_pin(y=[0.0, 0.0, 0.0, 3.0, 3.0, 3.0])
""",
    "ODE": """
def observe(rate):
    solve = tfp.math.ode.DormandPrince().solve
    solution = solve(lambda t, y, k: -k * y, 0.0, 1.0, [1.0], constants={"k": rate})
    return tfd.Normal(solution.states[0], 0.05)
model = tfd.JointDistributionNamed({"rate": tfd.LogNormal(0.0, 0.5), "y": observe})
target = model.experimental_pin(y=0.37)
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_tensorflow_logs_no_errors(name, monkeypatch):
    """In a new process, since TensorFlow reads its log level once."""
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    program = f"""
import sys, keras_geodesic as kg, tensorflow_probability as tfp
tfd = tfp.distributions
{MODELS[name]}
tfd.Normal(0.0, 1.0).sample()
print("START", file=sys.stderr, flush=True)
kg.sample(target, num_draws=5, seed=0, progress=False)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    log = process.stderr.partition("START\n")[2]
    assert process.returncode == 0, process.stderr
    assert "ERROR" not in log and "OP_REQUIRES" not in log and len(log.splitlines()) < 10, log
