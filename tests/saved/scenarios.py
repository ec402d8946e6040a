"""The training runs and `sample` calls whose results are stored in `tests/saved/VERSION/`."""

import keras
import numpy as np

import keras_geodesic as kg
from tests.support import X, Y, network

TRAINING_STEPS = 7
"""Full-batch steps before saving. The seventh puts `AdaGeo` on its first trial point."""

RESUMED_STEPS = 6


def _make_adageo(wrapped=None, **options):
    return kg.AdaGeo(wrapped or keras.optimizers.SGD(0.05, 0.5), 3, 6, 4, **options)


def make_schedule():
    return keras.optimizers.schedules.CosineDecay(0.03, 10)


PORTABLE_OPTIMIZERS = {
    "SGeO": lambda: kg.SGeO(0.03),
    "SGeON-default": lambda: kg.SGeON(),
    "SGeON-ema": lambda: kg.SGeON(0.03, use_ema=True, ema_momentum=0.7),
    "SGeON-accumulation": lambda: kg.SGeON(make_schedule(), gradient_accumulation_steps=2),
    "SGeON-loss-scale": lambda: keras.optimizers.LossScaleOptimizer(kg.SGeON(0.03)),
    "GeON": lambda: kg.GeON(0.05),
    "WhitenedSGeO-default": lambda: kg.WhitenedSGeO(),
}
TENSORFLOW_OPTIMIZERS = {
    "AdaGeo-latent": _make_adageo,
    "AdaGeo-poster": lambda: _make_adageo(method="poster"),
    "AdaGeo-ema": lambda: _make_adageo(keras.optimizers.Adam(0.01, use_ema=True)),
    "AdaGeo-ema-loss-scale": lambda: keras.optimizers.LossScaleOptimizer(
        _make_adageo(keras.optimizers.Adam(0.01, use_ema=True))
    ),
    "AdaGeo-SGeON": lambda: _make_adageo(kg.SGeON(0.03)),
    "AdaGeo-accumulation": lambda: _make_adageo(
        keras.optimizers.SGD(make_schedule()), gradient_accumulation_steps=2
    ),
    "SGLD-preconditioned": lambda: kg.SGLD(0.001, len(X), seed=3, precondition_steps=10),
}
OPTIMIZER_FACTORIES = PORTABLE_OPTIMIZERS | TENSORFLOW_OPTIMIZERS


def train_steps(model, step_count):
    """Unlike `fit`, this does not call `finalize_variable_values`."""
    for _ in range(step_count):
        model.train_on_batch(X, Y)


def make_sgld_model():
    """The model whose draws are in `VERSION/draws/`, after 3 epochs in batches of 12."""
    return network(kg.SGLD(0.001, len(X), seed=3))


def make_posterior_draws(directory):
    return kg.PosteriorDraws(burn_in=1, thin=2, folder=directory)


OBSERVATIONS = np.random.RandomState(0).normal([1.0, -2.0], 1.0, size=(400, 2))


def make_sample_arguments(name):
    """The keyword arguments of `sample` for one of `SAMPLE_OPTIONS`: the mean of `OBSERVATIONS`."""
    from tensorflow_probability import distributions as tfd

    def log_likelihood(state, batch):
        return tfd.MultivariateNormalDiag(state["mean"]).log_prob(batch)

    prior = tfd.JointDistributionNamed({"mean": tfd.Sample(tfd.Normal(np.float64(0), 10), 2)})
    shared = {"target": prior, "log_likelihood": log_likelihood, "data": OBSERVATIONS}
    return shared | {"progress": False} | SAMPLE_OPTIONS[name]


SAMPLE_OPTIONS = {
    "adageo": {},
    "adageo-minibatch": {"batch_size": 50},
    "sgld": {"method": "sgld"},
    "sgld-step-size": {"method": "sgld", "batch_size": 50, "step_size": 1e-4},
    "latent_sgld": {"method": "latent_sgld", "latent_dim": 2},
}
