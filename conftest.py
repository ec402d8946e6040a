"""Set-up for the tests and for the docstrings' examples."""

import gc

import keras
import pytest

import keras_geodesic as kg

BACKEND = keras.backend.backend()

# Traced graphs are many small objects, and sweeping them often takes much of the suite's time.
gc.set_threshold(100_000, 10, 10)

# Two devices for the distribution tests. This must come before the first tensor.
if BACKEND == "tensorflow":
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    tf.config.experimental.enable_tensor_float_32_execution(False)
elif BACKEND == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_default_matmul_precision", "highest")


if BACKEND != "tensorflow":
    # These import TensorFlow.
    collect_ignore_glob = ["*adageo*", "*/gp*.py", "*_gp*.py", "*/latent.py", "*/history.py"]
    collect_ignore_glob += ["*/wrapper.py", "*/concrete.py", "*_concrete.py"]
    collect_ignore_glob += ["*/sampling", "*/transport", "*sgld.py", "*draws.py", "*/priors.py"]
    collect_ignore_glob += ["*noise.py", "*hamiltonian.py", "*/langevin.py", "*_transport.py"]
    collect_ignore_glob += ["*/supports.py", "*/tfp_config.py", "*xla_*.py"]
    collect_ignore_glob += ["*/sgld_*.py", "*_sgld_*.py", "*/draw_*.py", "*_draws_*.py"]


def pytest_collection_modifyitems(config, items):
    def applies(item):
        needs = item.get_closest_marker("needs")
        if needs and not item.callspec.params["case"].taken(**dict.fromkeys(needs.args)):
            return False
        if item.get_closest_marker("once"):
            return BACKEND == "tensorflow"
        marker = item.get_closest_marker("backend")
        return marker is None or BACKEND in marker.args

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(keras=keras, kg=kg)
