"""The contract on several devices: the same steps as on one."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest

from tests.support import (
    CASES,
    assert_close,
    fit,
    network,
    random_arrays,
    values,
    weights,
)

on_tensorflow = pytest.mark.backend("tensorflow")


def start():
    return network("sgd").get_weights()


def replicas(strategy, variables):
    copies = zip(*(strategy.experimental_local_results(v.value) for v in variables), strict=True)
    return [values(copy) for copy in copies]


@on_tensorflow
@pytest.mark.parametrize("busy", [False, True], ids=["plain", "clip-decay-accumulate"])
def test_mirrored_fit(case, mirrored, busy):
    options = {"global_clipnorm": 0.1, "weight_decay": 0.1, "gradient_accumulation_steps": 3}
    options = case.taken(**options) if busy else {}
    with mirrored.scope():
        model = network(case(**options))
    fit(model, 2, batch_size=4 if busy else 12)
    expected = case.fit_oracle(start(), [case.rate] * 4, **options)
    first, second = replicas(mirrored, model.trainable_variables)
    np.testing.assert_array_equal(first, second)
    assert_close(first, expected[-1])


@on_tensorflow
def test_first_apply_inside_run_and_an_inf_on_one_replica(case, mirrored):
    import tensorflow as tf

    initial, gradient = random_arrays([(4, 3), (4, 3)], 0)
    with mirrored.scope():
        variable, optimizer = keras.Variable(initial), case()

    @tf.function
    def step(shares):
        def replica():
            share = tf.gather(shares, tf.distribute.get_replica_context().replica_id_in_sync_group)
            optimizer.apply([share * gradient], [variable])

        mirrored.run(replica)

    expected = case.oracle([initial]).step([gradient], case.rate)
    for shares in ([0.25, 0.75], [1.0, np.inf]):
        step(tf.constant(shares))
        assert_close(replicas(mirrored, [variable]), [expected] * 2)


@on_tensorflow
def test_variables_that_are_not_mirrored_are_refused(case, mirrored):
    variable = keras.Variable([1.0, 2.0], name="outsider")
    with mirrored.scope():
        optimizer = case()
    with pytest.raises(ValueError, match="'outsider' is not mirrored"):
        mirrored.run(lambda: optimizer.apply([np.ones(2, "float32")], [variable]))


@on_tensorflow
def test_two_workers(tmp_path):
    with socket.socket() as first, socket.socket() as second:
        for placeholder in (first, second):
            placeholder.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (first, second)]}
    with contextlib.ExitStack() as stack:
        workers = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [sys.executable, "-m", "tests.optimizers.worker", tmp_path / f"{index}.npz"]
            environment = os.environ | {"TF_CONFIG": config, "CUDA_VISIBLE_DEVICES": ""}
            workers.append(stack.enter_context(subprocess.Popen(command, env=environment)))
            stack.callback(workers[-1].kill)
        assert [worker.wait(300) for worker in workers] == [0, 0]
    with np.load(tmp_path / "0.npz") as first, np.load(tmp_path / "1.npz") as second:
        for case in CASES:
            options = case.taken(global_clipnorm=0.1)
            expected = case.fit_oracle(start(), [case.rate] * 4, **options)[-1]
            np.testing.assert_array_equal(first[case.name], second[case.name])
            assert_close(first[case.name], expected)
        np.testing.assert_array_equal(first["unseeded"], second["unseeded"])


@pytest.mark.backend("jax")
@pytest.mark.parametrize("kind", ["data", "model"])
def test_jax_distributions(case, kind):
    devices = keras.distribution.list_devices("cpu")
    assert len(devices) == 2
    if kind == "data":
        distribution = keras.distribution.DataParallel(devices=devices)
    else:
        mesh = keras.distribution.DeviceMesh((1, 2), ["batch", "model"], devices)
        layouts = keras.distribution.LayoutMap(mesh)
        layouts[".*hidden/kernel"] = (None, "model")
        distribution = keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
    expected = case.fit_oracle(start(), [case.rate] * 4, global_clipnorm=0.1)[-1]
    with distribution.scope():
        model = network(case(global_clipnorm=0.1))
        fit(model, 2)
    assert_close(weights(model), expected)
    if kind == "model":
        shards = [v.value.addressable_shards[0].data.shape for v in model.optimizer.variables]
        assert (5, 3) in shards
