"""Checks that `resume` is given the target that the saved run sampled.

A model can capture its data in a closure, so there is nothing to hash. Instead the run stores
what the target computed at a few points, and the new target must reproduce that up to rounding.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.sampling.chains import Chains
from keras_geodesic.sampling.kernels import Hamiltonian
from keras_geodesic.sampling.targets import Target

PROBE_COUNT = 2

ABSOLUTE_TOLERANCE = 1e-4
"""A difference in log density, in nats, that no number of draws would reveal."""

NOISE_POINT_COUNT, NOISE_FACTOR = 9, 4
"""Rounding noise is the largest third difference over this many closely spaced points (Moré and
Wild, 2011, "Estimating computational noise"). A difference may be this factor larger."""


class Precision(NamedTuple):
    relative_tolerance: float
    noise_step: float  # relative to |x|: large enough to change the rounding of every term


SINGLE_PRECISION = Precision(relative_tolerance=4e-6, noise_step=1e-5)
DOUBLE_PRECISION = Precision(relative_tolerance=1e-7, noise_step=1e-9)


class Fingerprint(NamedTuple):
    """What the target computed on all of the data, with a row for each probe point.

    Prior terms are stored separately because the rounding error of a float32 likelihood over many
    rows can exceed a change in the prior.
    """

    records: np.ndarray
    prior_terms: dict[str, list[float]]


def compute_fingerprint(chains: Chains) -> Fingerprint:
    """Probes the target at the chains' current points."""
    target = chains.target
    points = target.split(_get_current_records(chains)[:PROBE_COUNT]).x
    terms = list(map(_trace_prior_terms(target), points))
    return Fingerprint(
        np.stack([target.exactly(x) for x in points]),
        {name: [float(row[name]) for row in terms] for name in terms[0]},
    )


def check_same_target(chains: Chains, fingerprint: Fingerprint | None, is_float32: bool) -> None:
    """Raises a ValueError unless `chains.target` reproduces the saved values.

    Args:
        chains: At the saved position.
        fingerprint: None for format 1, whose chain state is then the only evidence.
        is_float32: Whether any variable is float32, in the saved draws or in the target.
    """
    target, precision = chains.target, SINGLE_PRECISION if is_float32 else DOUBLE_PRECISION
    saved_size = _get_current_records(chains).shape[1]
    if saved_size != target.record_size:
        raise _make_error("the size of a chain's state", saved_size, target.record_size)
    if fingerprint is None:
        for evaluate, record in _list_state_probes(chains):
            _check_record(target, evaluate, record, precision)
        return
    _check_prior_terms(target, fingerprint, precision)
    for record in fingerprint.records:
        _check_record(target, target.exactly, record, precision)


def _check_record(
    target: Target, evaluate: Callable, record: np.ndarray, precision: Precision
) -> None:
    saved = target.split(record)
    tolerance = precision.relative_tolerance * np.abs(record)
    _, gradient_tolerance, _, _ = target.split(tolerance)  # a view
    # In the posterior |g| is about 1 / sd, so this bounds the shift of the mean in sds.
    gradient_tolerance += ABSOLUTE_TOLERANCE * (np.abs(saved.gradient) + 1 / (1 + np.abs(saved.x)))
    tolerance[2 * target.size] += ABSOLUTE_TOLERANCE
    step = _compute_noise_step(target, record, precision)
    if mismatch := _find_mismatch(evaluate, saved.x, step, record, tolerance):
        index, value = mismatch
        quantity = "the log density" if index == 2 * target.size else "a constrained value"
        if index < 2 * target.size:
            (name,) = target.owners(np.array([index % target.size]))
            quantity = f"the log density's gradient in {name!r}"
        raise _make_error(quantity, record[index], value)


