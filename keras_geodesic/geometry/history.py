"""Arithmetic on a ring of past weight vectors.

A vector is stored as a (chunks, width) matrix. Sums over the ring cancel heavily, so they
are taken in float64, a chunk at a time to bound the memory.
"""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_geodesic.geometry import Tensor, vectors

MAX_WIDTH = 2**12


def vector_shape(size: int) -> tuple[int, int]:
    chunks = math.ceil(size / MAX_WIDTH)
    return chunks, math.ceil(size / chunks)


def to_vector(tensors: Sequence[Tensor], dtype: tf.DType) -> Tensor:
    size = sum(math.prod(x.shape) for x in tensors)
    padding = tf.zeros([math.prod(vector_shape(size)) - size], dtype)
    joined = vectors.joined([*(tf.cast(x, dtype) for x in tensors), padding])
    return tf.reshape(joined, vector_shape(size))


def from_vector(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    padding = math.prod(vector.shape) - sum(math.prod(x.shape) for x in like)
    *parts, _ = vectors.split(vector, [*(x.shape for x in like), (padding,)])
    return [tf.cast(part, x.dtype) for part, x in zip(parts, like, strict=True)]


def row(ring: Tensor, index: Tensor) -> Tensor:
    """Slicing would make XLA compile again for each `index`."""
    return tf.gather(ring, index)


def ordering(newest: Tensor, known: Tensor, rows: int) -> Tensor:
    """The matrix that puts the rows newest first. Until all are `known`, it repeats them."""
    return tf.one_hot((newest - tf.range(rows) % known) % rows, rows, dtype=tf.float64)


def products(points: Tensor, origin: Tensor, others: Sequence[Tensor]) -> list[Tensor]:
    """Each row of each of `others` times each of `points − origin`. `None` stands for those."""

    def add(i: Tensor, totals: list[Tensor]) -> list[Tensor]:
        offsets = _chunk(points, i) - _chunk(origin[None], i)
        lefts = (offsets if x is None else _chunk(x, i) for x in others)
        return [t + x @ tf.transpose(offsets) for t, x in zip(totals, lefts, strict=True)]

    heights = [(points if x is None else x).shape[0] for x in others]
    return _over_chunks(points, add, [tf.zeros([n, points.shape[0]], tf.float64) for n in heights])


def mixtures(coefficients: Tensor, points: Tensor, origin: Tensor) -> Tensor:
    """Q mixtures of the rows of `points − origin`, with shape (chunks, Q, width)."""

    def fill(i: Tensor, result: Tensor) -> Tensor:
        mixed = coefficients @ (_chunk(points, i) - _chunk(origin[None], i))
        return tf.tensor_scatter_nd_update(result, [[i]], tf.cast(mixed, points.dtype)[None])

    shape = [points.shape[1], coefficients.shape[0], points.shape[2]]
    return _over_chunks(points, fill, tf.zeros(shape, points.dtype))


def _chunk(ring: Tensor, i: Tensor) -> Tensor:
    return tf.cast(tf.slice(ring, [0, i, 0], [ring.shape[0], 1, ring.shape[2]])[:, 0], tf.float64)


def _over_chunks(ring: Tensor, body: Callable[[Tensor, Tensor], Tensor], start: Tensor) -> Tensor:
    chunks = ring.shape[1]
    return tf.while_loop(lambda i, _: i < chunks, lambda i, x: (i + 1, body(i, x)), (0, start))[1]
