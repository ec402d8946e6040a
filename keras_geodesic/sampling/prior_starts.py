"""Candidate initial points from the prior, in the order in which chains should take them."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.spatial import distance

from keras_geodesic.geometry import Tensor
from keras_geodesic.sampling import log_prob_calls
from keras_geodesic.sampling.targets import Target

CANDIDATE_COUNT = 80
"""A mode with 10% of the prior's mass gets no candidate with probability 0.0002."""

MAX_CANDIDATE_BATCHES = 32
"""More candidates are drawn while fewer than `ELIGIBLE_COUNT` have a finite likelihood."""

ELIGIBLE_COUNT, LOG_LIKELIHOOD_MARGIN = 16, 10.0
"""Chains are spread over this many most likely candidates, and any within this margin of the best.
The likelihood is a prior draw's importance weight, so it ranks by mass and not by density."""

DEFAULT_RADIUS = 2.0
"""Where the prior says little, a coordinate is uniform on (−radius, radius), as in Stan."""

SHRINK_FACTORS = (1.0, 1.0, 0.1, 0.01, 0.001)
"""One of these multiplies that interval: a coefficient of a large predictor must start small."""

MAX_CONSECUTIVE_REJECTIONS = 6
"""A variable's prior draws are no longer tried after this many in a row fit the data badly."""

MIN_MAGNITUDE_RATIO = 1e-8
"""A prior is degenerate if a quarter of its draws are below this fraction of the largest."""


class Score(NamedTuple):
    """Both are −inf unless both are finite."""

    log_likelihood: float
    log_density: float


def rank_candidates(target: Target, rng: np.random.Generator) -> np.ndarray:
    """Unconstrained points with a finite likelihood, one in each row. There may be none."""
    draw_prior = _trace_prior_sampler(target)
    if draw_prior is None:
        return np.empty((0, target.size))
    evaluate = _trace_score(target, rng)
    batches = []
    for _ in range(MAX_CANDIDATE_BATCHES):
        batches.append(_draw_candidates(target, draw_prior, evaluate, rng))
        points, log_likelihoods = map(np.concatenate, zip(*batches, strict=True))
        finite_count = np.isfinite(log_likelihoods).sum()
        if finite_count >= ELIGIBLE_COUNT:
            break
    if not finite_count:
        return points[:0]
    order = np.argsort(-log_likelihoods, kind="stable")[:finite_count]
    near_best_count = np.sum(log_likelihoods > log_likelihoods.max() - LOG_LIKELIHOOD_MARGIN)
    medoids = order[select_medoids(points[order[: max(ELIGIBLE_COUNT, near_best_count)]])]
    return points[np.concatenate([medoids, order[~np.isin(order, medoids)]])]


def select_medoids(points: np.ndarray) -> list[int]:
    """Up to `ELIGIBLE_COUNT` row indices, each of which most reduces the distance to the nearest.

    So the first few cover every cluster, however few points it has. Distances are in units of each
    coordinate's median spacing, which a gap between clusters does not inflate as it would an sd.
    """
    if len(points) == 1:
        return [0]
    spacing = np.median(np.diff(np.sort(points, 0), axis=0), 0)
    distances = distance.squareform(distance.pdist(points / np.where(spacing > 0, spacing, 1)))
    nearest = np.full(len(points), np.inf)
    medoids: list[int] = []
    for _ in range(min(ELIGIBLE_COUNT, len(points))):
        costs = np.minimum(nearest**2, distances**2).sum(1)
        costs[medoids] = np.inf
        medoids.append(int(costs.argmin()))
        nearest = np.minimum(nearest, distances[medoids[-1]])
    return medoids


