import json
import shutil
import signal
import subprocess
import sys

import arviz
import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import xarray

import keras_geodesic as kg
from keras_geodesic.draw_identity import hash_data
from tests.oracles import flat
from tests.saved import FIXTURE_DIRECTORY, scenarios
from tests.support import X, Y, assert_close, fit, network, weights


def make_sampler(seed=0, **options):
    return network(kg.SGLD(0.001, 24, seed=seed, **options))


@pytest.fixture(scope="module")
def run():
    """Ten steps in two fits, the weights after each, and the draws."""
    model, path, draws = make_sampler(), [], kg.PosteriorDraws(burn_in=3, thin=2)
    spy = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: path.append(weights(model))
    )
    for epochs in (2, 3):
        fit(model, epochs, callbacks=[draws, spy])
    return model, np.array(path), draws


def test_it_keeps_thinned_draws_after_burn_in(run):
    _, path, draws = run
    assert draws.steps == [5, 7, 9]
    np.testing.assert_array_equal([flat(draw) for draw in draws], path[4::2])


def test_it_predicts_with_every_draw_and_leaves_the_weights(run):
    model, path, draws = run
    assert_close(draws.predict(X), [np.tanh(X @ a + b) @ c + d for a, b, c, d in draws])
    with pytest.raises(ValueError):
        draws.predict("no array")
    np.testing.assert_array_equal(weights(model), path[-1])


def test_arviz_reads_the_export(run):
    _, path, draws = run
    means = arviz.summary(draws.to_datatree().posterior, kind="stats", round_to=8)["mean"]
    assert_close(means["sequential.hidden.kernel[0, 1]"], path[4::2, 1].mean())
    assert_close(sorted(means), sorted(path[4::2].mean(0)))


def test_a_crash_loses_nothing_and_the_resumed_run_equals_the_whole_one(run, tmp_path):
    def crash(batch, logs):
        if int(model.optimizer.iterations.numpy()) == 7:
            raise InterruptedError

    def callbacks():
        backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))
        return [kg.PosteriorDraws(3, 2, tmp_path / "draws"), backup]

    model = make_sampler()
    with pytest.raises(InterruptedError):
        fit(
            model,
            5,
            callbacks=[*callbacks(), keras.callbacks.LambdaCallback(on_train_batch_end=crash)],
        )
    assert callbacks()[0].steps == [5, 7]
    fit(make_sampler(seed=5), 5, callbacks=callbacks())
    reopened = callbacks()[0]
    reopened.set_model(network("sgd"))
    np.testing.assert_array_equal(reopened.predict(X), run[2].predict(X))

    with pytest.raises(ValueError, match="3 draws from another run"):
        fit(make_sampler(), callbacks=[reopened])


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="thin=0"):
        kg.PosteriorDraws(0, 0)
    with pytest.raises(ValueError, match="step 12"):
        kg.PosteriorDraws(10, 2).predict(X)
    with pytest.raises(ValueError, match="precondition_steps=5"):
        fit(make_sampler(precondition_steps=5), callbacks=[kg.PosteriorDraws(4, 1)])
    with pytest.raises(ValueError, match="compiled with SGLD"):
        fit(network("sgd"), callbacks=[kg.PosteriorDraws(4, 1)])


@pytest.fixture
def saved_draws(tmp_path):
    """A copy of the directory that 0.2.0 wrote, with draws at steps 3 and 5."""
    return shutil.copytree(FIXTURE_DIRECTORY / "0.2.0" / "draws", tmp_path / "draws")


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0.dev0"])
def test_a_saved_directory_opens_and_resumes(version, tmp_path):
    saved_draws = shutil.copytree(FIXTURE_DIRECTORY / version / "draws", tmp_path / "draws")
    draws = scenarios.make_posterior_draws(saved_draws)
    earlier = [flat(draw) for draw in draws]
    with pytest.raises(ValueError, match="from another run.*iterations=0"):
        fit(scenarios.make_sgld_model(), callbacks=[draws])

    model = keras.saving.load_model(FIXTURE_DIRECTORY / version / "draws.keras")
    fit(model, 2, callbacks=[draws])
    with np.load(FIXTURE_DIRECTORY / version / "draws.npz") as expected:
        assert_close(weights(model), expected["resumed_weights"])
    reopened = scenarios.make_posterior_draws(saved_draws)
    assert reopened.steps == [3, 5, 7, 9]
    np.testing.assert_array_equal([flat(draw) for draw in reopened][:2], earlier)

    record = json.loads((saved_draws / "run.json").read_text())
    (saved_draws / "run.json").write_text(json.dumps(record | {"format_version": 2}))
    with pytest.raises(ValueError, match="run.json: format_version=2"):
        fit(model, callbacks=[reopened])


