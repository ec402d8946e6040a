"""Finds a float32 model that loses precision near its posterior, and computes it in float64.

The model is first screened in float32 alone, at the cost of about a hundred gradients. Only if it
shows a symptom is a float64 copy built, and the two are compared.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import optimize

from keras_geodesic.sampling import promotion
from keras_geodesic.sampling.targets import Record, Target

START_ATTEMPTS = 4
"""The random points, and then the prior draws, from which a finite start is sought."""

MAX_OPTIMIZER_EVALUATIONS = 60

TAIL_DEPTH = 12.0
"""A coordinate's probe stops where offset × gradient reaches this: 3.5 sd out, for a normal."""

LINE_DEPTH = 16.0
"""The same for a probe along a line: 4 sd out."""

INITIAL_OFFSET, TAIL_STEP_COUNT = 0.25, 12
"""Offsets at most double in each step, so one lands between the limits of the two dtypes: 17 and
37 for a sigmoid, and 87 and 708 for an exponential."""

NOISE_STEP_COUNT = 7

NOISE_THRESHOLD = 0.2
"""The median error in a difference of log densities that rejects over a tenth of proposals."""

Evaluate = Callable[[np.ndarray], Record]


class Probes(NamedTuple):
    mode: Record
    tail: list[Record]  # out from the mode in each direction, up to the first that is not finite
    path: list[Record]  # short steps, about one standard deviation from the mode
    scale: np.ndarray  # about each coordinate's conditional standard deviation


def ensure_precision(target: Target) -> None:
    """Promotes `target` if float32 is too coarse for it. Raises if that is needed and fails."""
    batch, weight = _select_batch(target)
    free = tf.zeros(target.size, tf.float64)
    if not promotion.uses_float32(target.evaluate.get_concrete_function(free, batch, weight)):
        return
    evaluate = _make_evaluator(target, target.evaluate)
    start = _find_start(target, evaluate)
    if start is None:
        return
    probes = _place_probes(evaluate, start)
    symptom = _describe_symptom(target, probes)
    if not symptom and all(map(_is_finite, probes.tail)):
        return

    promoted = promotion.promote_function(target.evaluate)
    try:
        promoted(tf.constant(probes.mode.x), batch, weight)
    except (TypeError, ValueError, tf.errors.OpError) as error:
        if not symptom:
            return  # The boundary of a support also ends the finite values.
        raise ValueError(
            f"The model loses precision in float32: {symptom}. It has an operation that cannot be "
            "promoted to float64 automatically, so write its constants, data and `initial_state` "
            "in float64."
        ) from error
    evaluate_promoted = _make_evaluator(target, promoted)
    start = evaluate_promoted(probes.mode.x)
    if _is_finite(start) and _disagrees(target, evaluate, _place_probes(evaluate_promoted, start)):
        target.evaluate, target.is_promoted = promoted, True


def promote_target(target: Target) -> None:
    """Repeats the promotion of an earlier run."""
    target.evaluate, target.is_promoted = promotion.promote_function(target.evaluate), True


def _select_batch(target: Target) -> tuple:
    """With minibatches, one batch stands for the data. Its posterior is wider than theirs."""
    if not target.batch_size:
        return next(target.iterate_chunks())
    rows = np.linspace(0, target.rows - 1, target.batch_size).round().astype(int)
    batch = tf.nest.map_structure(lambda array: tf.gather(array, rows), target.data)
    return batch, tf.constant(1, tf.float64)


def _make_evaluator(target: Target, function: Callable) -> Evaluate:
    chunks = [_select_batch(target)] if target.batch_size else list(target.iterate_chunks())

    def evaluate(x: np.ndarray) -> Record:
        target.gradients += 1
        try:
            records = [function(tf.constant(x), *chunk) for chunk in chunks]
        except tf.errors.InvalidArgumentError:  # an assertion of `validate_args`
            records = [np.full(target.record_size, np.nan)]
        with np.errstate(invalid="ignore"):
            return target.split(np.mean(records, axis=0))._replace(x=x)

    return evaluate


def _find_start(target: Target, evaluate: Evaluate) -> Record | None:
    """A finite record or, failing that, one whose gradient alone is not finite."""
    fallback = None
    for record in map(evaluate, _generate_starts(target)):
        if _is_finite(record):
            return record
        fallback = record if np.isfinite(record.log_density) else fallback
    return fallback


def _generate_starts(target: Target) -> Iterator[np.ndarray]:
    model = target.model
    if model.start is not None:
        yield np.asarray(target.unconstrain(model.start))
        return
    yield from np.random.default_rng(0).uniform(-1, 1, (START_ATTEMPTS, target.size))
    if model.sample_prior is None:
        return
    for attempt in range(START_ATTEMPTS):
        try:
            yield np.asarray(target.unconstrain(model.sample_prior((0, attempt))))
        except NotImplementedError:  # A distribution need not have a sampler.
            return


