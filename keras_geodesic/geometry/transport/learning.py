"""Adds shears and tail transforms to the map for as long as they help on held-out points."""

import contextlib
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry.transport import affine, funnels, radial, ridges, tails
from keras_geodesic.geometry.transport.map import MAX_SHEARS, Map, Shear, assemble

GOOD_ENOUGH = 0.1
"""A Fisher divergence that leaves nothing worth learning."""

MIN_POINTS = 120
"""With fewer, the map is affine."""

MAX_RADIAL_DIVERGENCE_RATIO = 0.8
"""The radial transform replaces the shears and the tails if it lowers the divergence this far."""


class _Stage(NamedTuple):
    """The points with some shears taken off."""

    shears: tuple[Shear, ...]
    x: np.ndarray
    g: np.ndarray
    divergence: float


def learn(x: np.ndarray, g: np.ndarray) -> Map:
    """The map for these points and gradients. The last quarter of the rows is held out.

    Ridges and funnels have heavy marginal tails too, and a shear fits those exactly. So the tail
    transform is kept only if the map with it beats the map without it.
    """
    if len(x) < MIN_POINTS:
        return assemble(affine.fit(x, g))
    best, best_tails = _fit_shears(x, g), None
    if best.divergence > GOOD_ENOUGH:
        with np.errstate(all="ignore"):
            fitted_tails = tails.fit(x, g)
        if fitted_tails.rates.any():
            thinned = _fit_shears(*(v.numpy() for v in fitted_tails.pull_back(x, g)[:2]))
            if thinned.divergence < best.divergence:
                best, best_tails = thinned, fitted_tails
        if radial_map := _fit_radial_map(x, g, MAX_RADIAL_DIVERGENCE_RATIO * best.divergence):
            return radial_map
    return assemble(affine.fit(best.x, best.g), best.shears, best_tails)


def _fit_radial_map(x: np.ndarray, g: np.ndarray, max_divergence: float) -> Map | None:
    """The best map with a radial transform, if its held-out divergence is below the maximum."""
    cut, best = _count_training_rows(x), None
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        for whitening, radial_tails in radial.generate_candidates(x[:cut], g[:cut]):
            held_out = radial.pull_back(whitening, radial_tails, x[cut:], g[cut:])
            if (divergence := affine.divergence(*held_out)) < max_divergence:
                best, max_divergence = assemble(whitening, radial=radial_tails), divergence
    return best


def _count_training_rows(x: np.ndarray) -> int:
    return 3 * len(x) // 4


def _fit_shears(x: np.ndarray, g: np.ndarray) -> _Stage:
    """Greedily adds the shear that most lowers the Fisher divergence of the held-out rows."""
    cut = _count_training_rows(x)

    def stage(shears: tuple[Shear, ...], x: np.ndarray, g: np.ndarray) -> _Stage:
        held_out = affine.fit(x[:cut], g[:cut]).pull_back(x[cut:], g[cut:])
        return _Stage(shears, x, g, affine.divergence(*held_out))

    def improve(now: _Stage) -> _Stage:
        best = now
        for family in (ridges, funnels):
            # Degenerate points end a family's search, and the sampler is exact without it.
            with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                for shear in family.candidates(now.x[:cut], now.g[:cut]):
                    tensors, *points = tf.nest.map_structure(_tensor, (shear, now.x, now.g))
                    pulled = (v.numpy() for v in tensors.pull_back(*points)[:2])
                    tried = stage((*now.shears, shear), *pulled)
                    best = tried if tried.divergence < 0.8 * best.divergence else best
                    if best.divergence < GOOD_ENOUGH:
                        return best
        return best

    now = stage((), x, g)
    while x.shape[1] > 1 and now.divergence > GOOD_ENOUGH and len(now.shears) < MAX_SHEARS:
        now, before = improve(now), now
        if now is before:
            break
    return now


def _tensor(value: np.ndarray) -> tf.Tensor:
    return tf.constant(value, tf.float64)