@pytest.mark.parametrize("byte_count", [0, 3, 500])
def test_a_truncated_draw_is_named(saved_draws, byte_count):
    file = saved_draws / "draw-000000000005.npz"
    file.write_bytes(file.read_bytes()[:byte_count])
    with pytest.raises(ValueError, match="draw-000000000005.npz is truncated"):
        list(scenarios.make_posterior_draws(saved_draws))


def test_draws_of_another_model_are_refused(saved_draws):
    """These shapes broadcast: the saved kernel is (5, 6), and this one (1, 5, 6)."""
    model, draws = keras.Model(), scenarios.make_posterior_draws(saved_draws)
    for shape in [(1, 5, 6), (6,), (6, 2), (2,)]:
        model.add_weight(shape)
    draws.set_model(model)
    for export in (draws.to_datatree, lambda: draws.predict(X)):
        with pytest.raises(ValueError, match=r"another model.*\(5, 6\).*\(1, 5, 6\)"):
            export()


@pytest.fixture(scope="module")
def checkpointed_run(tmp_path_factory):
    """A directory with `draws/` and `model.keras`, after two steps."""
    directory = tmp_path_factory.mktemp("run")
    model = make_sampler(prior=tfp.distributions.Normal(0.0, 1.0))
    fit(model, callbacks=[kg.PosteriorDraws(0, 1, directory / "draws")])
    model.save(directory / "model.keras")
    return directory


@pytest.mark.parametrize(
    "changed", ["data", "model", "loss", "prior", "data_size", "temperature", "seed"]
)
def test_a_directory_accepts_only_its_own_run(checkpointed_run, changed):
    options = {"data_size": 24, "prior": tfp.distributions.Normal(0.0, 1.0), "seed": 0}
    others = {"data_size": 12, "prior": tfp.distributions.Normal(0.0, 1.3), "seed": 1}
    if changed in [*others, "temperature"]:
        options[changed] = others.get(changed, 0.5)
    model = network(kg.SGLD(0.001, **options))
    model.optimizer.iterations.assign(2)
    if changed == "model":
        model.layers[0].activation = keras.activations.relu
    if changed == "loss":
        model.compile(model.optimizer, "mae")
    draws = kg.PosteriorDraws(0, 1, checkpointed_run / "draws")
    with pytest.raises(ValueError, match=f"another run: `{changed}` was"):
        model.fit(X, Y + (changed == "data"), verbose=0, callbacks=[draws])
    assert draws.steps == [1, 2]


def test_a_loaded_model_resumes_on_the_same_rows_in_any_order(checkpointed_run, tmp_path):
    model = keras.saving.load_model(checkpointed_run / "model.keras")
    draws = kg.PosteriorDraws(0, 1, shutil.copytree(checkpointed_run / "draws", tmp_path / "draws"))
    batches = tf.data.Dataset.from_tensor_slices((X[::-1], Y[::-1])).shuffle(24).batch(12)
    model.fit(batches, shuffle=False, verbose=0, callbacks=[draws])
    assert draws.steps == [1, 2, 3, 4]


def test_the_data_hash_sees_every_value_and_its_row():
    changed = X.copy()
    changed[17, 3] = np.nextafter(changed[17, 3], np.float32(9))
    variants = [(X, Y), (changed, Y), (X, Y[::-1]), (X[:, ::-1], Y), (X, Y, np.ones(24)), (-X, Y)]
    variants += [(X.astype(str), Y), (changed.astype(str), Y)]
    assert len({hash_data(data, 24) for data in variants}) == len(variants)
    assert hash_data((np.asfortranarray(X, "float64"), Y, None), 24) == hash_data((X, Y), 24)
    assert hash_data((X[:12], Y[:12]), 24) is None
    sparse_rows = tf.data.Dataset.from_tensor_slices((tf.sparse.from_dense(X), Y))
    assert hash_data(sparse_rows, 24) == hash_data(Y, 24)


@pytest.mark.parametrize("seed", [None, pytest.param(0, marks=pytest.mark.slow)])
def test_a_run_interrupted_before_its_first_backup_starts_again(tmp_path, seed):
    def interrupt(batch, logs):
        if batch == 3:
            raise InterruptedError

    def run_script(*extra_callbacks):
        draws = kg.PosteriorDraws(0, 2, tmp_path / "draws")
        backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))
        fit(make_sampler(seed), 1, 4, callbacks=[draws, backup, *extra_callbacks])
        return draws

    with pytest.raises(InterruptedError):
        run_script(keras.callbacks.LambdaCallback(on_train_batch_end=interrupt))
    interrupted = [flat(draw) for draw in kg.PosteriorDraws(0, 2, tmp_path / "draws")]
    with pytest.warns(UserWarning, match="interrupted-1"):
        draws = run_script()
    assert draws.steps == [2, 4, 6]
    archived = kg.PosteriorDraws(0, 2, tmp_path / "draws" / "interrupted-1")
    np.testing.assert_array_equal([flat(draw) for draw in archived], interrupted)
    assert np.array_equal([flat(draw) for draw in draws][:2], interrupted) == (seed is not None)


