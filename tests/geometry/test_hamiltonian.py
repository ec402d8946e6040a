import numpy as np
import tensorflow as tf
from scipy import stats

from keras_geodesic.geometry import hamiltonian


def test_halving_the_step_leaves_a_funnel_invariant():
    """Exact draws stay exact, with a step far too long for the neck."""
    count, rng = 40_000, np.random.default_rng(0)

    def evaluate(u):
        v, x = tf.unstack(u, axis=1)
        squares = x**2 * tf.exp(-2 * v)
        gradient = tf.stack([squares - 1 - v / 2.25, -x * tf.exp(-2 * v)], 1)
        return hamiltonian.Point(u, -squares / 2 - v - v**2 / 4.5, gradient, u)

    @tf.function(jit_compile=True)
    def step(u, momentum, log_uniform):
        sizes = tf.fill([count], np.float64(0.8))
        return hamiltonian.transition(evaluate, evaluate(u), momentum, log_uniform, sizes, 2, 4)

    v = 1.5 * rng.normal(size=count)
    u = start = np.column_stack([v, np.exp(v) * rng.normal(size=count)])
    for _ in range(15):
        outcome = step(u, rng.normal(size=(count, 2)), np.log(rng.uniform(size=count)))
        u = outcome.point.u.numpy()
    assert stats.kstest(u[:, 0] / 1.5, "norm").pvalue > 0.01
    assert stats.kstest(u[:, 1] / np.exp(u[:, 0]), "norm").pvalue > 0.01
    neck = (v > -3) & (v < -2)
    assert np.mean(u[neck, 0] != start[neck, 0]) > 0.9
