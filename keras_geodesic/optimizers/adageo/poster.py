"""The latent phase of the AdaGeo poster's equation 3: `ω −= ε μ_J g`, then `θ = f(ω)`."""

from typing import NamedTuple

import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp, gplvm, history
from keras_geodesic.geometry.control import when
from keras_geodesic.optimizers.adageo.phases import Clock, Layout, Phases, Plan, spec


class Small(NamedTuple):
    fit: gplvm.Fit
    factor: Tensor
    centring: Tensor
    gram: Tensor
    position: Tensor  # ω


class Poster(Phases):
    has_trials = False

    @staticmethod
    def layout(plan: Plan) -> Layout:
        q, rows = plan.gplvm.latent_dim, plan.observed_steps
        scales = spec(q if plan.gplvm.per_dimension_scales else 1)
        fit = gplvm.Fit(spec(rows, q), scales, spec(2 if plan.gplvm.kernel is None else 1), spec())
        square = spec(rows, rows)
        return Layout(rows, 0, 0, Small(fit, square, square, square, spec(q)))

    def begin(self, clock: Clock) -> Small:
        centring, gram, _ = self.products(clock, [])
        fit = self.fit(gram)
        self.start_trail(fit.latents)
        factor = fit.posterior(self.plan.gplvm.kernel).factor
        return Small(fit, factor, centring, gram, fit.latents[0])

    def judge(self, clock: Clock, small: Small, gradient: Tensor) -> tuple[Clock, Small, Tensor]:
        finite = tf.math.is_finite(tf.reduce_sum(gradient))
        self.extend_trail(clock, small.position, finite)
        return clock, small, finite

    def advance(
        self, clock: Clock, small: Small, gradient: Tensor, rate: Tensor
    ) -> tuple[Small, Tensor, Tensor]:
        points, anchor = self.state.points.read_value(), self.newest(self.state.points, clock)
        kernel = small.fit.kernel(self.plan.gplvm.kernel)
        process = gp.Posterior(kernel, small.fit.latents, small.factor)
        jacobian = process.jacobian_mean(small.position)
        (products,) = history.products(points, anchor, [gradient[None]])
        slope = jacobian @ small.centring @ tf.transpose(products)
        if self.plan.natural:
            covariance = process.jacobian_covariance(small.position) * tf.linalg.trace(small.gram)
            metric = jacobian @ small.gram @ tf.transpose(jacobian) + covariance / self.rows
            metric += 1e-12 * tf.linalg.trace(metric) * tf.eye(slope.shape[0], dtype=tf.float64)
            slope = tf.linalg.cholesky_solve(tf.linalg.cholesky(metric), slope)
        rate = self.plan.latent_rate or tf.cast(rate, tf.float64)
        position = small.position - rate * slope[:, 0]

        coefficients = process.mean(position)[None] @ small.centring + 1 / self.rows
        offset = history.mixtures(coefficients, points, anchor)[:, 0]
        sound = tf.math.is_finite(tf.reduce_sum(offset)) & (tf.linalg.trace(small.gram) > 0)
        going = sound & (clock.trials < self.plan.latent_steps)

        def place(flag: Tensor) -> Tensor:
            self.place(clock, tf.where(sound, offset, 0))
            return flag

        when(going | ~sound, place, going)
        return small._replace(position=position), going, gradient
