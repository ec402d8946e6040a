"""The benchmark's targets as TFP joint distributions, in float64."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

tfd = tfp.distributions
ZERO = np.float64(0)


class Flat(tfd.Normal):
    """An improper prior. It can be drawn from, since TFP starts its chains that way."""

    def _log_prob(self, x):
        return tf.zeros_like(x)


class FlatPositive(tfd.HalfNormal):
    def _log_prob(self, x):
        return tf.zeros_like(x)


def regression(design, y, coefficients, scale):
    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        beta = yield tfd.Sample(coefficients, design.shape[1], name="beta")
        sigma = yield scale.copy(name="sigma")
        yield tfd.Normal(tf.linalg.matvec(design, beta), sigma, name="y")

    return model.experimental_pin(y=y)


def eight_schools(y, sigma):
    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        mu = yield tfd.Normal(ZERO, 5, name="mu")
        tau = yield tfd.HalfCauchy(ZERO, 5, name="tau")
        z = yield tfd.Sample(tfd.Normal(ZERO, 1), len(y), name="z")
        yield tfd.Normal(mu + tau * z, sigma, name="y")

    return model.experimental_pin(y=y)


def gaussian_process(x, y):
    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        rho = yield tfd.Gamma(ZERO + 25, 4, name="rho")
        alpha = yield tfd.HalfNormal(ZERO + 2, name="alpha")
        sigma = yield tfd.HalfNormal(ZERO + 1, name="sigma")
        covariance = alpha**2 * tf.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
        factor = tf.linalg.cholesky(covariance + sigma * np.eye(len(x)))
        yield tfd.MultivariateNormalTriL(scale_tril=factor, name="y")

    return model.experimental_pin(y=y)


def posterior(kind, arrays, priors):
    if kind != "regression":
        return {"eight_schools": eight_schools, "gaussian_process": gaussian_process}[kind](*arrays)
    width, scale = priors
    scales = {
        "flat": FlatPositive(ZERO + 1),
        "cauchy": tfd.HalfCauchy(ZERO, 2.5),
        "normal": tfd.HalfNormal(ZERO + 10),
    }
    return regression(*arrays, tfd.Normal(ZERO, width) if width else Flat(ZERO, 1), scales[scale])


def around(density):
    """A joint distribution with this density, for TFP's own sampler."""

    class Custom(tfd.MultivariateNormalDiag):
        def _log_prob(self, x):
            def one(point):
                return density.log_prob(point, tf)

            return one(x) if x.shape.rank == 1 else tf.vectorized_map(one, x)

    return tfd.JointDistributionSequential([Custom(np.zeros(len(density.variances)), name="x")])
