"""Warm-up on full data: learn the map, and tune the Hamiltonian kernel inside it."""

import math

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry.transport import affine, learning
from keras_geodesic.geometry.transport.map import Map
from keras_geodesic.sampling import mixing, pilot
from keras_geodesic.sampling.chains import Chains
from keras_geodesic.sampling.kernels import Hamiltonian, HamiltonianSettings
from keras_geodesic.sampling.pilot import Round

ROUNDS = (160, 240, 400, 600, 1000, 1600, 2400)
"""Draws in each round, over all chains. Easy posteriors leave after the second or third."""

MAX_STEPS, HALVINGS, MAX_THIN = 64.0, 6, 12
MAX_APPROACHES = 40


def warm_up(chains: Chains, records: np.ndarray) -> int:
    """Leaves the chains tuned and in the posterior, and gives the steps to take for each draw."""
    window = _run_burn_in(chains, records)
    return _learn(chains, window, ROUNDS, acceptance=0.87)


def try_harder(chains: Chains) -> int:
    """As `warm_up`, after a run that went badly: longer rounds, smaller steps, more thinning."""
    window = Round.of(chains.target.split(chains.collect(8).record))
    chains.set(chains.state._replace(rate=1.0), chains.settings)
    return min(2 * _learn(chains, window, ROUNDS[-3:], acceptance=0.96), MAX_THIN)


def _learn(chains: Chains, window: Round, rounds: tuple[int, ...], acceptance: float) -> int:
    changes = {"acceptance": acceptance, "max_steps": MAX_STEPS, "halvings": HALVINGS}
    chains.set(chains.state, chains.settings._replace(pooled=True, **changes))
    best = math.inf
    for number, draws in enumerate(rounds):
        # Each round tests the map that the ones before it gave.
        report = chains.collect(max(20, draws // chains.count))
        latest = Round.of(chains.target.split(report.record))
        u, g = latest.pulled_back(chains.settings.map)
        divergence, time = affine.divergence(u, g), latest.autocorrelation_time()
        mixed = time < max(4, draws / 150) and not report.diverging[len(latest.x) // 4 :].any()
        perfect = divergence < learning.GOOD_ENOUGH / (1 if number > 1 else 100)
        stalled = number > 1 and 0.7 * best < divergence < 2 * best + 1
        if (mixed and (perfect or stalled)) or draws == ROUNDS[-1]:
            break
        best, window = min(best, divergence), latest.after(window)
        map_ = (
            window.replace_truncated_gradients() if report.diverging.any() else window
        ).learned_map()
        length = math.pi / 2 * max(1, pilot.widest(window.pulled_back(map_)[0]))
        step_size = np.exp(np.log(chains.state.step_size).mean()) * np.ones(chains.count)
        _restart(chains, map_, chains.state.point.record, step_size, 1.5, length=length)
    chains.set(chains.state._replace(rate=0.0), chains.settings)
    if len(mixing.find_separated_coordinates(latest.x)):  # no thinning would join the chains
        return 1
    return int(np.clip(round(time / 2.5), 1, MAX_THIN))


def _run_burn_in(chains: Chains, records: np.ndarray) -> Round:
    """Short rounds, each with a new affine map, until the log density stops rising.

    No chain is moved to another's point: one at a lower density may be in a mode with more mass.
    """
    split, size = chains.target.split, chains.target.size
    map_, step_size = pilot.first_map(split(records)), np.full(chains.count, 0.2)
    chains.set((), HamiltonianSettings(map_, math.pi / 2, 0.8, 8.0, 0, False))
    before, calm, scale = -math.inf, 0, math.sqrt(size / 2)
    for number in range(MAX_APPROACHES):
        _restart(chains, map_, records, step_size, 2.5)
        latest = split(chains.collect(max(8, 32 // chains.count) + number).record)
        half = len(latest.x) // 2
        window, levels = Round.of(latest), latest.log_density[half:].mean(0)
        records, step_size = chains.state.point.record.numpy(), chains.state.step_size.numpy()

        moving = np.any(np.diff(latest.x[half:], axis=0), axis=(0, 2))
        level = levels.mean()
        calm = calm + 1 if level < before + 1 + scale / 2 and moving.all() else 0
        kept = Round(*(v[half // 2 :] for v in window))
        before, map_ = level, kept.affine_map(map_)
        if calm == 2:
            break
    _restart(chains, map_, records, step_size, 1.5)
    return window


def _restart(
    chains: Chains,
    map_: Map,
    records: np.ndarray,
    step_size: np.ndarray,
    rate: float,
    **changes: float,
) -> None:
    point = Hamiltonian.locate(map_, tf.constant(records), chains.target.split)
    state = Hamiltonian(point, step_size, rate, chains.no_faults)
    chains.set(state, chains.settings._replace(map=map_, **changes))
