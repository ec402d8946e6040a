"""The alternation of classic and latent phases, on one replica's variables."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.backend.xla_function import compile_function
from keras_geodesic.geometry import Tensor, gplvm, history, vectors
from keras_geodesic.geometry.control import when
from keras_geodesic.optimizers.wrapper import Handover

LONGEST_REST = 5
"""Fruitless latent phases double the classic phase's length, at most this many times."""

UNUSED, OBSERVED, ACCEPTED, REJECTED = range(4)
"""The kinds of point in the trail."""


class Plan(NamedTuple):
    gplvm: gplvm.Settings
    observed_steps: int
    latent_steps: int
    natural: bool
    latent_rate: float | None


class Layout(NamedTuple):
    """How many weight vectors each part of the state holds, and the small state's shapes."""

    points: int
    gradients: int
    basis: int
    small: Any


def spec(*shape: int) -> tf.TensorSpec:
    return tf.TensorSpec(shape, tf.float64)


class Clock(NamedTuple):
    recorded: Tensor  # the newest pair's row is this count, less one, round the ring
    known: Tensor  # how many of the newest rows belong to the present path
    waited: Tensor  # classic steps since the last latent phase
    trials: Tensor  # steps of this latent phase, or zero in a classic phase
    parked: Tensor  # 1 while the weights are held back from a trial point
    failures: Tensor  # latent phases since one had a step accepted
    taken: Tensor  # latent steps ever evaluated
    accepted: Tensor


class State(NamedTuple):
    """The variables. A vector of weights has the shape that `history` gives it."""

    clock: Any
    points: Any  # the ring of weights
    gradients: Any  # and of their gradients
    basis: Any  # J, with shape (chunks, Q, width)
    distance: Any  # from the anchor to where the weights were put
    small: Any  # a subclass's float64 state, joined
    trail: Any  # the last latent phase's points: Q coordinates and a kind


@functools.lru_cache(16)
def _fitter(settings: gplvm.Settings) -> Callable[..., Any]:
    """Optimizers with the same settings trace the fit once between them."""
    return tf.function(
        lambda gram, size: gplvm.fit(*gplvm.spectrum(gram), size, settings)[0], autograph=False
    )


