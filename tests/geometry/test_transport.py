import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from keras_geodesic.geometry.transport import affine, learning, tails
from keras_geodesic.problems import posteriors


def gradients(density, x):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        values = tf.vectorized_map(lambda point: density.log_prob(point, tf), x)
    return tape.gradient(values, x).numpy()


def exact_draws(name, count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 4))
    if name == "funnel":
        x[:, 0] *= 3
        x[:, 1:] *= np.exp(x[:, :1] / 2)
    elif name == "cubic_ridge":
        x[:, 1] += 2 * x[:, 0] ** 3
    else:
        x[:, 0] *= 2
        x[:, 1] += 8 * np.sin(x[:, 0])
    return x, gradients(getattr(posteriors, name)(4), x)


@pytest.mark.parametrize("name", ["funnel", "cubic_ridge", "sine_ridge"])
def test_the_map_makes_fresh_draws_normal_and_its_calculus_is_right(name):
    learned = learning.learn(*exact_draws(name, 600, 0))
    x, g = map(tf.constant, exact_draws(name, 300, 1))
    u, g_u, log_det = (v.numpy() for v in learned.pull_back(x, g))
    unsheared = affine.fit(x.numpy(), g.numpy()).pull_back(x.numpy(), g.numpy())
    assert affine.divergence(u, g_u) < 0.05 * affine.divergence(*unsheared)
    np.testing.assert_allclose(learned.forward(tf.constant(u)), x, atol=1e-7)

    def log_density(u):
        points = learned.forward(tf.constant(u))
        values = [getattr(posteriors, name)(4).log_prob(point, np) for point in points.numpy()]
        return values + learned.pull_back(points, 0 * points)[2].numpy()

    ahead, behind = u[0] + 1e-4 * np.eye(4), u[0] - 1e-4 * np.eye(4)
    jacobian = (learned.forward(tf.constant(ahead)) - learned.forward(tf.constant(behind))) / 2e-4
    assert log_det[0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)
    np.testing.assert_allclose(g_u[0], (log_density(ahead) - log_density(behind)) / 2e-4, atol=1e-4)


def test_the_tail_transform_thins_only_heavy_tails_and_its_calculus_is_right():
    """The coordinates are Cauchy, normal, and Cauchy above zero but normal below it."""
    rng = np.random.default_rng(0)
    cauchy, normal = rng.standard_cauchy((1000, 2)), rng.normal(size=(1000, 2))
    is_above = rng.random(1000) < np.pi / (np.pi + np.sqrt(2 * np.pi))
    skewed = np.where(is_above, np.abs(cauchy[:, 1]), -np.abs(normal[:, 1]))
    x = np.column_stack([cauchy[:, 0], normal[:, 0], skewed])

    def is_heavy(x):
        return (x > 0) & [True, False, True] | [True, False, False]

    g = np.where(is_heavy(x), -2 * x / (1 + x**2), -x)
    rates = tails.fit(x, g).rates
    assert np.all(rates[:, 0] > 0) and not rates[:, 1].any() and rates[1, 2] > 2 * rates[0, 2]

    learned = learning.learn(x, g)
    u, g_u, log_det = (v.numpy() for v in learned.pull_back(tf.constant(x), tf.constant(g)))
    assert affine.divergence(u, g_u) < 0.5

    def compute_log_density(u):
        points = learned.forward(tf.constant(u))
        terms = np.where(is_heavy(points.numpy()), -np.log1p(points**2), -(points**2) / 2)
        return terms.sum(1) + learned.pull_back(points, 0 * points)[2].numpy()

    np.testing.assert_allclose(learned.forward(tf.constant(u)), x, rtol=1e-9, atol=1e-9)
    for row in range(10):
        ahead, behind = u[row] + 1e-5 * np.eye(3), u[row] - 1e-5 * np.eye(3)
        jacobian = (
            learned.forward(tf.constant(ahead)) - learned.forward(tf.constant(behind))
        ) / 2e-5
        assert log_det[row] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)
        expected = (compute_log_density(ahead) - compute_log_density(behind)) / 2e-5
        np.testing.assert_allclose(g_u[row], expected, atol=1e-6)


def test_the_affine_fit_is_exact_for_a_normal_from_points_far_away():
    rng = np.random.default_rng(0)
    factor, mean = rng.normal(size=(5, 5)) * np.geomspace(0.3, 3, 5), rng.normal(size=5)
    x = 100 + rng.normal(size=(20, 5))
    fit = affine.fit(x, -np.linalg.solve(factor @ factor.T, (x - mean).T).T)
    rows = np.linalg.solve(factor, (fit.forward(np.eye(5)) - fit.centre).T)
    np.testing.assert_allclose(rows @ rows.T, np.eye(5), atol=1e-3)


def test_in_many_dimensions_a_few_points_find_stiff_and_wide_directions():
    rng, size = np.random.default_rng(0), 2000
    axes, scales = np.linalg.qr(rng.normal(size=(size, 2)))[0], rng.uniform(0.1, 10, size)
    truth = affine.Affine(np.zeros(size), scales, axes, np.array([0.01, 50]))
    u = rng.normal(size=(400, size))
    x, g = truth.forward(u), truth._replace(scales=1 / scales, gains=1 / truth.gains).forward(-u)
    fit = affine.fit(x[:300], g[:300])
    assert affine.divergence(*fit.pull_back(x[300:], g[300:])) < size / 1000


def test_the_radial_transform_fits_a_multivariate_t_beside_a_normal_and_its_calculus_is_right():
    rng, covariance = np.random.default_rng(0), 0.9 + 0.1 * np.eye(3)
    t = stats.multivariate_t(shape=covariance, df=2)
    x = np.column_stack([t.rvs(1000, rng), rng.normal(size=1000)])
    solved = np.linalg.solve(covariance, x[:, :3].T).T
    g = np.column_stack([-5 * solved / (2 + np.sum(x[:, :3] * solved, 1)[:, None]), -x[:, 3]])
    learned, steps = learning.learn(x, g), 1e-4 * np.eye(4)
    np.testing.assert_array_equal(learned.radial.mask, [1, 1, 1, 0])

    def compute_log_density(u):
        """With the determinant of a Jacobian from central differences."""
        point, *nearby = learned.forward(tf.constant(u + np.vstack([0 * u, steps, -steps]))).numpy()
        log_det = np.linalg.slogdet(np.subtract(*np.split(np.array(nearby), 2)) / 2e-4)[1]
        return t.logpdf(point[:3]) - point[3] ** 2 / 2 + log_det, log_det

    u, g_u, log_det = (v.numpy() for v in learned.pull_back(tf.constant(x), tf.constant(g)))
    np.testing.assert_allclose(learned.forward(tf.constant(u)), x, rtol=1e-9, atol=1e-9)
    for row in range(5):
        assert log_det[row] == pytest.approx(compute_log_density(u[row])[1], abs=1e-6)
        changes = [
            compute_log_density(u[row] + step)[0] - compute_log_density(u[row] - step)[0]
            for step in steps
        ]
        np.testing.assert_allclose(g_u[row], np.array(changes) / 2e-4, atol=1e-5)