def _check_prior_terms(target: Target, fingerprint: Fingerprint, precision: Precision) -> None:
    compute_terms = _trace_prior_terms(target)
    # The same posterior may be written another way, with other terms.
    names = [name for name in compute_terms.structured_outputs if name in fingerprint.prior_terms]

    def evaluate(x: np.ndarray) -> np.ndarray:
        terms = compute_terms(x)
        return np.array([terms[name] for name in names], np.float64)

    for probe_index, record in enumerate(fingerprint.records):
        saved = np.array([fingerprint.prior_terms[name][probe_index] for name in names])
        tolerance = precision.relative_tolerance * np.abs(saved) + ABSOLUTE_TOLERANCE
        step = _compute_noise_step(target, record, precision)
        if mismatch := _find_mismatch(evaluate, target.split(record).x, step, saved, tolerance):
            index, value = mismatch
            raise _make_error(f"the log density of {names[index]!r}", saved[index], value)


def _find_mismatch(
    evaluate: Callable, x: np.ndarray, step: np.ndarray, saved: np.ndarray, tolerance: np.ndarray
) -> tuple[int, float] | None:
    """The index and value of the first output that differs by over `tolerance` plus its noise."""
    values = evaluate(x)
    # A promoted model's prior terms are computed in float32, where they can overflow.
    is_compared = np.isfinite(saved)
    errors = np.abs(np.subtract(values, saved, out=np.zeros_like(saved), where=is_compared))
    tolerance = np.where(is_compared, tolerance, 0)
    if not np.all(errors <= tolerance):
        nearby = [evaluate(x + i * step) for i in range(1, NOISE_POINT_COUNT)]
        with np.errstate(invalid="ignore"):
            differences = np.abs(np.diff([values, *nearby], 3, axis=0))
        noise = np.max(differences, 0, where=np.isfinite(differences), initial=0)
        tolerance = tolerance + NOISE_FACTOR * noise
    indices = np.flatnonzero(~(errors <= tolerance))
    return (indices[0], values[indices[0]]) if len(indices) else None


def _compute_noise_step(target: Target, record: np.ndarray, precision: Precision) -> np.ndarray:
    x, gradient, *_ = target.split(record)
    return precision.noise_step * (np.abs(x) + 1 / np.maximum(1, np.abs(gradient)))


def _trace_prior_terms(target: Target) -> tf.types.experimental.ConcreteFunction:
    """A concrete function from `x` to the prior's log density by name, where it is separable."""
    model = target.model

    def compute_terms(x: Tensor) -> dict[str, Tensor]:
        state, _ = model.constrain(x)
        if model.terms:
            return {name: term for name, term in model.terms(state).items() if name in model.names}
        return {"target": model.log_density(state)} if target.log_likelihood else {}

    function = tf.function(compute_terms, autograph=False)
    return function.get_concrete_function(tf.TensorSpec([target.size], tf.float64))


def _get_current_records(chains: Chains) -> np.ndarray:
    state = chains.state
    return np.asarray(state.point.record if isinstance(state, Hamiltonian) else state.last_record)


def _list_state_probes(chains: Chains) -> list[tuple[Callable, np.ndarray]]:
    """The records in the chains' state, each with the function that should reproduce it."""
    target, records = chains.target, _get_current_records(chains)[:PROBE_COUNT]
    if not chains.batch_size:
        return [(target.exactly, record) for record in records]
    if len(chains.settings.anchor):
        return [(target.exactly, np.asarray(chains.settings.anchor)[0])]

    # Plain SGLD's records come from each chain's last minibatch, which the seed determines.
    def evaluate_batch(rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        batch = tf.nest.map_structure(lambda column: tf.gather(column, rows), target.data)
        weight = tf.constant(target.rows / len(rows), tf.float64)
        return target.evaluate(tf.constant(x), batch, weight).numpy()

    if np.asarray(chains.state.faults)[-1]:  # after a divergence, a record's minibatch is unknown
        return []
    batches = zip(chains.get_last_batch_rows(), records, strict=False)
    return [(functools.partial(evaluate_batch, rows), record) for rows, record in batches]


def _make_error(quantity: str, saved: float, current: float) -> ValueError:
    return ValueError(
        f"`resume` comes from another model, bijector or data set: at a saved point, {quantity} "
        f"was {saved:.8g}, and is now {current:.8g}. Pass the original `target` and `data`, or "
        "leave out `resume`."
    )
