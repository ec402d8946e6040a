"""How well chains have mixed, judged on their slowest coordinates."""

from typing import NamedTuple

import numpy as np
from scipy import fft, special, stats

SUSPECTS = 12
"""A cheap screen picks this many coordinates, by each of two measures, for a closer look."""


class Mixing(NamedTuple):
    """Rank-normalised, over split chains, and the worse of a coordinate's value and its size."""

    slowest: int  # that coordinate's index
    effective_size: float
    r_hat: float


def assess(draws: np.ndarray) -> Mixing:
    """`draws` has axes (draw, chain, coordinate), and at least 8 draws."""
    suspects = np.unique(np.argsort(-_screen(draws), axis=1)[:, :SUSPECTS])
    varying = suspects[np.ptp(draws[..., suspects], axis=(0, 1)) > 0]
    if not len(varying):
        return Mixing(0, 1.0, np.inf)
    chosen, half = draws[..., varying], len(draws) // 2
    both = np.concatenate([chosen, np.abs(chosen - np.median(chosen, axis=(0, 1)))], -1)
    split = np.concatenate([both[:half], both[-half:]], 1)
    count = half * split.shape[1]
    ranks = stats.rankdata(split.reshape(count, -1), axis=0).reshape(split.shape)
    scores = special.ndtri((ranks - 0.375) / (count + 0.25))

    # Geyer's initial positive sequence, as Stan and ArviZ use it, on all coordinates at once.
    spectra = fft.rfft(scores - scores.mean(0), 2 * half, axis=0)
    covariances = fft.irfft(np.abs(spectra) ** 2, axis=0)[:half].mean(1) / half
    within = covariances[0] * half / (half - 1) + 1e-12
    total = covariances[0] + scores.mean(0).var(0, ddof=1) + 1e-12
    correlations = 1 - (within - covariances) / total
    pairs = correlations[: half - 1 : 2] + correlations[1:half:2]
    times = 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum(0) - 1
    index = int(varying[times.argmax() % len(varying)])
    return Mixing(index, count / max(times.max(), 0.5), float(np.sqrt(total / within).max()))


def find_separated_coordinates(draws: np.ndarray) -> np.ndarray:
    """The indices of the coordinates in which two chains' ranges do not overlap.

    A chain that never moves is stuck, which is no evidence of a separate mode.
    """
    low, high = draws.min(0), draws.max(0)
    return np.flatnonzero((low.max(0) > high.min(0)) & np.all(low < high, 0))


def _screen(draws: np.ndarray) -> np.ndarray:
    """The share of each coordinate's variance, and its size's, that lies between short batches."""
    length = max(2, len(draws) // 50)
    draws = draws[: len(draws) // length * length]

    def share(values: np.ndarray) -> np.ndarray:
        between = values.reshape(-1, length, *values.shape[1:]).mean(1).var((0, 1))
        return between / (values.var((0, 1)) + np.finfo(values.dtype).tiny)

    blocks = (draws[..., start : start + 64] for start in range(0, draws.shape[-1], 64))
    return np.hstack([[share(b), share(np.abs(b - b.mean((0, 1))))] for b in blocks])
