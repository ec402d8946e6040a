"""The Markov kernels. Each is a state of tensors, with a row per chain, and a `step` on it.

Settings are tensors too, so tuning them compiles nothing again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor, gplvm, hamiltonian, langevin
from keras_geodesic.geometry.hamiltonian import Point, choose
from keras_geodesic.geometry.transport.map import Map
from keras_geodesic.sampling.targets import Record

SPARE = 3
"""Random numbers that a chain gets in each step, beyond one for each coordinate."""

WALL_PENALTY = 0.2
"""How much a trajectory that hits a hard wall lowers the step size, relative to how much an exact
one raises it. The step then collapses only if over five trajectories in six hit the wall."""


class Context(NamedTuple):
    """What one step is given."""

    evaluate: Callable[[Tensor], Tensor]  # records, from a row of `x` for each chain, or two
    split: Callable[[Tensor], Record]
    noise: Tensor  # standard normal: D + SPARE values for each chain
    scheduled: Tensor | None  # the user's step size for this iteration


class Report(NamedTuple):
    """What one step gives back, for each chain."""

    record: Tensor
    diverging: Tensor
    step_size: Tensor
    gradients: Tensor


def _uniform(normal: Tensor) -> Tensor:
    return tf.math.erfc(-normal / np.sqrt(2)) / 2


def _tuned(step_size: Tensor, rate: Tensor, surplus: Tensor) -> tuple[Tensor, Tensor]:
    """A Robbins-Monro step on the log step size, and the next, smaller, rate."""
    return step_size * tf.exp(rate * surplus), rate / (1 + 0.15 * rate)


def _tally(diverging: Tensor, records: Tensor) -> Tensor:
    """The sum of the records at divergences, and then their count."""
    counted = tf.pad(records, [(0, 0), (0, 1)], constant_values=1)
    return tf.reduce_sum(tf.where(diverging[:, None], counted, 0), 0)


class HamiltonianSettings(NamedTuple):
    map: Map
    length: Tensor  # of a typical trajectory
    acceptance: Tensor  # the rate that tuning aims for
    max_steps: Tensor
    halvings: Tensor
    pooled: Tensor  # whether the chains tune one step size between them


class Hamiltonian(NamedTuple):
    point: Point
    step_size: Tensor
    rate: Tensor  # of tuning, or zero
    faults: Tensor  # a running `_tally`

    @staticmethod
    def locate(map_: Map, records: Tensor, split: Callable[[Tensor], Record]) -> Point:
        x, g, log_density, _ = split(records)
        u, gradient, log_det = map_.pull_back(x, g)
        return Point(u, log_density + log_det, gradient, records)

    def step(self, settings: HamiltonianSettings, context: Context) -> tuple[Any, Report]:
        def evaluate(u: Tensor) -> Point:
            records = context.evaluate(settings.map.forward(u))
            return self.locate(settings.map, records, context.split)._replace(u=u)

        test, jitter, fine = tf.unstack(_uniform(context.noise[:, -SPARE:]), axis=1)
        length = settings.length * (0.7 + 0.6 * jitter[0])
        steps = tf.minimum(tf.math.ceil(length / tf.reduce_min(self.step_size)), settings.max_steps)
        sizes = tf.minimum(self.step_size * (0.8 + 0.4 * jitter), length / steps)
        # The odd finer trajectory frees a chain from a tail that the map fits badly.
        parts = tf.where(fine[0] < 0.15, np.float64(4), 1)
        steps, sizes = tf.minimum(steps * parts, settings.max_steps), sizes / parts
        outcome = hamiltonian.transition(
            evaluate,
            self.point,
            context.noise[:, :-SPARE],
            tf.math.log(test),
            sizes,
            tf.cast(steps, tf.int32),
            settings.halvings,
        )
        # A smaller step would not avoid a wall, so hitting one counts for little.
        wall_surplus = -WALL_PENALTY * (1 - settings.acceptance)
        surplus = tf.where(outcome.blocked, wall_surplus, outcome.acceptance - settings.acceptance)
        surplus = tf.where(settings.pooled, tf.reduce_mean(surplus), surplus)
        step_size, rate = _tuned(self.step_size, self.rate, surplus)
        faults = self.faults + _tally(outcome.diverging, outcome.fault)
        after = Hamiltonian(outcome.point, tf.minimum(step_size, 2 * settings.length), rate, faults)
        return after, Report(outcome.point.record, outcome.diverging, sizes, outcome.gradients)


class Metropolis(NamedTuple):
    """A random walk, for the pilot of the poster's method."""

    record: Tensor
    step_size: Tensor
    rate: Tensor

    def step(self, _settings: tuple, context: Context) -> tuple[Any, Report]:
        here = context.split(self.record)
        proposal = context.evaluate(here.x + self.step_size[:, None] * context.noise[:, :-SPARE])
        gain = context.split(proposal).log_density - here.log_density
        accepted = tf.math.log(_uniform(context.noise[:, -1])) < gain
        record = choose(accepted, proposal, self.record)
        tuned = _tuned(self.step_size, self.rate, tf.cast(accepted, tf.float64) - 0.234)
        return Metropolis(record, *tuned), Report(record, False, self.step_size, 1)


