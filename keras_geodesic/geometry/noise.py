"""Normal noise that XLA can make inside the loop that uses it.

On a CPU, TensorFlow's own normals cost more than a whole training step. Here each value is a
keyed hash of its index, which picks one of 16,384 equally likely quantiles. The mean, variance
and skew are exact, and a Langevin step's accuracy depends on no more than those.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor

BITS = 14


def normals(shapes: Sequence[Sequence[int]], seed: Tensor, dtype: str) -> list[Tensor]:
    """A tensor for each shape, fixed by the two integers in `seed`."""
    keys = tf.random.stateless_uniform([len(shapes), 2], seed, None, None, tf.uint32, alg="philox")
    table = tf.constant(_quantiles(), dtype)

    def one(shape: Sequence[int], key: Tensor) -> Tensor:
        # Two short ranges stand for a long one, which would be stored as a constant.
        size = math.prod(shape)
        width = shape[-1] if len(shape) > 1 else min(size, 1024)
        height = -(-size // max(width, 1))
        rows, columns = (tf.cast(tf.range(n), tf.uint32) for n in (height, width))
        words = _scramble(_scramble((rows[:, None] * width + columns) ^ key[0]) + key[1])
        levels = tf.bitcast(tf.bitwise.right_shift(words, 32 - BITS), tf.int32)
        return tf.reshape(tf.reshape(tf.gather(table, levels), [-1])[:size], shape)

    return [*map(one, shapes, tf.unstack(keys))]


def _scramble(x: Tensor) -> Tensor:
    """MurmurHash3's finaliser: a bijection in which each input bit reaches every output bit."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ tf.bitwise.right_shift(x, shift)) * tf.constant(factor, tf.uint32)
    return x ^ tf.bitwise.right_shift(x, 16)


@functools.cache
def _quantiles() -> np.ndarray:
    from scipy import special

    values = special.ndtri((np.arange(2**BITS) + 0.5) / 2**BITS)
    return values / values.std()
