"""Bad input is refused before anything compiles, with its cause."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tests.sampling.support import sample

tfd, tfb = tfp.distributions, tfp.bijectors
NORMAL, PAIR = tfd.Normal(0.0, 1.0), {"initial_state": {"a": 0.0, "b": 0.0}}
MODEL = tfd.JointDistributionNamed({"a": NORMAL, "y": lambda a: tfd.Normal(a, 1.0)})
ROWS = np.float32([1, 2, np.nan, 4])


def likelihood(x, rows):
    return -((rows - x) ** 2)


CASES = {
    "'y' has the value nan": (MODEL.experimental_pin(y=np.nan), {}),
    "gradient in 'b' is not finite": (lambda s: s["a"] ** 2 - tf.sqrt(s["b"]), PAIR),
    "`data` has the value nan at index 2": (
        NORMAL,
        {"log_likelihood": likelihood, "data": ROWS, "batch_size": 1},
    ),
    "no gradient in 'b'": (lambda s: -(s["a"] ** 2), PAIR),
    "ignores 'x', or part of it": (lambda x: -(x[0] ** 2), {"initial_state": [0.0, 0.0]}),
    r"must be a scalar.*\(2,\)": (lambda x: -(x**2), {"initial_state": [0.0, 0.0]}),
    "batch shapes.*'a'": (tfd.JointDistributionNamed({"a": tfd.Normal([0.0, 0.0], 1.0)}), {}),
    "'k' is discrete": (tfd.JointDistributionNamed({"k": tfd.Poisson(1.0), "a": NORMAL}), {}),
    "'x' is discrete": (tfd.Sample(tfd.Bernoulli(0.0, dtype=tf.float32), 2), {}),
    "value of 'n' must be float32": (lambda s: 0.0, {"initial_state": {"n": np.arange(2)}}),
    "'x' must be finite, and strictly inside": (tfd.Gamma(1.0, 1.0), {"initial_state": -1.0}),
    "must be one point": (NORMAL, {"initial_state": [0.0] * 4}),
    "a value for each of": (MODEL, {"initial_state": {"a": 0.0}}),
    "needs `initial_state`": (lambda x: -(x**2), {}),
    "must be a TFP distribution": ("normal", {}),
    "Every variable": (MODEL.experimental_pin(a=0.0, y=0.0), {}),
    "`bijector` must be": (lambda s: 0.0, PAIR | {"bijector": {"c": tfb.Exp()}}),
    "one value for each example": (NORMAL, {"log_likelihood": lambda x, rows: x, "data": ROWS}),
    "same number of rows": (NORMAL, {"log_likelihood": likelihood, "data": (ROWS, ROWS[1:])}),
    "go together": (NORMAL, {"batch_size": 2}),
    "batch_size=0": (NORMAL, {"log_likelihood": likelihood, "data": ROWS, "batch_size": 0}),
    "would take .* GB.*num_draws": (NORMAL, {"num_draws": 10**12}),
    "rename 'draw'": (lambda s: -(s["draw"] ** 2), {"initial_state": {"draw": 0.0}}),
    "tunes its own step": (NORMAL, {"step_size": 0.1}),
    "method='nuts'": (NORMAL, {"method": "nuts"}),
    "num_chains=0": (NORMAL, {"num_chains": 0}),
    "DataTree that `sample` returned": (NORMAL, {"resume": {}}),
}


@pytest.mark.parametrize("message", CASES)
def test_refusals(message):
    target, options = CASES[message]
    with pytest.raises(ValueError, match=message):
        sample(target, **options)


def test_tfp_may_be_imported_before_keras():
    """The other tests import Keras first."""
    program = """
import tensorflow_probability as tfp, keras_geodesic as kg, keras
x = keras.Variable([0.0])
kg.SGLD(0.5, 1, tfp.distributions.Normal(4.0, 1.0), temperature=0).apply([0 * x], [x])
print(x.numpy()[0])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1.0"]
