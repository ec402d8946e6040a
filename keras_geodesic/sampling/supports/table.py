"""The support of each TFP class that does not wrap another, keyed by the class's name.

`tests/sampling/test_support_audit.py` verifies each continuous entry against the distribution's
own sampler. Saved draws hold free coordinates, so changing an entry's map breaks `resume`.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_geodesic.geometry import gp
from keras_geodesic.sampling.supports import sets

SupportFactory = Callable[[Any], sets.Support]


def _make_interval(
    distribution: Any, low: Any = -math.inf, high: Any = math.inf, is_closed: bool = False
) -> sets.Support:
    """An interval that TFP's default bijector covers."""
    make_bijector = distribution.experimental_default_event_space_bijector
    return sets.Interval(make_bijector, distribution.dtype, low, high, is_closed)


def _make_inverse_gaussian_support(distribution: Any) -> sets.Support:
    # TFP's default, whose constant is float32 there.
    tfb, minus_one = gp.tfp().bijectors, tf.constant(-1, distribution.dtype)
    steps = [tfb.Softplus(), tfb.Scale(minus_one), tfb.Log(), tfb.Softplus()]
    return sets.Interval(lambda: tfb.Chain(steps), distribution.dtype, 0)


def _make_generalized_pareto_support(distribution: Any) -> sets.Support:
    concentration = tf.convert_to_tensor(distribution.concentration)
    high = tf.where(concentration < 0, _compute_endpoint(distribution), math.inf)
    return _make_interval(distribution, distribution.loc, high, is_closed=True)


def _make_extreme_value_support(distribution: Any) -> sets.Support:
    concentration = tf.convert_to_tensor(distribution.concentration)
    endpoint = _compute_endpoint(distribution)
    low = tf.where(concentration > 0, endpoint, -math.inf)
    return _make_interval(distribution, low, tf.where(concentration < 0, endpoint, math.inf))


def _compute_endpoint(distribution: Any) -> Any:
    return distribution.loc - tf.math.divide_no_nan(distribution.scale, distribution.concentration)


def _make_categories(parameter: Any, offset: int = -1) -> sets.Support:
    count = parameter.shape[-1]
    return sets.Integers(0, (tf.shape(parameter)[-1] if count is None else count) + offset)


def _make_quantized_support(distribution: Any) -> sets.Support:
    low, high = distribution.low, distribution.high
    return sets.Integers(-math.inf if low is None else low, math.inf if high is None else high)


def _assign(names: str, factory: SupportFactory) -> dict[str, SupportFactory]:
    return dict.fromkeys(names.split(), factory)


CONTINUOUS: dict[str, SupportFactory] = {
    **_assign(
        """Cauchy DoublesidedMaxwell ExpGamma ExpInverseGamma ExponentiallyModifiedGaussian
        GaussianProcess GaussianProcessRegressionModel GeneralizedNormal Gumbel Horseshoe
        IncrementLogProb LambertWNormal Laplace LinearGaussianStateSpaceModel Logistic
        MatrixNormalLinearOperator MatrixTLinearOperator Moyal MultiTaskGaussianProcess
        MultiTaskGaussianProcessRegressionModel MultivariateNormalDiag
        MultivariateNormalDiagPlusLowRank MultivariateNormalDiagPlusLowRankCovariance
        MultivariateNormalFullCovariance MultivariateNormalLinearOperator
        MultivariateNormalPrecisionFactorLinearOperator MultivariateNormalTriL
        MultivariateStudentTLinearOperator Normal NormalInverseGaussian SigmoidBeta SinhArcsinh
        StudentT StudentTProcess StudentTProcessRegressionModel TwoPieceNormal TwoPieceStudentT
        VariationalGaussianProcess""",
        lambda d: sets.Reals(d.event_shape.rank or 0),
    ),
    "JohnsonSU": _make_interval,
    **_assign(
        """Chi Chi2 Gamma GammaGamma InverseGamma LogLogistic LogNormal
        NoncentralChi2 Weibull""",
        lambda d: _make_interval(d, 0),
    ),
    "InverseGaussian": _make_inverse_gaussian_support,
    **_assign("Exponential HalfNormal", lambda d: _make_interval(d, 0, is_closed=True)),
    **_assign("HalfCauchy HalfStudentT", lambda d: _make_interval(d, d.loc, is_closed=True)),
    "Pareto": lambda d: _make_interval(d, d.scale, is_closed=True),
    "GeneralizedPareto": _make_generalized_pareto_support,
    "GeneralizedExtremeValue": _make_extreme_value_support,
    "Beta": sets.BetaInterval,
    **_assign("Kumaraswamy LogitNormal RelaxedBernoulli", lambda d: _make_interval(d, 0, 1)),
    "ContinuousBernoulli": lambda d: _make_interval(d, 0, 1, is_closed=True),
    **_assign("Bates PERT Triangular", lambda d: _make_interval(d, d.low, d.high)),
    **_assign(
        "TruncatedCauchy TruncatedNormal Uniform",
        lambda d: _make_interval(d, d.low, d.high, is_closed=True),
    ),
    **_assign("Dirichlet FlatDirichlet RelaxedOneHotCategorical", lambda d: sets.Simplex()),
    "ExpRelaxedOneHotCategorical": lambda d: sets.LogSimplex(),
    "VonMises": lambda d: sets.Circle(),
    **_assign("PowerSpherical SphericalUniform VonMisesFisher", lambda d: sets.Sphere()),
    "CholeskyLKJ": lambda d: sets.CorrelationFactors(),
    "LKJ": lambda d: sets.CorrelationMatrices(d.input_output_cholesky),
    **_assign(
        "WishartLinearOperator WishartTriL",
        lambda d: sets.CovarianceMatrices(d.input_output_cholesky),
    ),
    **_assign(
        "Deterministic VectorDeterministic", lambda d: sets.PointMass(d.loc, d.event_shape.rank)
    ),
}

DISCRETE: dict[str, SupportFactory] = {
    **_assign("Bernoulli DeterminantalPointProcess ProbitBernoulli", lambda d: sets.Integers(0, 1)),
    **_assign("BetaBinomial Binomial", lambda d: sets.Integers(0, d.total_count)),
    **_assign(
        "Geometric NegativeBinomial Poisson PoissonLogNormalQuadratureCompound",
        lambda d: sets.Integers(0),
    ),
    "Zipf": lambda d: sets.Integers(1),
    "Skellam": lambda d: sets.Integers(),
    "QuantizedDistribution": _make_quantized_support,
    "PixelCNN": lambda d: sets.Integers(d._low, d._high),
    "Categorical": lambda d: _make_categories(d.probs if d.logits is None else d.logits),
    **_assign("OrderedLogistic StoppingRatioLogistic", lambda d: _make_categories(d.cutpoints, 0)),
    **_assign("DirichletMultinomial Multinomial", lambda d: sets.Integers(0, total=d.total_count)),
    "OneHotCategorical": lambda d: sets.Integers(0, 1, total=1),
    "PlackettLuce": lambda d: sets.Permutations(),
    **_assign("Empirical FiniteDiscrete", lambda d: sets.Outcomes()),
}

REFUSED = {
    "BetaQuotient": "has a `log_prob` that can be NaN near 1",
    "Inflated": "has a point mass, so it has no density",
    "ZeroInflatedNegativeBinomial": "has a point mass, so it has no density",
    "Masked": "has no density where it is masked",
}
"""Each reason completes a sentence about the distribution. All can be observed."""
