"""The default latent phase, which keeps a step only if it lowered the loss."""

from typing import NamedTuple

import tensorflow as tf

from keras_geodesic.geometry import Tensor, history, latent
from keras_geodesic.geometry.control import when
from keras_geodesic.optimizers.adageo.phases import Clock, Layout, Phases, Plan, spec


class Small(NamedTuple):
    model: latent.Model
    trial: latent.Proposal
    coefficients: Tensor  # J, on the ring's rows less the anchor
    observed: Tensor  # the observed points' coordinates
    position: Tensor  # the anchor's


class Safeguarded(Phases):
    has_trials = True

    @staticmethod
    def layout(plan: Plan) -> Layout:
        q, rows = plan.gplvm.latent_dim, 2 * plan.observed_steps
        model = latent.Model(spec(q), spec(q, q), spec(q, q), spec(q), spec(), spec())
        trial = latent.Proposal(spec(q), spec())
        return Layout(rows, rows, q, Small(model, trial, spec(q, rows), spec(rows, q), spec(q)))

    def begin(self, clock: Clock) -> Small:
        others = [self.state.gradients.read_value()]
        if any(self.decays):
            # Decay is no part of the gradient. Moves that keep the weights' size cannot undo it.
            decayed = [w * float(d) for w, d in zip(self.weights, self.decays, strict=True)]
            others.append(history.to_vector(decayed, self.dtype)[None])
        centring, gram, (cross, *radial) = self.products(clock, others)
        fit = self.fit(gram)
        jacobian = fit.posterior(self.plan.gplvm.kernel).jacobian_mean(fit.latents[0])
        rows = latent.subspace(jacobian, gram)
        model = latent.local_model(
            rows,
            gram,
            history.ordering(clock.recorded - 1, clock.known, self.rows) @ cross,
            radial[0][0] if radial else tf.zeros_like(gram[0]),
            self.plan.observed_steps // 2,
        )
        observed = gram @ tf.transpose(rows)
        idle = latent.Proposal(tf.zeros_like(model.gradient), tf.zeros_like(model.radius))
        return Small(model, idle, rows @ centring, observed, observed[0])

    def judge(self, clock: Clock, small: Small, gradient: Tensor) -> tuple[Clock, Small, Tensor]:
        before = self.newest(self.state.gradients, clock)
        both = tf.stack([before, gradient], axis=-1)
        projected = tf.reduce_sum(tf.cast(self.state.basis @ both, tf.float64), 0)
        # The trapezoid rule along the move as constraints and rounding left it, and with the
        # model's smoothed gradient in place of the anchor's own.
        offset = self.point() - self.newest(self.state.points, clock)
        change = tf.cast(tf.reduce_sum((before + gradient) * offset), tf.float64)
        change += tf.reduce_sum((small.model.gradient - projected[:, 0]) * small.trial.move)
        model, accepted = latent.judge(small.model, small.trial, projected[:, 1], -change / 2)

        tried = small.position + small.trial.move
        self.extend_trail(clock, tried, accepted)
        clock = when(accepted, lambda clock: self.record(clock, gradient), clock)
        position = tf.where(accepted, tried, small.position)
        return clock, small._replace(model=model, position=position), accepted

    def advance(
        self, clock: Clock, small: Small, gradient: Tensor, rate: Tensor
    ) -> tuple[Small, Tensor, Tensor]:
        model, trial = latent.propose(small.model)
        going = (trial.promise > 0) & (clock.trials < self.plan.latent_steps)

        def build_basis(flag: Tensor) -> Tensor:
            points = self.state.points
            basis = history.mixtures(small.coefficients, points, self.newest(points, clock))
            self.state.basis.assign(basis)
            self.start_trail(small.observed)
            return flag

        when(going & (clock.trials == 0), build_basis, going)
        move = tf.cast(tf.where(going, trial.move, 0), self.dtype)
        self.place(clock, tf.reduce_sum(move[:, None] * self.state.basis, axis=1))
        # After a rejection the anchor's gradient is still unused, so no step is lost.
        anchors = self.newest(self.state.gradients, clock)
        return small._replace(model=model, trial=trial), going, anchors
