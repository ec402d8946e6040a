import numpy as np
import tensorflow as tf
from scipy import stats

from keras_geodesic.geometry import noise


def test_values_are_normal_and_independent_across_places_tensors_steps_and_seeds():
    make = tf.function(
        lambda seed: noise.normals([(500, 512)] * 2, seed, "float32"), jit_compile=True
    )
    draws = np.concatenate([make(tf.constant(seed, tf.int64)) for seed in ([0, 0], [0, 1], [1, 0])])
    rows, limit = draws.reshape(6, -1), 5 / np.sqrt(draws[0].size)
    assert min(stats.kstest(row, "norm").pvalue for row in rows) > 1e-3
    for values in (rows, rows**2 - 1):
        np.testing.assert_allclose(np.corrcoef(values), np.eye(6), atol=limit)
        lags = np.fft.irfft(np.abs(np.fft.rfft(values)) ** 2)
        assert np.abs(lags[:, 1:] / lags[:, :1]).max() < 1.3 * limit
