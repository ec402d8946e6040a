import matplotlib
import pytest

from tests.support import CASES

matplotlib.use("agg")


@pytest.fixture(params=CASES, ids=lambda case: case.name)
def case(request):
    """Each optimizer in turn."""
    return request.param


@pytest.fixture(scope="session")
def mirrored():
    """One for all tests, since two strategies in a process can share a collective's key."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