KILLED_SCRIPT = """
import os, signal, sys, keras, keras_geodesic as kg
from tests.support import fit, network

directory, last_batch = sys.argv[1], int(sys.argv[2])
kill = keras.callbacks.LambdaCallback(
    on_train_batch_end=lambda i, logs: i == last_batch and os.kill(os.getpid(), signal.SIGKILL)
)
callbacks = [kg.PosteriorDraws(3, 2, directory), keras.callbacks.BackupAndRestore(directory + "/b")]
fit(network(kg.SGLD(0.001, 24)), 1, 2, callbacks=[*callbacks, kill])
"""


@pytest.mark.slow
def test_a_killed_script_runs_again(tmp_path):
    def run_script(last_batch):
        command = [sys.executable, "-c", KILLED_SCRIPT, tmp_path, str(last_batch)]
        return subprocess.run(command, timeout=200).returncode, kg.PosteriorDraws(
            3, 2, tmp_path
        ).steps

    assert run_script(7) == (-signal.SIGKILL, [5, 7])
    assert run_script(99) == (0, [5, 7, 9, 11])


def test_bfloat16_draws_are_read_back(tmp_path):
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(2, dtype="bfloat16")])
    model.compile(kg.SGLD(0.001, 24, seed=0), "mse")
    fit(model, callbacks=[kg.PosteriorDraws(0, 1, tmp_path)])
    np.savez(tmp_path / "draw-000000000003.npz", *model.get_weights(), seed=0)  # as 0.2.0 did
    draws = kg.PosteriorDraws(0, 1, tmp_path)
    draws.set_model(model)
    kernel = model.get_weights()[0]
    assert [draw[0].dtype.name for draw in draws] == ["bfloat16"] * 3
    exported = draws.to_datatree().posterior["sequential.dense.kernel"]
    np.testing.assert_array_equal(exported[0, 1:], [kernel.astype("float32")] * 2)
    np.testing.assert_array_equal(draws.predict(X)[-1], model.predict(X, verbose=0))


def test_chains_of_copies_of_a_model_concatenate(tmp_path):
    def make_model():
        inputs = keras.Input((3, 2))
        block = keras.Sequential([keras.layers.Dense(2), keras.layers.Dense(2, name="dense_head")])
        return keras.Model(inputs, keras.layers.Dense(1)(block(keras.layers.GRU(2)(inputs))))

    models = [make_model() for _ in range(3)]
    models[0].save(tmp_path / "model.keras")
    models.append(keras.saving.load_model(tmp_path / "model.keras"))
    chains = []
    for index, model in enumerate(models):
        np.savez(tmp_path / "draw-000000000001.npz", *model.get_weights(), seed=index)
        draws = kg.PosteriorDraws(0, 1, tmp_path)
        draws.set_model(model)
        chains.append(draws.to_datatree(chain=index).posterior.dataset)
    posterior = xarray.concat(chains, "chain")
    assert list(posterior.chain) == [0, 1, 2, 3] and len(posterior) == len(models[0].weights)
    kernels = [model.get_weights()[-2] for model in models]
    np.testing.assert_array_equal(posterior["dense_1.kernel"][:, 0], kernels)
    assert all(variable.notnull().all() for variable in posterior.values())


def test_one_of_several_optimizers_is_followed():
    hidden, output = kg.SGLD(0.001, 24, seed=0), kg.SGLD(0.001, 24, gradient_accumulation_steps=2)
    model = network(
        keras.optimizers.MultiOptimizer(lambda v: hidden if "hidden" in v.path else output)
    )
    model.optimizer.build(model.trainable_variables)
    with pytest.raises(ValueError, match="Pass one as `optimizer`"):
        fit(model, callbacks=[kg.PosteriorDraws(0, 1)])
    draws = kg.PosteriorDraws(0, 1, optimizer=output)
    fit(model, 2, callbacks=[draws])
    assert draws.steps == [1, 2]
    np.testing.assert_array_equal(flat(list(draws)[-1]), weights(model))


def test_a_schedule_that_has_ended_is_an_error():
    model = keras.Sequential([keras.layers.Dense(2)])  # `fit` builds it
    model.compile(kg.SGLD(keras.optimizers.schedules.CosineDecay(0.001, 3), 24), "mse")
    draws = kg.PosteriorDraws(0, 1)
    with pytest.raises(ValueError, match="step 4 .* frozen"):
        fit(model, 3, callbacks=[draws])
    assert len({flat(draw).tobytes() for draw in draws}) == len(draws) == 3
