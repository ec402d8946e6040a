"""An instance of every continuous TFP distribution, and of each way to wrap one."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

tfd, tfb, tfed = tfp.distributions, tfp.bijectors, tfp.experimental.distributions


class _FlatDirichlet(tfd.FlatDirichlet):
    """With its base class's sampler, since its own fails on NumPy 2.4."""

    _sample_n = tfd.Dirichlet._sample_n


def make_catalog(dtype):
    """Factories by label, in groups that are sampled together. A label starts with its class."""

    def c(value):
        return tf.constant(value, dtype)

    def make_kernel():
        return tfp.math.psd_kernels.ExponentiatedQuadratic(c(1.5), c(0.7))

    def make_multitask_kernel():
        return tfp.experimental.psd_kernels.Independent(2, make_kernel())

    def make_operator():
        return tf.linalg.LinearOperatorLowerTriangular(factor, is_positive_definite=True)

    def make_mixture(components):
        return tfd.MixtureSameFamily(weights, components)

    zero, one, location = c(0), c(1), c([1, -2])
    factor, points = c([[0.5, 0], [0.4, 0.3]]), c([[0], [1]])
    weights, direction = tfd.Categorical(probs=c([0.3, 0.7])), c([-1, 0, 0])
    observed = {"observation_index_points": c([[0.5]]), "observations": c([1])}
    noise = {"observation_noise_variance": c(0.2)}
    uniforms, standard = tfd.Uniform(c([0, 5]), c([1, 7])), tfd.MultivariateNormalDiag(c([0]))
    return {
        "real": {
            "ExpGamma": lambda: tfd.ExpGamma(c(3), 2),
            "ExpInverseGamma": lambda: tfd.ExpInverseGamma(c(3), 2),
            "ExponentiallyModifiedGaussian": lambda: tfd.ExponentiallyModifiedGaussian(one, 2, 1),
            "GeneralizedNormal": lambda: tfd.GeneralizedNormal(one, 2, 3),
            "Gumbel": lambda: tfd.Gumbel(one, 2),
            "IncrementLogProb": lambda: tfed.IncrementLogProb(one),
            "JohnsonSU": lambda: tfd.JohnsonSU(one, 2, 1, 2),
            "Laplace": lambda: tfd.Laplace(one, 2),
            "Logistic": lambda: tfd.Logistic(one, 2),
            "Moyal": lambda: tfd.Moyal(one, 2),
            "Normal": lambda: tfd.Normal(one, 2),
            "SigmoidBeta": lambda: tfd.SigmoidBeta(c(2), 3),
            "SinhArcsinh": lambda: tfd.SinhArcsinh(one, 2, 0.5, 1.2),
            "StudentT": lambda: tfd.StudentT(c(6), 1, 2),
            "TwoPieceNormal": lambda: tfd.TwoPieceNormal(one, 2, 1.5),
            "TwoPieceStudentT": lambda: tfd.TwoPieceStudentT(c(6), 1, 2, 1.5),
        },
        "heavy tail": {"Cauchy": lambda: tfd.Cauchy(one, 2)},
        "singular": {
            # TFP's sampler for this one fails in float64.
            "DoublesidedMaxwell": lambda: tfd.DoublesidedMaxwell(1.0, 2.0),
            "Horseshoe": lambda: tfd.Horseshoe(one),
        },
        "Lambert W": {
            "LambertWDistribution": lambda: tfd.LambertWDistribution(
                tfd.Normal(one, 2), one, c(2), c(0.1)
            ),
            "LambertWNormal": lambda: tfd.LambertWNormal(one, c(2), c(0.1)),
        },
        "Bessel": {
            "NoncentralChi2": lambda: tfd.NoncentralChi2(c(4), 2),
            "NormalInverseGaussian": lambda: tfd.NormalInverseGaussian(one, 2, 2, 0.5),
        },
        "vector": {
            "GaussianProcess": lambda: tfd.GaussianProcess(make_kernel(), points),
            "GaussianProcessRegressionModel": lambda: tfd.GaussianProcessRegressionModel(
                make_kernel(), points, **observed, **noise
            ),
            "LinearGaussianStateSpaceModel": lambda: tfd.LinearGaussianStateSpaceModel(
                3, c([[0.9]]), standard, c([[1]]), standard, standard
            ),
            "MatrixNormalLinearOperator": lambda: tfd.MatrixNormalLinearOperator(
                factor, make_operator(), make_operator()
            ),
            "MatrixTLinearOperator": lambda: tfd.MatrixTLinearOperator(
                c(8), factor, make_operator(), make_operator()
            ),
            "MultiTaskGaussianProcess": lambda: tfed.MultiTaskGaussianProcess(
                make_multitask_kernel(), points, **noise
            ),
            "MultiTaskGaussianProcessRegressionModel": lambda: (
                tfed.MultiTaskGaussianProcessRegressionModel(
                    make_multitask_kernel(), c([[0.5]]), c([[1, 2]]), index_points=points, **noise
                )
            ),
            "MultivariateNormalDiag": lambda: tfd.MultivariateNormalDiag(location, c([1, 2])),
            "MultivariateNormalDiagPlusLowRank": lambda: tfd.MultivariateNormalDiagPlusLowRank(
                location, c([1, 2]), scale_perturb_factor=points
            ),
            "MultivariateNormalDiagPlusLowRankCovariance": lambda: (
                tfd.MultivariateNormalDiagPlusLowRankCovariance(location, c([1, 2]), points)
            ),
            "MultivariateNormalFullCovariance": lambda: tfd.MultivariateNormalFullCovariance(
                location, c([[2, 1], [1, 2]])
            ),
            "MultivariateNormalLinearOperator": lambda: tfd.MultivariateNormalLinearOperator(
                location, make_operator()
            ),
            "MultivariateNormalPrecisionFactorLinearOperator": lambda: (
                tfed.MultivariateNormalPrecisionFactorLinearOperator(location, make_operator())
            ),
            "MultivariateNormalTriL": lambda: tfd.MultivariateNormalTriL(location, factor),
            "MultivariateStudentTLinearOperator": lambda: tfd.MultivariateStudentTLinearOperator(
                c(8), location, make_operator()
            ),
            "StudentTProcess": lambda: tfd.StudentTProcess(c(8), make_kernel(), points),
            "StudentTProcessRegressionModel": lambda: tfd.StudentTProcessRegressionModel(
                c(8), make_kernel(), points, **observed, **noise
            ),
            "VariationalGaussianProcess": lambda: tfd.VariationalGaussianProcess(
                make_kernel(), points + 0.3, points, location, factor, **noise
            ),
        },
        "half-line": {
            "Chi": lambda: tfd.Chi(c(3)),
            "Chi2": lambda: tfd.Chi2(c(5)),
            "Exponential": lambda: tfd.Exponential(c(2)),
            "Gamma": lambda: tfd.Gamma(c(3), 2),
            "GammaGamma": lambda: tfd.GammaGamma(c(3), 5, 2),
            "GeneralizedExtremeValue": lambda: tfd.GeneralizedExtremeValue(one, 2, c([-0.3, 0.2])),
            "GeneralizedPareto": lambda: tfd.GeneralizedPareto(one, 2, c([-0.3, 0, 0.2])),
            "HalfCauchy": lambda: tfd.HalfCauchy(one, 2),
            "HalfNormal": lambda: tfd.HalfNormal(c(2)),
            "HalfStudentT": lambda: tfd.HalfStudentT(c(4), 1, 2),
            "InverseGamma": lambda: tfd.InverseGamma(c(4), 2),
            "InverseGaussian": lambda: tfd.InverseGaussian(c(2), 5),
            "LogLogistic": lambda: tfd.LogLogistic(one, 0.5),
            "LogNormal": lambda: tfd.LogNormal(one, 0.5),
            "Pareto": lambda: tfd.Pareto(c(6), 2),
            "Weibull": lambda: tfd.Weibull(c(2), 3),
        },
        "bounded": {
            "Bates": lambda: tfd.Bates(3, c(-1), c(2)),
            "Beta": lambda: tfd.Beta(c(2), 3),
            "ContinuousBernoulli": lambda: tfd.ContinuousBernoulli(c(1.5), dtype=dtype),
            "Kumaraswamy": lambda: tfd.Kumaraswamy(c(2), 3),
            "LogitNormal": lambda: tfd.LogitNormal(one, 0.5),
            "PERT": lambda: tfd.PERT(c(-1), 0, 3),
            "RelaxedBernoulli": lambda: tfd.RelaxedBernoulli(c(2), one),
            "Triangular": lambda: tfd.Triangular(c(-1), 3, 0),
            "TruncatedCauchy": lambda: tfd.TruncatedCauchy(one, 2, -1, 5),
            "TruncatedNormal": lambda: tfd.TruncatedNormal(one, 2, -1, 5),
            "Uniform": lambda: tfd.Uniform(c(-1), 3),
            "Deterministic": lambda: tfd.Deterministic(location),
            "VectorDeterministic": lambda: tfd.VectorDeterministic(location),
        },
        "manifold": {
            "CholeskyLKJ": lambda: tfd.CholeskyLKJ(4, c(2)),
            "Dirichlet": lambda: tfd.Dirichlet(c([1, 2, 3])),
            "ExpRelaxedOneHotCategorical": lambda: tfd.ExpRelaxedOneHotCategorical(
                c(2), c([0, 1, 2])
            ),
            "FlatDirichlet": lambda: _FlatDirichlet([3], dtype=dtype),
            "LKJ": lambda: tfd.LKJ(3, one),
            "LKJ, Cholesky": lambda: tfd.LKJ(4, c(2), input_output_cholesky=True),
            "RelaxedOneHotCategorical": lambda: tfd.RelaxedOneHotCategorical(c(2), c([0, 1, 2])),
            "WishartLinearOperator": lambda: tfd.WishartLinearOperator(c(5), make_operator()),
            "WishartTriL": lambda: tfd.WishartTriL(c(4), factor),
            "WishartTriL, Cholesky": lambda: tfd.WishartTriL(c(4), factor, True),
        },
        "directional": {
            "PowerSpherical": lambda: tfd.PowerSpherical(direction, c(5)),
            "SphericalUniform": lambda: tfd.SphericalUniform(3, dtype=dtype),
            "VonMises": lambda: tfd.VonMises(c(3), c([0.5, 20])),
            "VonMisesFisher": lambda: tfd.VonMisesFisher(direction, c(5)),
            "Sample of PowerSpherical": lambda: tfd.Sample(
                tfd.PowerSpherical(c([[0, -1], [1, 0]]), c(3)), 2
            ),
            "MixtureSameFamily of VonMises": lambda: make_mixture(tfd.VonMises(c([1, 3]), 2)),
            "TransformedDistribution of PowerSpherical": lambda: tfb.Scale(c([1, 2, 3]))(
                tfd.Sample(tfd.PowerSpherical(direction, c(4)), 1)
            ),
        },
        "reshaped": {
            "BatchBroadcast": lambda: tfd.BatchBroadcast(uniforms, [2, 2]),
            "BatchConcat": lambda: tfd.BatchConcat(
                [tfd.Gamma(c([3]), 2), tfd.LogNormal(c([0, 1]), 0.5)], 0
            ),
            "BatchReshape": lambda: tfd.BatchReshape(uniforms, [2, 1]),
            "Blockwise": lambda: tfd.Blockwise([tfd.Gamma(c(3), 2), tfd.Dirichlet(c([1, 2, 3]))]),
            "Blockwise of a joint": lambda: tfd.Blockwise(
                tfd.JointDistributionNamed(
                    {"z": tfd.Gamma(c(5), 2), "a": lambda z: tfd.Uniform(zero, z)}
                )
            ),
            "Independent": lambda: tfd.Independent(uniforms, 1),
            "Independent of LKJ": lambda: tfd.Independent(tfd.LKJ(3, c([1.5, 3])), 1),
            "Sample": lambda: tfd.Sample(uniforms, [2]),
            "Sample of Blockwise": lambda: tfd.Sample(
                tfd.Blockwise([tfd.Beta(c(3), 2), tfd.Normal(one, 2)], dtype_override=dtype), 2
            ),
            "Sample of Dirichlet": lambda: tfd.Sample(tfd.Dirichlet(c([[1, 2, 3], [4, 2, 1]])), 2),
        },
        "transformed": {
            "TransformedDistribution": lambda: tfb.Shift(location)(tfd.Gamma(c(3), 2)),
            "TransformedDistribution, ordered": lambda: tfb.Ascending()(
                tfd.Sample(tfd.Normal(zero, 1), 3)
            ),
            "TransformedDistribution, triangular": lambda: tfb.FillScaleTriL(diag_shift=None)(
                tfd.Sample(tfd.Normal(zero, 1), 3)
            ),
            "TransformedDistribution of CholeskyLKJ": lambda: tfb.CholeskyOuterProduct()(
                tfd.CholeskyLKJ(3, c(2))
            ),
            "TransformedDistribution of Dirichlet": lambda: tfb.Exp()(
                tfd.Sample(tfd.Dirichlet(c([1, 2, 3])), 1)
            ),
            "TransformedDistribution of WishartTriL": lambda: tfb.Scale(c(2))(
                tfd.WishartTriL(c(4), factor)
            ),
        },
        "mixed": {
            "Autoregressive": lambda: tfd.Autoregressive(
                lambda x: tfd.Independent(tfd.Gamma(3 + tf.pad(x[..., :1], _pad_front(x)), 2), 1),
                c([1, 1]),
            ),
            "HiddenMarkovModel": lambda: tfd.HiddenMarkovModel(
                weights, tfd.Categorical(c([[1, 0], [0, 1]])), tfd.Gamma(c([3, 5]), 2), 3
            ),
            "MarkovChain": lambda: tfd.MarkovChain(
                tfd.Normal(zero, 1), lambda _, x: tfd.Normal(x, 1), 3
            ),
            "MarkovChain, bounded steps": lambda: tfd.MarkovChain(
                tfd.Uniform(zero, 1), lambda _, x: tfd.Uniform(x - 1, x + 2), 3
            ),
            "Mixture": lambda: tfd.Mixture(weights, [tfd.Gamma(c(3), 2), tfd.LogNormal(one, 0.5)]),
            "MixtureSameFamily": lambda: make_mixture(tfd.Gamma(c([3, 5]), 1)),
            "MixtureSameFamily of Dirichlet": lambda: make_mixture(
                tfd.Dirichlet(c([[1, 2, 3], [3, 2, 2]]))
            ),
            "MixtureSameFamily of TruncatedNormal": lambda: make_mixture(
                tfd.TruncatedNormal(c([1, 2]), 1, c([0, 0]), c([4, 4]))
            ),
        },
    }


def _pad_front(tensor):
    return np.pad([[1, 0]], [(len(tensor.shape) - 1, 0), (0, 0)])
