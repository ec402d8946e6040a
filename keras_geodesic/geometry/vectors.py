"""Norms and angles of vectors that are stored as several tensors."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from keras import ops

from keras_geodesic.geometry import Tensor

LARGE = 2**14
"""From this many entries, a tensor's memory traffic costs more than a kernel of its own."""

TINY = 1e-30
"""Norms below this count as zero, so that their reciprocals stay far from overflow."""

_LEAST, _MOST = 1e-12, 1e15
"""Norms between these square safely in float32."""


class Heading(NamedTuple):
    """How the gradient `g` lies against the previous update `d`, over the whole model."""

    gradient_norm: Tensor
    length: Tensor
    cosine: Tensor


class Direction(NamedTuple):
    """A vector of known norm. Each tensor's last scaling is left undone, which saves storing it."""

    scaled: list[tuple[Tensor, Tensor]]  # a tensor, and factors that broadcast to it
    norm: Tensor

    def tensors(self) -> list[Tensor]:
        return [x * factors for x, factors in self.scaled]

    def dot(self, other: Sequence[Tensor]) -> Tensor:
        sums = []
        for (x, factors), y in zip(self.scaled, other, strict=True):
            axes = tuple(axis for axis, n in enumerate(factors.shape) if n == 1)
            sums.append(ops.sum(x * y, axes, keepdims=True) if axes else x * y)
        return dot([joined(sums)], [joined([factors for _, factors in self.scaled])])


def reciprocal(norm: Tensor) -> Tensor:
    """`1 / norm`, or zero: a zero vector's unit vector is zero."""
    return ops.where(norm > TINY, 1 / norm, 0.0)


def shaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """`ops.reshape`, without its overhead where that can be had."""
    if tuple(tensor.shape) == tuple(shape):
        return tensor
    return getattr(tensor, "reshape", partial(ops.reshape, tensor))(tuple(shape))


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return ops.concatenate([shaped(x, (math.prod(x.shape),)) for x in tensors])


def split(array: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """The inverse of `joined`."""
    edges = list(accumulate(map(math.prod, shapes[:-1])))
    parts = ops.split(shaped(array, (math.prod(array.shape),)), edges) if edges else [array]
    return [shaped(part, shape) for part, shape in zip(parts, shapes, strict=True)]


def blocks(vector: Sequence[Tensor]) -> list[Tensor]:
    """The same entries in fewer tensors: the small ones are joined."""
    small = [x for x in vector if math.prod(x.shape) < LARGE]
    return [x for x in vector if math.prod(x.shape) >= LARGE] + ([joined(small)] if small else [])


def dot(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    return ops.sum(ops.stack([ops.sum(x * y) for x, y in zip(left, right, strict=True)]))


def norms(vector: Sequence[Tensor], by_row: bool = False) -> tuple[Tensor, Tensor]:
    """The norm of a vector of any magnitude, and each tensor's or row's share of its square.

    It is measured again, with a larger or smaller factor, for as long as the squares underflow
    or overflow. A vector that is not finite has a norm that is not finite.
    """

    def squares(x: Tensor) -> Tensor:
        return ops.sum(x * x, tuple(range(by_row, len(x.shape))))

    def unsafe(factor: Tensor, parts: Tensor) -> Tensor:
        total = ops.sum(parts)
        return (total > _MOST**2) | ((total < _LEAST**2) & (factor < 1 / TINY))

    def attempt(factor: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        factor = ops.where(ops.sum(parts) > 1, factor * 2.0**-40, factor * 2.0**40)
        return factor, joined([squares(factor * x) for x in vector])

    # The first attempt is inside the loop too, so that it is compiled once. Its factor is 1.
    zeros = ops.zeros((sum(x.shape[0] if by_row else 1 for x in vector),), vector[0].dtype)
    factor, parts = ops.while_loop(unsafe, attempt, (zeros[0] + 2.0**-40, zeros))
    return ops.sqrt(ops.sum(parts)) / factor, parts * reciprocal(ops.sum(parts))


def measure(gradient: Sequence[Tensor], previous: Sequence[Tensor]) -> Heading:
    """The heading, from three dot products, or from unit vectors if their squares are unsafe."""
    gradient, previous = blocks(gradient), blocks(previous)
    norm, length = (ops.sqrt(dot(vector, vector)) for vector in (gradient, previous))
    product = dot(gradient, previous)
    usual = (ops.minimum(norm, length) > _LEAST) & (ops.maximum(norm, length) < _MOST)

    def carefully() -> tuple[Tensor, ...]:
        sizes = [norms(vector)[0] for vector in (gradient, previous)]
        g, d = map(reciprocal, sizes)
        return *sizes, dot([g * x for x in gradient], [d * x for x in previous])

    norm, length, cosine = ops.cond(
        usual, lambda: (norm, length, product / (norm * length)), carefully
    )
    return Heading(norm, length, ops.clip(cosine, -1.0, 1.0))


def measure_direction(direction: Direction, previous: Sequence[Tensor]) -> Heading:
    """As `measure`, for vectors of ordinary size."""
    product, d = direction.dot(previous), blocks(previous)
    length = ops.sqrt(dot(d, d))
    return Heading(direction.norm, length, product * reciprocal(direction.norm * length))
