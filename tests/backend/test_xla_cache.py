"""A sweep of fits keeps no compiled code."""

import gc
import threading
from pathlib import Path

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf

import keras_geodesic as kg
from keras_geodesic.backend import xla_cache
from tests.support import CASES, X, Y

MAPS_FILE = Path("/proc/self/maps")
pytestmark = pytest.mark.skipif(not MAPS_FILE.exists(), reason="Only Linux lists memory maps.")


def count_memory_maps():
    return len(MAPS_FILE.read_text().splitlines())


def fit_new_model(make_optimizer, width):
    """Returns the count of memory maps and the resident megabytes, before the model is made."""
    keras.backend.clear_session()
    optimizer = make_optimizer()
    usage = count_memory_maps(), psutil.Process().memory_info().rss / 1e6
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(width), keras.layers.Dense(2)])
    model.compile(optimizer, "mse")
    model.fit(X, Y, 12, verbose=0)
    return usage


def test_a_new_optimizer_releases_the_executables_of_a_deleted_one():
    counts = [fit_new_model(kg.WhitenedSGeO, width)[0] for width in (3, 4, 5)]
    assert count_memory_maps() - counts[2] > 200  # one fit's executables
    assert counts[2] - counts[1] < 50


def test_nothing_is_released_while_another_thread_runs_and_live_functions_survive():
    function = tf.function(lambda x: [tf.sin(x[:n]) for n in range(1, 30)], jit_compile=True)
    function(tf.ones(30))
    gc.collect()
    stop_event = threading.Event()
    thread = threading.Thread(target=stop_event.wait)
    thread.start()
    initial_count = count_memory_maps()
    xla_cache.mark_executables_unused()
    xla_cache.release_unused_executables()
    count_with_thread = count_memory_maps()
    stop_event.set()
    thread.join()
    xla_cache.release_unused_executables()
    assert count_memory_maps() + 50 < initial_count <= count_with_thread + 10
    np.testing.assert_allclose(function(tf.ones(30))[0], np.sin([1]), rtol=1e-6)


@pytest.mark.slow
def test_300_fits_keep_memory_maps_and_resident_memory_flat():
    usage = [fit_new_model(CASES[i % len(CASES)], 2 + i // len(CASES)) for i in range(300)]
    early, late = (np.median(usage[start : start + 50], axis=0) for start in (50, 250))
    print(f"Memory maps and resident MB at fits 50-100: {early}; at fits 250-300: {late}")
    assert late[0] - early[0] < 200  # one fit's executables hold more
    assert late[1] - early[1] < 200  # 1 MB for each fit, against 22 MB or more with no release
