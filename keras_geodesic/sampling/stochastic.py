"""Warm-up for the Langevin kernels, which have no Metropolis test and so allow minibatches."""

import math

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry.transport import affine
from keras_geodesic.geometry.transport.map import Map, identity
from keras_geodesic.sampling import exact, pilot
from keras_geodesic.sampling.chains import Chains
from keras_geodesic.sampling.kernels import Langevin, LangevinSettings, Surface
from keras_geodesic.sampling.pilot import Round

INFLATION = 0.04
"""τ: about how far the step size may inflate a variance."""

MAX_APPROACHES, MAX_ROUNDS, MAX_THIN = 60, 8, 200


def learned(chains: Chains, records: np.ndarray) -> int:
    """SGLD in the learned map, with control variates. Gives the steps to take for each draw."""
    window = _approach(chains, records)
    map_, caution = chains.settings.space, 1.0
    for number in range(MAX_ROUNDS):
        size = caution * _whitened_step_size(*window.pulled_back(map_))
        _restart(chains, chains.state.last_record, map_, size, _anchor(chains, window), math.inf)
        thin = min(MAX_THIN, round(2 / size))
        report = chains.collect(max(50, 150 * (number + 2) // chains.count), thin)
        latest = Round.of(chains.target.split(report.record))
        u, g = latest.pulled_back(map_)
        # In the true posterior, Cov(uⱼ, gⱼ) = −1.
        temperatures = -np.sum((u - u.mean(0)) * g, 1) / u.shape[1]
        excess = temperatures.mean() - 1 - 3 * temperatures.std() / math.sqrt(len(u))
        if report.diverging.any() or not excess < 2 * INFLATION:
            caution /= 2
            continue
        time = latest.autocorrelation_time()
        better = caution * _whitened_step_size(u, g) > 2 * size
        if (number and time < 5 and not better) or number == MAX_ROUNDS - 1:
            return min(MAX_THIN, round(thin * max(1, time / 2.5)))
        window = latest.after(window) if number else latest
        map_ = window.learned_map()
    return thin


def plain(chains: Chains, records: np.ndarray) -> int:
    """Equation 4 as it stands. The default method's warm-up finds the posterior and the step."""
    split, space = chains.target.split, identity(chains.target.size)
    if chains.schedule:
        return settle(chains, space, split(records).x, records)
    thin = (learned if chains.batch_size else exact.warm_up)(chains, records)
    records = chains.collect(math.ceil(400 / chains.count), thin).record
    records = records.reshape(-1, records.shape[-1])
    return settle(chains, space, split(records).x, records)


def settle(chains: Chains, space: Map | Surface, u: np.ndarray, records: np.ndarray) -> int:
    """Starts plain SGLD from the last of these points, and runs it until it has forgotten them.

    Unless the user gave a step, they are draws from the posterior, which set it and the thinning.
    """
    split, last = chains.target.split, slice(-chains.count, None)
    settings = LangevinSettings(space, 0.0, math.inf, 0.0, records[:0])
    _start(chains, u[last], records[last], settings)
    thin = 1
    if not chains.schedule:
        gradients = split(records).gradient
        if chains.batch_size:  # with no step yet, these differ by the minibatches' noise alone
            noisy = split(chains.collect(math.ceil(len(u) / chains.count)).record).gradient
            gradients = gradients + (noisy - noisy.mean(0)).reshape(-1, noisy.shape[-1])[: len(u)]
        if isinstance(space, Surface):
            gradients = space.project(tf.constant(u), tf.constant(gradients)).numpy()
        size = step_size(gradients)
        chains.set(chains.state, settings._replace(step_size=size))
        thin = min(MAX_THIN, math.ceil(2 * pilot.widest(u) ** 2 / size))
    chains.collect(1, max(1000, 10 * thin))
    return thin


def step_size(gradients: np.ndarray) -> float:
    """`4τ / λ_max(Cov g)`."""
    centred = gradients - gradients.mean(0)
    return (
        4 * INFLATION / float(np.mean((centred @ affine.principal_axes(centred, 1)) ** 2) + 1e-12)
    )


def _whitened_step_size(u: np.ndarray, g: np.ndarray) -> float:
    """The kernel is exact for a standard normal, so only `V = Cov(u + g)` limits ε.

    It inflates a variance by `εV / (4 − ε)`. Past ε = 2, steps overshoot the mean.
    """
    return min(2.0, 1 / (1 / step_size(u + g) + 1 / 4))


def _start(chains: Chains, u: np.ndarray, records: np.ndarray, settings: LangevinSettings) -> None:
    chains.set(Langevin(u, np.zeros_like(u), u, records, chains.no_faults), settings)


def _approach(chains: Chains, records: np.ndarray) -> Round:
    """Rounds with a bounded drift, each with a new affine map, until the chains stop travelling."""
    split, size = chains.target.split, chains.target.size
    first = split(records)
    window, map_, calm = Round(first.x[None], first.gradient[None]), pilot.first_map(first), 0
    for number in range(MAX_APPROACHES):
        _restart(chains, records, map_, 0.5, _anchor(chains, window), 3 * math.sqrt(size))
        report = chains.collect(max(30, 120 // chains.count) + 4 * number)
        window = Round.of(split(report.record[len(report.record) // 3 :]))
        records, map_ = chains.state.last_record, window.affine_map(map_)
        # At rest, each chain's mean gradient is lost in its own gradients' spread.
        pull = np.mean(window.g.mean(0) ** 2 / (window.g.var(0) + 1e-300), axis=1)
        calm = calm + 1 if pull.max() < 0.6 else 0
        if calm == 3:
            break
    chains.set(chains.state, chains.settings._replace(space=map_))
    return window


def _anchor(chains: Chains, window: Round) -> np.ndarray:
    """The exact record at the chains' recent mean, or at one of them if that is not finite."""
    record = chains.target.exactly(window.x[len(window.x) // 2 :].mean((0, 1)))
    return (record if np.isfinite(record).all() else chains.target.exactly(window.x[-1, 0]))[None]


def _restart(
    chains: Chains, records: np.ndarray, map_: Map, size: float, anchor: np.ndarray, drift: float
) -> None:
    x = tf.convert_to_tensor(chains.target.split(records).x)
    u = map_.pull_back(x, tf.zeros_like(x))[0].numpy()
    _start(chains, u, records, LangevinSettings(map_, size, drift, 0.5, anchor))
