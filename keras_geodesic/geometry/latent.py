"""The safeguarded latent step: a trust-region quasi-Newton method that sees only gradients.

It moves as `θ = θₙ + Jᵀz`, where `θₙ` is the newest of T observed points and `J` is the
GP-LVM's Jacobian mean there, with orthonormal rows. Everything here is small and float64.
`J` is held as coefficients on the centred points, and the points come newest first.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor

SIGNIFICANCE = 0.8
"""A step must promise this many standard deviations of one gradient's noise along it."""

RANK_FLOOR = 1e-12
"""A direction with less than this share of the widest one's variance is rounding noise."""

CURVATURE_FLOOR = 1e-8
"""The least curvature, as a share of the greatest."""

_DAMPINGS = np.append(0, np.geomspace(1e-8, 1, 200))


class Model(NamedTuple):
    """The loss near the last accepted point, as `γ·d + ½ dᵀBd`."""

    gradient: Tensor  # γ
    curvature: Tensor  # B
    noise: Tensor  # the covariance of one gradient about the model
    blocked: Tensor  # a unit vector that moves stay square to, or zero
    radius: Tensor
    earning: Tensor  # how far one classic step lowers the loss


class Proposal(NamedTuple):
    move: Tensor  # d
    promise: Tensor  # the decrease that the model predicts, or zero for no move


def subspace(jacobian: Tensor, gram: Tensor) -> Tensor:
    """Orthonormal rows with the Jacobian's span, along the points' principal axes in it.

    Rows beyond the points' rank are zero.
    """
    # The rows' lengths can differ by many orders, which would hide the short ones.
    lengths = tf.sqrt(tf.nn.relu(tf.reduce_sum(jacobian @ gram * jacobian, 1, keepdims=True)))
    rows = tf.math.divide_no_nan(jacobian, lengths)
    values, vectors = tf.linalg.eigh(rows @ gram @ tf.transpose(rows))
    rows = tf.transpose(vectors * tf.where(values > 1e-8, tf.math.rsqrt(values), 0)) @ rows
    coordinates = rows @ gram
    values, vectors = tf.linalg.eigh(coordinates @ tf.transpose(coordinates))
    kept = tf.where(values > RANK_FLOOR * values[-1], vectors, 0)
    return tf.transpose(kept)[::-1] @ rows


def local_model(rows: Tensor, gram: Tensor, cross: Tensor, radial: Tensor, recent: int) -> Model:
    """The quadratic that best explains the observed gradients.

    Args:
        rows: The `subspace`.
        gram: `θᵢ·θⱼ`, for centred points.
        cross: `gᵢ·θⱼ`.
        radial: `u·θⱼ`, for a direction `u` that must not be moved along, or zero.
        recent: How many of the newest classic steps show what one earns.
    """
    z, gradients = gram @ tf.transpose(rows), cross @ tf.transpose(rows)
    mean = tf.reduce_mean(gradients, 0)
    # (ZᵀZ)B + B(ZᵀZ) = ZᵀΓ + ΓᵀZ, where ZᵀZ is diagonal.
    spreads, products = tf.reduce_sum(z * z, 0), tf.transpose(z) @ (gradients - mean)
    curvature = tf.math.divide_no_nan(products + tf.transpose(products), spreads[:, None] + spreads)
    residuals = gradients - mean - z @ curvature

    # Each step's change in the loss, by the trapezoid rule.
    slopes = (cross[:recent] + cross[1 : recent + 1]) / 2
    changes = tf.linalg.diag_part(slopes[:, :recent] - slopes[:, 1 : recent + 1])
    distances = tf.linalg.diag_part(gram) - 2 * gram[0] + gram[0, 0]
    return Model(
        gradient=mean + tf.linalg.matvec(curvature, z[0]),
        curvature=curvature,
        noise=tf.transpose(residuals) @ residuals / gram.shape[0],
        blocked=tf.math.l2_normalize(tf.linalg.matvec(rows, radial), epsilon=1e-200),
        radius=tf.sqrt(tf.reduce_max(distances)),
        earning=-tf.reduce_mean(changes),
    )


def propose(model: Model) -> tuple[Model, Proposal]:
    """The best move within the radius, if it beats both a classic step and the noise.

    The model comes back with its curvatures made positive.
    """
    blocked = _outer(model.blocked, model.blocked)
    free = tf.eye(blocked.shape[0], dtype=blocked.dtype) - blocked
    values, vectors = tf.linalg.eigh(free @ model.curvature @ free)
    values = tf.maximum(tf.abs(values), CURVATURE_FLOOR * tf.reduce_max(tf.abs(values)))
    slopes = tf.linalg.matvec(free @ vectors, model.gradient, transpose_a=True)

    # d = −(B + λI)⁻¹γ, for the least damping λ that fits. The largest always does.
    dampings = _DAMPINGS[:, None] * tf.norm(slopes) / model.radius
    moves = -slopes / (values + dampings)
    too_long = ~(tf.norm(moves, axis=1) <= 1.001 * model.radius)
    best = tf.gather(moves, tf.minimum(tf.math.count_nonzero(too_long), len(_DAMPINGS) - 1))

    move, promise = tf.linalg.matvec(vectors, best), -_dot(slopes + values * best / 2, best)
    doubt = SIGNIFICANCE * tf.sqrt(tf.nn.relu(_dot(move, tf.linalg.matvec(model.noise, move))))
    worthwhile = (promise > model.earning) & (promise > doubt) & tf.math.is_finite(promise)
    proposal = Proposal(*(tf.where(worthwhile, x, 0) for x in (move, promise)))
    return model._replace(curvature=vectors * values @ tf.transpose(vectors)), proposal


def judge(model: Model, trial: Proposal, gradient: Tensor, gain: Tensor) -> tuple[Model, Tensor]:
    """The model after a trial that found `gradient` and lowered the loss by `gain`.

    Also whether the trial is accepted.
    """
    d, length = trial.move, tf.norm(trial.move)
    finite = tf.math.is_finite(gain + tf.reduce_sum(gradient))

    # BFGS with Powell's damping, which keeps B positive definite.
    expected, found = tf.linalg.matvec(model.curvature, d), gradient - model.gradient
    bend, real = _dot(d, expected), _dot(d, found)
    found += tf.where(real < 0.2 * bend, 1 - 0.8 * bend / (bend - real), 0) * (expected - found)
    change = _outer(found, found) / _dot(d, found) - _outer(expected, expected) / bend

    grow = (gain > 0.75 * trial.promise) & (length > 0.9 * model.radius)
    radius = tf.where(grow, 2 * model.radius, model.radius)
    radius = tf.where(gain < 0.25 * trial.promise, length / 2, radius)
    accepted = finite & (gain > 0)
    return model._replace(
        gradient=tf.where(accepted, gradient, model.gradient),
        curvature=model.curvature + tf.where(tf.reduce_all(tf.math.is_finite(change)), change, 0),
        radius=tf.where(finite, radius, length / 4),
    ), accepted


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return tf.reduce_sum(a * b)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return a[:, None] * b
