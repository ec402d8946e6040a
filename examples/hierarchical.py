"""Rubin's eight schools, in the centred form whose funnel is hard to sample."""

import argparse
from pathlib import Path

import arviz
import matplotlib.pyplot as plt
import numpy as np
import tensorflow_probability as tfp

import keras_geodesic as kg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", type=Path, default="build/hierarchical.png")
args = parser.parse_args()

tfd = tfp.distributions
effects, errors = np.float32([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])


@tfd.JointDistributionCoroutineAutoBatched
def model():
    mu = yield tfd.Normal(0.0, 5.0, name="mu")
    tau = yield tfd.HalfCauchy(0.0, 5.0, name="tau")
    theta = yield tfd.Sample(tfd.Normal(mu, tau), 8, name="theta")
    yield tfd.Normal(theta, errors, name="y")


posterior = kg.sample(model.experimental_pin(y=effects), seed=0).posterior
print(arviz.summary(posterior))

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
schools, theta = np.arange(1, 9), posterior["theta"].values.reshape(-1, 8)
left.errorbar(schools - 0.1, effects, errors, fmt="o", color="0.6", label="Measured, ± 1 sd")
left.errorbar(schools + 0.1, theta.mean(0), theta.std(0), fmt="o", label="Posterior, ± 1 sd")
left.set(xlabel="School", ylabel="Effect")
left.legend()
right.semilogy(
    theta[:, 0] - posterior["mu"].values.ravel(), posterior["tau"].values.ravel(), ".", ms=2
)
right.set(xlabel="θ₁ − μ", ylabel="τ")
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
