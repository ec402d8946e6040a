import numpy as np
import pytest
import tensorflow_probability as tfp
from scipy import stats

import keras_geodesic as kg

KERNELS = tfp.math.psd_kernels
_rng = np.random.default_rng(0)
_t = _rng.uniform(-1, 1, (25, 2))
SHEET = np.column_stack([_t, np.sin(2 * _t), _t.prod(1)]) @ _rng.normal(size=(5, 8)) * 30 + 100
SHEET += _rng.normal(size=SHEET.shape)
AT = np.array([0.3, -0.4])


def default_kernel(a, b, amplitudes):
    distances = np.sum((a[:, None] - b) ** 2, axis=-1)
    return amplitudes[0] ** 2 * a @ b.T + amplitudes[1] ** 2 * np.exp(-distances / 2)


def matern(a, b, amplitudes):
    r = np.sqrt(5) * np.linalg.norm(a[:, None] - b, axis=-1) / 2
    return amplitudes[0] ** 2 * (1 + r + r**2 / 3) * np.exp(-r)


class Reference:
    """The textbook Gaussian process, with a fitted model's parameters."""

    def __init__(self, model, kernel):
        self.model, self.scales = model, model.length_scales
        self.k = lambda a, b: kernel(a / self.scales, b / self.scales, model.amplitudes)
        self.matrix = self.k(model.latents, model.latents) + model.noise_variance * np.eye(25)

    def weights(self, x):
        return np.linalg.solve(self.matrix, self.k(self.model.latents, x[None]))[:, 0]

    def mean(self, x):
        return SHEET.mean(0) + self.weights(x) @ (SHEET - SHEET.mean(0))

    def covariance(self, x, y):
        return self.k(x[None], y[None])[0, 0] - self.k(x[None], self.model.latents)[
            0
        ] @ self.weights(y)


@pytest.fixture(scope="module", params=["default", "matern"])
def fitted(request):
    if request.param == "default":
        model, kernel = kg.GPLVM(2), default_kernel
    else:
        given = KERNELS.MaternFiveHalves(length_scale=2.0)
        model, kernel = kg.GPLVM(2, given, per_dimension_scales=False), matern
    return model.fit(SHEET), Reference(model, kernel)


def test_the_prediction_and_likelihood_match_numpy(fitted):
    model, reference = fitted
    np.testing.assert_allclose(model.mean(AT), reference.mean(AT), rtol=1e-8)
    assert model.variance(AT) == pytest.approx(reference.covariance(AT, AT), rel=1e-6)
    density = stats.multivariate_normal(cov=reference.matrix).logpdf((SHEET - SHEET.mean(0)).T)
    assert model.log_likelihood == pytest.approx(density.sum(), rel=1e-8)


def test_the_jacobian_matches_finite_differences(fitted):
    (model, reference), steps = fitted, 1e-3 * np.eye(2)
    mean = np.array([reference.mean(AT + h) - reference.mean(AT - h) for h in steps]) / 2e-3

    def mixed(a, b):
        signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        return sum(s * t * reference.covariance(AT + s * a, AT + t * b) for s, t in signs) / 4e-6

    covariance = np.array([[mixed(a, b) for a in steps] for b in steps])
    for found, expected in [
        (model.jacobian_mean(AT), mean),
        (model.jacobian_covariance(AT), covariance),
        (model.expected_metric(AT), mean @ mean.T + 8 * covariance),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_a_curved_sheet_is_fitted_far_better_than_by_pca(fitted):
    model, _ = fitted
    left_by_pca = np.sum(np.linalg.svd(SHEET - SHEET.mean(0))[1][2:] ** 2)
    left = np.sum((np.array([*map(model.mean, model.latents)]) - SHEET) ** 2)
    assert left < left_by_pca / 5


@pytest.mark.parametrize(
    "points",
    [
        np.repeat(SHEET[:5], 5, axis=0),
        np.column_stack([SHEET[:, :1], np.ones((25, 7))]),
        SHEET.astype("float32"),
        np.zeros_like(SHEET),
        SHEET * 1e-100,
    ],
    ids=["duplicate rows", "constant columns", "float32", "one point", "tiny"],
)
def test_awkward_points_give_a_finite_and_close_fit(points):
    model = kg.GPLVM(2).fit(points)
    assert np.isfinite(model.expected_metric(model.latents[0])).all()
    assert np.isfinite([model.log_likelihood, model.variance(AT), *model.latents.ravel()]).all()
    np.testing.assert_allclose(model.mean(model.latents[0]), points[0], atol=0.2 * points.std())


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.where(np.eye(25, 8, 3), np.nan, SHEET), r"nan at index \(0, 3\)"),
        (SHEET[:2], r"more rows than latent_dim=2.*\(2, 8\)"),
        (SHEET[0], r"a matrix.*\(8,\)"),
        (np.zeros((4097, 1)), "at most 4096"),
    ],
)
def test_bad_points(points, message):
    with pytest.raises(ValueError, match=message):
        kg.GPLVM(2).fit(points)


def test_other_mistakes_are_named(fitted):
    with pytest.raises(ValueError, match="twice differentiable"):
        kg.GPLVM(2, KERNELS.MaternOneHalf())
    with pytest.raises(ValueError, match="no fit yet"):
        kg.GPLVM(2).mean(AT)
    with pytest.raises(ValueError, match=r"shape \(2,\).*shape \(3,\)"):
        fitted[0].mean([1, 2, 3])
