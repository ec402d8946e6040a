"""One of the two workers in `test_two_workers`. It saves its weights to the given file."""

import sys
from functools import partial

import numpy as np

import keras_geodesic as kg
from tests.support import CASES, X, Y, network, weights


def train(tf, strategy, make):
    with strategy.scope():
        model = network(make())

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2) / 2
        variables = model.trainable_variables
        model.optimizer.apply(tape.gradient(loss, variables), variables)

    run = tf.function(lambda x, y: strategy.run(step, (x, y)))
    for batch in (0, 1, 0, 1):
        first = 12 * batch + 6 * strategy.cluster_resolver.task_id
        run(X[first : first + 6], Y[first : first + 6])
    return weights(model)


if __name__ == "__main__":
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    makers = {case.name: partial(case, **case.taken(global_clipnorm=0.1)) for case in CASES}
    makers["unseeded"] = partial(kg.SGLD, 0.01, 24)
    np.savez(sys.argv[1], **{name: train(tf, strategy, make) for name, make in makers.items()})