def _draw_candidates(
    target: Target, draw_prior: Callable, evaluate: Callable, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Prior draws and their log likelihoods, moved towards zero where that fits far better."""
    seeds = rng.integers(2**31, size=(CANDIDATE_COUNT, 2), dtype=np.int32)
    draws, *values = map(np.stack, zip(*map(draw_prior, seeds), strict=True))
    defaults = rng.uniform(-DEFAULT_RADIUS, DEFAULT_RADIUS, draws.shape)
    is_degenerate = np.repeat([_is_degenerate(variable) for variable in values], target.sizes)
    draws = np.where(is_degenerate | ~np.isfinite(draws), defaults, draws)

    # A draw from Normal(0, 1e6) is usually much further from the posterior than zero is.
    covers_zero = np.abs(draws).min(0) < np.ptp(draws, axis=0)
    shrunk = np.where(np.abs(draws) > DEFAULT_RADIUS, defaults, draws)
    shrunk = np.where(covers_zero, shrunk * rng.choice(SHRINK_FACTORS, (len(draws), 1)), draws)
    points, scores = draws.copy(), list(map(evaluate, draws))
    moved_rows = []
    for row, score in enumerate(map(evaluate, shrunk)):
        if score.log_likelihood > scores[row].log_likelihood + LOG_LIKELIHOOD_MARGIN:
            points[row], scores[row] = shrunk[row], score
            moved_rows.append(row)

    # A variable that did not need to move gets its draw back, which keeps its prior's modes.
    for columns in np.split(np.arange(target.size), np.cumsum(target.sizes)[:-1]):
        rejection_count = 0
        for row in moved_rows:
            restored = points[row].copy()
            restored[columns] = draws[row, columns]
            score = evaluate(restored)
            if score.log_density > scores[row].log_density - LOG_LIKELIHOOD_MARGIN:
                points[row], scores[row], rejection_count = restored, score, 0
            elif (rejection_count := rejection_count + 1) == MAX_CONSECUTIVE_REJECTIONS:
                break
    return points, np.array([score.log_likelihood for score in scores])


def _is_degenerate(draws: np.ndarray) -> bool:
    """Whether one variable's draws underflow, overflow or span many orders of magnitude.

    Those of Gamma(0.001, 0.001) do, and would start a hierarchy in the neck of its funnel.
    """
    if not np.isfinite(draws).all():
        return True
    lower_quartile, maximum = np.quantile(np.abs(draws), [0.25, 1], axis=0)
    is_underflow = (lower_quartile > 0) & (lower_quartile <= np.finfo(draws.dtype).tiny)
    return bool(np.any(is_underflow | (lower_quartile < MIN_MAGNITUDE_RATIO * maximum)))


def _trace_prior_sampler(target: Target) -> Callable | None:
    """A function from a seed to `x` and each constrained variable, if the prior has a sampler."""
    model, sample_prior = target.model, target.model.sample_prior
    if sample_prior is None:
        return None

    @tf.function(autograph=False)
    def draw_prior(seed: Tensor) -> tuple[Tensor, ...]:
        state = model.pack([tf.identity(part) for part in model.parts(sample_prior(seed))])
        return model.unconstrain(state), *model.parts(state)

    try:
        return draw_prior.get_concrete_function(tf.TensorSpec([2], tf.int32))
    except NotImplementedError:  # a user's distribution that defines only its density
        return None


def _trace_score(target: Target, rng: np.random.Generator) -> Callable[[np.ndarray], Score]:
    """A function of `x`. With minibatches, every call uses the same one."""
    model, batch, weight = target.model, target.data, 1.0
    if target.batch_size:
        rows = rng.choice(target.rows, target.batch_size, replace=False)
        batch = tf.nest.map_structure(lambda column: tf.gather(column, rows), batch)
        weight = target.rows / target.batch_size

    @tf.function(autograph=False)
    def compute_score(x: Tensor) -> Score:
        state, log_prior = model.constrain(x)
        log_likelihood = tf.zeros([], tf.float64)
        with log_prob_calls.enforce_bounds(x):
            for name, term in (model.terms(state) if model.terms else {}).items():
                if name in model.names:
                    log_prior += term
                else:
                    log_likelihood += term
            if target.log_likelihood:
                log_likelihood += weight * tf.reduce_sum(target.compute_likelihoods(state, batch))
        return Score(log_likelihood, log_likelihood + log_prior)

    function = compute_score.get_concrete_function(tf.TensorSpec([target.size], tf.float64))

    def evaluate(x: np.ndarray) -> Score:
        target.gradients += 1  # charged as a gradient, though it costs less
        with contextlib.suppress(tf.errors.InvalidArgumentError):  # raised under `validate_args`
            score = Score(*map(float, function(x)))
            if math.isfinite(score.log_density):
                return score
        return Score(-math.inf, -math.inf)

    return evaluate