class Phases:
    """Records the classic steps, and hands over to a subclass for the latent ones.

    The anchor is the newest recorded point. Latent steps put the weights at an offset
    from it, so going back is exact.
    """

    def __init__(
        self,
        plan: Plan,
        state: State,
        weights: list[Any],
        constraints: list[Any],
        decays: list[bool],
        has_gradient: tuple[bool, ...],
    ) -> None:
        self.plan, self.state, self.weights = plan, state, weights
        self.constraints, self.decays, self.has_gradient = constraints, decays, has_gradient
        self.rows, self.dtype = state.points.shape[0], state.points.dtype
        self.size = np.float64(sum(math.prod(w.shape) for w in weights))
        # Inside an uncompiled train step, XLA compiles each method when it first runs.
        self._observe_compiled = compile_function(self._observe)
        self._begin_compiled = compile_function(self._begin)
        self._move_compiled = compile_function(self._move)

    # What subclasses give.

    has_trials: bool
    """Whether a latent point may yet be rejected."""

    @staticmethod
    def layout(plan: Plan) -> Layout:
        raise NotImplementedError

    def begin(self, clock: Clock) -> Any:
        """The small state for a new latent phase."""
        raise NotImplementedError

    def judge(self, clock: Clock, small: Any, gradient: Tensor) -> tuple[Clock, Any, Tensor]:
        """Learn from the gradient where the weights stand, and say whether to accept them."""
        raise NotImplementedError

    def advance(
        self, clock: Clock, small: Any, gradient: Tensor, rate: Tensor
    ) -> tuple[Any, Tensor, Tensor]:
        """Place the weights. Say whether the phase goes on and, if not, the gradient there."""
        raise NotImplementedError

    # What they may use.

    def point(self) -> Tensor:
        return history.to_vector([w.read_value() for w in self.weights], self.dtype)

    def newest(self, ring: Any, clock: Clock) -> Tensor:
        return history.row(ring.read_value(), (clock.recorded - 1) % self.rows)

    def record(self, clock: Clock, gradient: Tensor) -> Clock:
        for ring, value in ((self.state.points, self.point()), (self.state.gradients, gradient)):
            if ring.shape[0]:
                ring.scatter_nd_update([[clock.recorded % self.rows]], value[None])
        known = tf.minimum(clock.known + 1, self.rows)
        return clock._replace(recorded=clock.recorded + 1, known=known)

    def place(self, clock: Clock, offset: Tensor) -> None:
        """Put the weights at `offset` from the anchor, within their constraints."""
        anchor = self.newest(self.state.points, clock)
        values = history.from_vector(anchor + offset, self.weights)
        assignments = zip(self.weights, values, self.constraints, strict=True)
        for weight, value, constraint in itertools.compress(assignments, self.has_gradient):
            weight.assign(value if constraint is None else constraint(value))
        self.state.distance.assign(tf.norm(self.point() - anchor))

    def products(self, clock: Clock, others: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The observed points, newest first and centred, against themselves and `others`.

        Returns:
            The matrix that makes those points from the ring, their Gram matrix, and the
            product of each row of each of `others` with them.
        """
        order = history.ordering(clock.recorded - 1, clock.known, self.rows)
        centring = order - tf.reduce_mean(order, 0)
        anchor = self.newest(self.state.points, clock)
        results = history.products(self.state.points.read_value(), anchor, [None, *others])
        gram, *crosses = (x @ tf.transpose(centring) for x in results)
        return centring, centring @ gram, crosses

    def fit(self, gram: Tensor) -> gplvm.Fit:
        return _fitter(self.plan.gplvm)(gram, self.size)

    def start_trail(self, observed: Tensor) -> None:
        points = tf.pad(observed[::-1], [(0, 0), (0, 1)], constant_values=OBSERVED)
        self.state.trail.assign(tf.pad(points, [(0, self.plan.latent_steps), (0, 0)]))

    def extend_trail(self, clock: Clock, point: Tensor, accepted: Tensor) -> None:
        kind = tf.cast(tf.where(accepted, ACCEPTED, REJECTED), point.dtype)
        row = tf.concat([point, kind[None]], 0)
        self.state.trail.scatter_nd_update([[self.rows + clock.trials - 1]], row[None])

    # The alternation.

    def step(self, gradients: list[Tensor], rate: Tensor) -> Handover:
        finite, due, latent = self._observe_compiled(gradients)
        when(due, lambda _: self._begin_compiled(), due)
        return when(latent, lambda now: self._move_compiled(now, rate), Handover(finite, gradients))

    def _observe(self, gradients: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Whether the gradient is finite, a latent phase begins, and one is under way."""
        clock = self._clock()
        finite = tf.math.is_finite(sum(tf.reduce_sum(tf.cast(g, self.dtype)) for g in gradients))
        classic = finite & (clock.trials == 0)
        rest = tf.clip_by_value(clock.failures - 1, 0, LONGEST_REST)
        left = tf.bitwise.left_shift(self.plan.observed_steps, rest) - clock.waited
        clock = when(
            classic & (left < self.rows),
            lambda clock: self.record(clock, history.to_vector(gradients, self.dtype)),
            clock,
        )
        self._set_clock(clock._replace(waited=clock.waited + tf.cast(classic, tf.int32)))
        due = classic & (left <= 0)
        return finite, due, due | (clock.trials > 0)

    def _begin(self) -> Tensor:
        clock = self._clock()
        self._set_small(self.begin(clock))
        self._set_clock(clock._replace(failures=clock.failures + 1, waited=1))
        self.state.distance.assign(tf.zeros([], self.dtype))
        return tf.constant(True)

    def _move(self, given: Handover, rate: Tensor) -> Handover:
        clock, gradient = self._clock(), history.to_vector(given.gradients, self.dtype)
        ours = self.in_place()
        # The gradient at parked weights says nothing of the trial point, which is tried again.
        evaluated = ours & (clock.trials > 0) & (clock.parked == 0)
        clock = clock._replace(trials=clock.trials - clock.parked, parked=tf.constant(0))

        def judge(state: tuple[Clock, Any]) -> tuple[Clock, Any]:
            clock, small, accepted = self.judge(*state, gradient)
            return clock._replace(
                taken=clock.taken + 1,
                accepted=clock.accepted + tf.cast(accepted, tf.int32),
                failures=tf.where(accepted, 0, clock.failures),
            ), small

        clock, small = when(evaluated, judge, (clock, self._small()))
        small, going, gradient = when(
            ours,
            lambda _: self.advance(clock, small, gradient, rate),
            (small, tf.constant(False), gradient),
        )
        self._set_small(small)
        trials, known = tf.where(going, clock.trials + 1, 0), tf.where(ours, clock.known, 0)
        self._set_clock(clock._replace(trials=trials, known=known))
        proceed = ~going & tf.math.is_finite(tf.reduce_sum(gradient))
        return Handover(proceed, history.from_vector(gradient, given.gradients))

    def in_place(self) -> Tensor:
        """Whether the weights are where `place` left them. If not, they are the user's to keep."""
        point, expected = self.point(), self.state.distance.read_value()
        distance = tf.norm(point - self.newest(self.state.points, self._clock()))
        return tf.abs(distance - expected) <= 1e-3 * expected + 1e-6 * tf.norm(point)

    def _clock(self) -> Clock:
        return Clock(*tf.unstack(self.state.clock.read_value()))

    def _set_clock(self, clock: Clock) -> None:
        self.state.clock.assign(tf.stack(clock))

    def _small(self) -> Any:
        like = self.layout(self.plan).small
        parts = history.from_vector(self.state.small.read_value(), tf.nest.flatten(like))
        return tf.nest.pack_sequence_as(like, parts)

    def _set_small(self, small: Any) -> None:
        joined = vectors.joined(tf.nest.flatten(small))
        self.state.small.assign(tf.where(tf.math.is_finite(joined), joined, 0))

    # Standing back from a trial point.

    def accepted_weights(self) -> list[Tensor] | None:
        """The anchor, if the weights are on a trial point. Call it eagerly."""
        clock = self._clock()
        if not (self.has_trials and clock.trials > 0 and self.in_place()):
            return None
        return history.from_vector(self.newest(self.state.points, clock), self.weights)
