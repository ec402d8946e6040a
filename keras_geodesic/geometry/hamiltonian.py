"""An exact Hamiltonian transition for a density that is close to a standard normal.

The integrator turns exactly under the normal part and kicks with the rest, so a perfect map
needs one gradient for each independent draw, in any dimension.

A trajectory whose energy wanders is tried again with half the step. That keeps detailed balance
if the way back would have needed just as many halvings, which is checked.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor

TOLERANCE = 5.0
"""The range of energy along a trajectory that calls for a smaller step."""

DIVERGENCE = 1000.0
"""The range that counts as a divergence, once no smaller step is allowed."""


class Point(NamedTuple):
    """Each tensor has a row for each chain."""

    u: Tensor
    log_density: Tensor
    gradient: Tensor
    record: Tensor  # carried along for the caller


class Outcome(NamedTuple):
    point: Point
    acceptance: Tensor  # the first trajectory's probability, which the step is tuned on
    diverging: Tensor
    blocked: Tensor  # whether that divergence was at a hard wall
    fault: Tensor  # the record of the last sound point before it, or zero
    gradients: Tensor  # calls of `evaluate`


class _Flight(NamedTuple):
    point: Point
    momentum: Tensor
    gain: Tensor  # the fall in energy
    least: Tensor
    most: Tensor
    steps: Tensor


class _Search(NamedTuple):
    backward: Tensor
    level: Tensor  # halvings of the step
    active: Tensor
    proposal: Point
    momentum: Tensor
    gain: Tensor
    found_at: Tensor  # each proposal's level
    acceptance: Tensor  # this and the rest are as in `Outcome`
    diverging: Tensor
    blocked: Tensor
    fault: Tensor
    gradients: Tensor


def choose(condition: Tensor, yes: Any, no: Any) -> Any:
    """Row by row, through nests of tensors."""

    def where(a: Tensor, b: Tensor) -> Tensor:
        return tf.where(tf.reshape(condition, [-1] + [1] * (a.shape.rank - 1)), a, b)

    return tf.nest.map_structure(where, yes, no)


def transition(
    evaluate: Callable[[Tensor], Point],
    start: Point,
    momentum: Tensor,
    log_uniform: Tensor,
    step_sizes: Tensor,
    steps: Tensor,
    halvings: Tensor,
) -> Outcome:
    """Each chain has its own step size, and all take the same number of steps.

    With no `halvings`, the transition is for a start far from the posterior, and is not exact: it
    sets no limit on the energy, and accepts any rise in density that momentum could not explain.
    """
    last_limit = tf.where(halvings > 0, np.float64(DIVERGENCE), math.inf)

    # One loop flies both ways, so that the density is compiled once.
    def attempt(now: _Search) -> tuple[_Search]:
        origin, push = choose(now.backward, (now.proposal, -now.momentum), (start, momentum))
        parts, last = tf.bitwise.left_shift(1, now.level), now.level >= halvings
        limit = tf.where(last, last_limit, TOLERANCE)
        sizes = step_sizes / tf.cast(parts, tf.float64)
        flight = _fly(evaluate, origin, push, sizes, steps * parts, now.active, limit)
        spread = flight.most - flight.least
        smooth = spread < limit
        # Four halvings tell an overflow from a hard wall, which no step would get through.
        again = ~smooth & ~last & (tf.math.is_finite(spread) | (now.level < 4))

        forward, level = now.active & ~now.backward, now.level + 1
        found, failed = forward & smooth, forward & ~smooth & ~again
        rise = flight.point.log_density - start.log_density
        leap = (halvings == 0) & (rise > 50 + start.u.shape[1])
        landing = flight.point, flight.momentum, tf.where(leap, rise, flight.gain)
        proposal = choose(found, landing, (now.proposal, now.momentum, now.gain))
        gain = tf.where(now.active & now.backward & ~again, np.float64(-math.inf), proposal[2])
        found_at = tf.where(found, now.level, now.found_at)
        active = now.active & again & (~now.backward | (level < found_at))
        turn = ~now.backward & ~tf.reduce_any(active)
        after = _Search(
            backward=now.backward | turn,
            level=tf.where(turn, 0, level),
            active=tf.where(turn, found_at > 0, active),
            proposal=proposal[0],
            momentum=proposal[1],
            gain=gain,
            found_at=found_at,
            acceptance=tf.where(now.gradients == 0, tf.exp(tf.minimum(gain, 0)), now.acceptance),
            diverging=now.diverging | failed,
            blocked=now.blocked | (failed & ~last),
            fault=choose(failed, flight.point.record, now.fault),
            gradients=now.gradients + flight.steps,
        )
        return (after,)

    zero = tf.zeros_like(log_uniform)
    no, counts = zero > 0, tf.cast(zero, tf.int32)
    gain, fault = zero - math.inf, tf.zeros_like(start.record)
    search = _Search(False, 0, ~no, start, momentum, gain, counts, zero, no, no, fault, 0)
    (search,) = tf.while_loop(lambda now: tf.reduce_any(now.active), attempt, (search,))
    point = choose(log_uniform < search.gain, search.proposal, start)
    return Outcome(point, *search[-len(Outcome._fields) + 1 :])


def _fly(
    evaluate: Callable[[Tensor], Point],
    start: Point,
    momentum: Tensor,
    step_sizes: Tensor,
    steps: Tensor,
    active: Tensor,
    limit: Tensor,
) -> _Flight:
    """Stops early once every active chain's energy has ranged past `limit`."""
    size = step_sizes[:, None]
    cos, sin = tf.cos(size), tf.sin(size)

    def kick(p: Tensor, point: Point) -> Tensor:
        return p + size / 2 * (point.gradient + point.u)

    def flying(now: _Flight) -> Tensor:
        return active & (now.most - now.least < limit)

    def step(now: _Flight) -> tuple[_Flight]:
        p, u, live = kick(now.momentum, now.point), now.point.u, flying(now)
        point = evaluate(choose(live, cos * u + sin * p, start.u))
        p = kick(cos * p - sin * u, point)
        gain = point.log_density - start.log_density + tf.reduce_sum(momentum**2 - p**2, 1) / 2
        seen = tf.where(live, tf.where(tf.math.is_nan(gain), np.float64(math.inf), gain), 0)
        least, most = tf.minimum(now.least, seen), tf.maximum(now.most, seen)
        point = point._replace(record=choose(most - least < limit, point.record, now.point.record))
        return (_Flight(point, p, gain, least, most, now.steps + 1),)

    zero = tf.zeros_like(step_sizes)
    return tf.while_loop(
        lambda now: (now.steps < steps) & tf.reduce_any(flying(now)),
        step,
        (_Flight(start, momentum, zero, zero, zero, 0),),
    )[0]
