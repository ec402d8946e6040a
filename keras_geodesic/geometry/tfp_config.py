"""TFP's kernels, distributions and bijectors as JSON's types, so that a model can hold them.

Only TFP's own classes are written or read, so loading runs no code from the file.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import gp

PLAIN = (bool, int, float, str, type(None))


def write(value: Any, argument: str) -> Any:
    """`argument` is the name to blame if `value` cannot be written."""
    if tf.is_tensor(value) or isinstance(value, np.ndarray | np.generic):
        with tf.init_scope():
            array = np.asarray(value)
        return {"array": array.tolist(), "dtype": array.dtype.name}
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, tf.DType):
        return {"type": value.name}
    if isinstance(value, list | tuple | tf.TensorShape):
        return [write(item, argument) for item in value]
    for family, classes in _classes().items():
        if type(value) in classes.values():
            parameters = {name: write(item, argument) for name, item in value.parameters.items()}
            return {family: type(value).__name__, "parameters": parameters}
    raise ValueError(
        f"`{argument}` is saved with the model, so it must be made of TFP's own classes and "
        f"numbers. Received a {argument} that holds {value!r}"
    )


def read(config: Any) -> Any:
    if isinstance(config, list):
        return [*map(read, config)]
    if not isinstance(config, dict):
        return config
    if "array" in config:
        return np.array(config["array"], config.get("dtype", "float64"))
    if "type" in config:
        return tf.as_dtype(config["type"])
    (family,) = config.keys() - {"parameters"}
    parameters = {name: read(item) for name, item in config["parameters"].items()}
    return _classes()[family][config[family]](**parameters)


@functools.cache
def _classes() -> dict[str, dict[str, type]]:
    tfp = gp.tfp()
    kernels, linear = tfp.math.psd_kernels, tfp.math.psd_kernels.Linear()

    def within(module: Any, base: type, *more: type) -> dict[str, type]:
        found = [*(getattr(module, name) for name in dir(module)), *more]
        return {c.__name__: c for c in found if isinstance(c, type) and issubclass(c, base)}

    combinations = type(linear + linear), type(linear * linear)
    return {
        "kernel": within(kernels, kernels.PositiveSemidefiniteKernel, *combinations),
        "distribution": within(tfp.distributions, tfp.distributions.Distribution),
        "bijector": within(tfp.bijectors, tfp.bijectors.Bijector),
    }