def _place_probes(evaluate: Evaluate, start: Record) -> Probes:
    if not _is_finite(start):
        return Probes(start, [start], [], np.ones_like(start.x))
    mode, inverse_hessian = _find_mode(evaluate, start)
    size, rng = len(mode.x), np.random.default_rng(0)
    # Equal signs give every coordinate both of its tails, and random signs vary their contrasts.
    directions = [np.ones(size), *([rng.choice([-1.0, 1.0], size)] if size > 1 else [])]
    offsets = [sign * INITIAL_OFFSET * direction for direction in directions for sign in (1, -1)]
    rays = [_probe_tail(evaluate, mode, offset, _measure_coordinate_depths) for offset in offsets]
    last_finite = [next(filter(_is_finite, reversed([mode, *ray]))) for ray in rays]
    offset = max((record.x - mode.x for record in last_finite), key=np.count_nonzero)
    scale = offset / math.sqrt(TAIL_DEPTH)
    # Each step changes the log density by about 1/2, whatever the dimension.
    steps = rng.choice([-0.5, 0.5], (NOISE_STEP_COUNT + 1, size)) * scale / math.sqrt(size)
    path = [evaluate(x) for x in mode.x + scale + steps * rng.uniform(0.2, 1, (len(steps), 1))]
    # Correlated coordinates reach further together. This line scales up the mode, and with it any
    # linear predictor, at the least cost in density.
    line = inverse_hessian @ mode.x
    if size > 1 and (variance := mode.x @ line) > 0:
        rays.append(_probe_tail(evaluate, mode, line / math.sqrt(variance), _measure_line_depth))
    tail = [record for ray in rays for record in ray]
    return Probes(mode, tail, [*filter(_is_finite, path)], np.abs(scale))


def _find_mode(evaluate: Evaluate, start: Record) -> tuple[Record, Any]:
    """The best finite record that L-BFGS reaches, and its inverse Hessian as an operator."""
    best = start

    def compute_loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        record = evaluate(x.copy())
        if not _is_finite(record):
            return abs(start.log_density) + 1, np.zeros_like(x)  # The line search backs off.
        best = max(best, record, key=lambda candidate: candidate.log_density)
        return -record.log_density, -record.gradient

    options = {"maxfun": MAX_OPTIMIZER_EVALUATIONS, "ftol": 1e-7}
    result = optimize.minimize(compute_loss, start.x, jac=True, method="L-BFGS-B", options=options)
    return best, result.hess_inv


def _probe_tail(
    evaluate: Evaluate, mode: Record, offset: np.ndarray, measure_depth: Callable
) -> list[Record]:
    """Rescales `offset` from the mode until its relative depth is 1."""
    records = []
    for _ in range(TAIL_STEP_COUNT):
        records.append(record := evaluate(mode.x + offset))
        if _is_finite(record):
            depth = measure_depth((record.gradient - mode.gradient) * offset)
            factors = 1 / np.sqrt(np.maximum(depth, 1 / 4))
            if np.allclose(factors, 1, atol=0.1):
                break
            offset = offset * factors
        elif any(map(_is_finite, records)):
            break
        else:
            offset = offset / 8  # The first offset may be far outside a narrow posterior.
    return records


def _measure_coordinate_depths(products: np.ndarray) -> np.ndarray:
    return np.abs(products) / TAIL_DEPTH


def _measure_line_depth(products: np.ndarray) -> float:
    return abs(products.sum()) / LINE_DEPTH


def _describe_symptom(target: Target, probes: Probes) -> str:
    """What suggests lost precision, given float32 alone. It is empty if nothing does."""
    for record in probes.tail:
        if _is_plausible(record, probes.mode) and not _is_finite(record):
            indices = np.flatnonzero(~np.isfinite(record.gradient))
            names = ", ".join(map(repr, target.owners(indices) or target.model.names))
            return f"the log density or its gradient in {names} is not finite near the posterior"
    if (is_unresolved := _find_unresolved(probes)).any():
        names = ", ".join(map(repr, target.owners(np.flatnonzero(is_unresolved))))
        return f"the posterior of {names} spans only a few float32 values"
    # By the trapezoid rule, the gradients predict each change in the log density.
    errors = [
        b.log_density - a.log_density - (a.gradient + b.gradient) @ (b.x - a.x) / 2
        for a, b in zip(probes.path, probes.path[1:], strict=False)
    ]
    if _is_noisy(target, errors):
        return f"the log density has rounding errors of about {np.median(np.abs(errors)):.2g}"
    return ""


def _disagrees(target: Target, evaluate: Evaluate, promoted: Probes) -> bool:
    """Whether float32 fails, or is noisy, at points that matter to the float64 posterior."""
    if _find_unresolved(promoted).any():
        return True
    is_relevant = functools.partial(_is_plausible, mode=promoted.mode)
    for record in filter(is_relevant, [promoted.mode, *promoted.path, *promoted.tail]):
        if _is_finite(record) and not _is_finite(evaluate(record.x)):
            return True
    errors = [evaluate(record.x).log_density - record.log_density for record in promoted.path]
    return _is_noisy(target, list(np.diff(errors)))


def _find_unresolved(probes: Probes) -> np.ndarray:
    """A mask of the coordinates whose float32 spacing is large beside their scale."""
    spacing = np.abs(probes.mode.x) * np.finfo(np.float32).eps
    return (probes.scale > 0) & (spacing > probes.scale / 4)


def _is_noisy(target: Target, errors: list[float]) -> bool:
    """Minibatch samplers have no Metropolis test, so only their gradients matter."""
    return bool(errors and not target.batch_size and np.median(np.abs(errors)) > NOISE_THRESHOLD)


def _is_plausible(record: Record, mode: Record) -> bool:
    return bool(record.log_density > mode.log_density - 2 * TAIL_DEPTH * len(mode.x))


def _is_finite(record: Record) -> bool:
    return bool(np.isfinite(record.log_density) and np.isfinite(record.gradient).all())
