"""Reads a target as `sample` does, for tests that need its density and no draws."""

import numpy as np

from keras_geodesic.sampling import run


def read_target(
    target, initial_state=None, bijector=None, log_likelihood=None, data=None, batch_size=None
):
    return run.read_target(target, initial_state, bijector, log_likelihood, data, batch_size)


def evaluate_record(target, x):
    return target.split(target.exactly(np.array(x, float)))
