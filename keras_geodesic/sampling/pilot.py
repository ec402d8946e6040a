"""The warm-up's points and gradients, and what they say of the map."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry.transport import affine, learning
from keras_geodesic.geometry.transport.map import Map, assemble, diagonal
from keras_geodesic.sampling import mixing
from keras_geodesic.sampling.targets import Record

MAX_POINTS = 1200
"""The most that a map is fitted to."""

MIN_SD_PRODUCT = 0.5
"""`sd(x) sd(g)` is at least 1 for a density that falls smoothly to zero (Cramér-Rao)."""


class Round(NamedTuple):
    """Points and gradients, with axes (draw, chain, coordinate)."""

    x: np.ndarray
    g: np.ndarray

    @classmethod
    def of(cls, record: Record) -> "Round":
        return cls(record.x.copy(), record.gradient.copy())

    def after(self, earlier: "Round") -> "Round":
        """This round, with the later half of what came before."""
        half = len(earlier.x) // 2
        return Round(*(np.concatenate([a[half:], b]) for a, b in zip(earlier, self, strict=True)))

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Chain after chain, so that the last rows make a fair test."""
        stride = -(-self.x[..., 0].size // MAX_POINTS)
        x, g = (v[::stride].swapaxes(0, 1).reshape(-1, v.shape[-1]) for v in self)
        return x, g

    def pulled_back(self, map_: Map) -> tuple[np.ndarray, np.ndarray]:
        u, g, _ = map_.pull_back(*map(tf.constant, self.rows()))
        return u.numpy(), g.numpy()

    def autocorrelation_time(self) -> float:
        return self.x[..., 0].size / mixing.assess(self.x).effective_size

    def affine_map(self, otherwise: Map) -> Map:
        """`otherwise` stays if the chains have hardly moved, since they then show no scale."""
        moves = np.any(np.diff(self.x, axis=0), axis=-1).sum()
        return assemble(affine.fit(*self.rows())) if moves >= 3 else otherwise

    def replace_truncated_gradients(self) -> "Round":
        """Substitutes a normal's gradient in each coordinate whose density ends at a hard wall.

        The gradient does not show the wall, so a fit to it would put most of the mass beyond it.
        """
        centred, sd = self.x - self.x.mean((0, 1)), self.x.std((0, 1))
        is_truncated = (sd > 0) & (sd * self.g.std((0, 1)) < MIN_SD_PRODUCT)
        return Round(self.x, np.divide(-centred, sd**2, out=self.g.copy(), where=is_truncated))

    def learned_map(self) -> Map:
        return learning.learn(*self.rows())


def first_map(start: Record) -> Map:
    """Scales at which the starting gradients are of about the size of the distance to go."""
    sizes = np.abs(start.gradient).mean(0)
    return assemble(diagonal(start.x.mean(0), 1 / np.sqrt(1 + sizes)))


def widest(u: np.ndarray) -> float:
    """The greatest sd, along a direction found in half of the rows and measured in the rest."""
    first, second = np.array_split(u - u.mean(0), 2)
    return float(np.sqrt(np.mean((second @ affine.principal_axes(first, 1)) ** 2)))
