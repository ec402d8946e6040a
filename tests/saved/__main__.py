"""Writes this version's fixtures to `tests/saved/VERSION/`, which must not exist yet."""

import numpy as np
import tensorflow as tf

import keras_geodesic as kg
from tests.saved import FIXTURE_DIRECTORY, scenarios
from tests.support import fit, network, weights


def save_optimizer(directory, name):
    """Saves between steps in three formats, and again after `fit` has finalized the weights."""
    model = network(scenarios.OPTIMIZER_FACTORIES[name]())
    scenarios.train_steps(model, scenarios.TRAINING_STEPS)
    model.save(directory / f"{name}.keras")
    model.save_weights(directory / f"{name}.weights.h5")
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(directory / name)
    expected = {"weights": weights(model)}
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if hasattr(optimizer, "without_lookahead"):
        with optimizer.without_lookahead():
            expected["evaluation_weights"] = weights(model)
            if name == "SGeON-default":
                model.save(directory / f"{name}-evaluation.keras")
    scenarios.train_steps(model, scenarios.RESUMED_STEPS)
    expected["resumed_weights"] = weights(model)

    if name in ("AdaGeo-latent", "SGeON-ema"):
        model = network(scenarios.OPTIMIZER_FACTORIES[name]())
        fit(model, scenarios.TRAINING_STEPS, batch_size=24)
        model.save(directory / f"{name}-finalized.keras")
        expected["finalized_weights"] = weights(model)
        scenarios.train_steps(model, scenarios.RESUMED_STEPS)
        expected["finalized_resumed_weights"] = weights(model)
    np.savez(directory / f"{name}.npz", **expected)


def save_posterior_draws(directory):
    model = scenarios.make_sgld_model()
    fit(model, 3, callbacks=[scenarios.make_posterior_draws(directory / "draws")])
    model.save(directory / "draws.keras")
    fit(model, 2)
    np.savez(directory / "draws.npz", resumed_weights=weights(model))


def save_sample_result(directory, name):
    arguments = scenarios.make_sample_arguments(name)
    result = kg.sample(**arguments, num_draws=5, seed=0)
    result.to_netcdf(directory / f"sample-{name}.nc")
    resumed = kg.sample(**arguments, num_draws=5, resume=result)
    np.savez(directory / f"sample-{name}.npz", resumed_draws=resumed.posterior["mean"].values)


if __name__ == "__main__":
    output_directory = FIXTURE_DIRECTORY / kg.__version__
    output_directory.mkdir()
    for optimizer_name in scenarios.OPTIMIZER_FACTORIES:
        save_optimizer(output_directory, optimizer_name)
    save_posterior_draws(output_directory)
    for sample_name in scenarios.SAMPLE_OPTIONS:
        save_sample_result(output_directory, sample_name)