class Surface(NamedTuple):
    """A GP-LVM's mean `x = f(u)`, which covers only a Q-dimensional surface."""

    fit: gplvm.Fit
    weights: Tensor  # K̃⁻¹Θ
    centre: Tensor

    def forward(self, u: Tensor) -> Tensor:
        return self.centre + self.fit.kernel(None).matrix(u, self.fit.latents) @ self.weights

    def project(self, u: Tensor, g: Tensor) -> Tensor:
        """`μ_J g`."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(u)
            x = self.forward(u)
        return tape.gradient(x, u, g)


class LangevinSettings(NamedTuple):
    space: Map | Surface
    step_size: Tensor
    longest_drift: Tensor  # infinite, once the chains have found the posterior
    memory: Tensor  # the previous noise's share in this step's
    anchor: Tensor  # the record that control variates start from, or no rows for none


class Langevin(NamedTuple):
    """With a `memory` of 1/2, this is Leimkuhler and Matthews's form of the step.

    That costs no more, and gets a normal posterior's variance right at any stable step size.
    """

    u: Tensor
    noise: Tensor
    last_u: Tensor  # the last point that was finite
    last_record: Tensor
    faults: Tensor  # a running `_tally`

    def step(self, settings: LangevinSettings, context: Context) -> tuple[Any, Report]:
        x, anchored = settings.space.forward(self.u), settings.anchor.shape[0]
        if anchored:
            anchor = context.split(settings.anchor)
            both = context.evaluate(tf.concat([x, tf.broadcast_to(anchor.x, x.shape)], 0))
            here, there = map(context.split, tf.split(both, 2))
            g = here.gradient - there.gradient + anchor.gradient
            log_density = here.log_density - there.log_density + anchor.log_density
            record = tf.concat([x, g, log_density[:, None], here.values], 1)
        else:
            record = context.evaluate(x)
        finite = tf.reduce_all(tf.math.is_finite(record), 1)
        u, record = choose(finite, (self.u, record), (self.last_u, self.last_record))
        x, g, *_ = context.split(record)
        if isinstance(settings.space, Map):
            gradient = settings.space.pull_back(x, g)[1]
        else:
            gradient = settings.space.project(u, g)

        size = settings.step_size if context.scheduled is None else context.scheduled
        drift = size / 2 * tf.norm(gradient, axis=1, keepdims=True)
        gradient /= tf.maximum(drift / settings.longest_drift, 1)
        fresh = context.noise[:, : u.shape[1]]
        noise = fresh + settings.memory * (self.noise - fresh)
        faults = self.faults + _tally(~finite, record)
        after = Langevin(u + langevin.move(gradient, size, noise), fresh, u, record, faults)
        return after, Report(record, ~finite, size, 1 + anchored)
