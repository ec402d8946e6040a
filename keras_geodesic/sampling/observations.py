"""Checks the shape and the support of observed data before sampling."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.sampling import datasets, factors, log_prob_calls
from keras_geodesic.sampling.log_prob_calls import Call, depends_on
from keras_geodesic.sampling.supports import lookup, sets

if TYPE_CHECKING:
    from keras_geodesic.sampling.targets import Target

PROBE_COORDINATE = 0.5
"""Every free coordinate of the state at which the model is traced, without an `initial_state`."""


def check_pinned_shape(name: str, distribution: Any, value: Any) -> None:
    """Refuses a value that broadcasting would count more than once.

    Parameters may broadcast to the value's shape, and a scalar may stand for a whole draw.
    """
    if tf.nest.is_nested(value):
        return
    expected, actual = factors.get_shape(distribution), tuple(value.shape)
    support = lookup.find_observed_support(distribution)
    first_event_axis = len(expected) - (support.event_rank if support else 0)
    padded = (1,) * (len(expected) - len(actual)) + actual
    is_compatible = len(padded) == len(expected) and all(
        size == expected[axis] or (expected[axis] == 1 and axis < first_event_axis)
        for axis, size in enumerate(padded)
    )
    if actual and not is_compatible:
        raise ValueError(
            f"The observed value of {name!r} has shape {actual}, but its distribution has shape "
            f"{expected}. Reshape one to match the other, or use `tfd.Sample` for repeated "
            "observations."
        )


def check_observations(target: "Target") -> None:
    """Refuses a value outside the support of its distribution, or a NaN that reaches the density.

    Conditions that depend on the state are left to `log_prob_calls.enforce_bounds`.
    """
    start = target.model.start
    free = tf.fill([target.size], np.float64(PROBE_COORDINATE))
    free = free if start is None else target.unconstrain(start)
    first_row = 0
    for batch, _ in target.iterate_chunks():
        _check_missing_values(target, free, batch, first_row)
        messages = []
        # TensorFlow raises on an invalid category, and under `validate_args` at any invalid state.
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            if messages := _list_violations(target, free, batch, first_row, is_exact=False):
                messages = _list_violations(target, free, batch, first_row, is_exact=True)
        if messages:
            raise ValueError(messages[0])
        first_row += sum(len(array) for array in tf.nest.flatten(batch)[:1])


def _check_missing_values(target: "Target", free: Tensor, batch: Any, first_row: int) -> None:
    """Covers inputs as well as outcomes, and likelihoods that use no distribution."""
    terms = None
    for label, tensor in datasets.label_arrays(batch).items():
        if not tensor.dtype.is_floating or np.isfinite(array := tensor.numpy()).all():
            continue
        compute_terms = functools.partial(target.compute_likelihoods, target.constrain(free))
        terms = compute_terms(batch).numpy() if terms is None else terms
        # A value is to blame only if a number in its place gives its row a finite term.
        mended_terms = compute_terms(tf.nest.map_structure(_fill_missing, batch)).numpy()
        is_affected = ~np.isfinite(terms) & np.isfinite(mended_terms)
        indices = np.argwhere(~np.isfinite(array))
        for index in indices[is_affected[indices[:, 0]]][:1]:
            raise ValueError(
                f"`{label}` has the value {array[tuple(index)]}{_format_index(index, first_row)}, "
                "where `log_likelihood` is not finite. Drop that row, or fill the value in."
            )


def _fill_missing(tensor: Tensor) -> Tensor:
    """Replaces each value that is not finite by one of the finite values."""
    if not tensor.dtype.is_floating:
        return tensor
    is_finite = tf.math.is_finite(tensor)
    candidates = tf.concat([tensor[is_finite], tf.ones([1], tensor.dtype)], 0)
    return tf.where(is_finite, tensor, candidates[0])


def _list_violations(
    target: "Target", free: Tensor, batch: Any, first_row: int, is_exact: bool
) -> list[str]:
    """A message for each violated condition.

    With `is_exact` the density is evaluated, to excuse the values that it ignores: those under a
    mask, and those that another component of a mixture accounts for.
    """
    describers: list[Callable[..., str]] = []

    def compute_checks(free: Tensor, batch: Any) -> list[tuple[Tensor, ...]]:
        results: list[tuple[Tensor, ...]] = []
        for call, subject, weight in _trace_observations(target, free, batch, is_exact):
            if _is_broadcast_to_pairs(call):
                describers.append(functools.partial(_describe_pairs, call, subject))
                results.append(
                    (tf.constant(True) if weight is None else tf.reduce_all(weight == 1),)
                )
            offset = first_row if subject.startswith("`data") else 0
            value = tf.cast(call.stack[-1].value, tf.float64)
            # A Gaussian process or a state-space model may be told which values are missing.
            is_finite = sets.Condition(
                "finite values", ~tf.math.is_finite(value), is_waived_if_finite=True
            )
            for condition in [is_finite, *call.support.list_conditions(value)]:
                if not depends_on(condition.is_violated, free):
                    describe = functools.partial(_describe_value, call, subject, condition, offset)
                    describers.append(describe)
                    mask = _compute_mask(condition, call, weight)
                    results.append((mask, call.stack[-1].value, call.stack[0].value))
        return results

    concrete = tf.function(compute_checks, autograph=False).get_concrete_function(free, batch)
    results = concrete(free, batch) if describers else []
    return [
        describe(*(tensor.numpy() for tensor in tensors))
        for describe, tensors in zip(describers, results, strict=True)
        if np.any(tensors[0])
    ]


def _trace_observations(
    target: "Target", free: Tensor, batch: Any, is_exact: bool
) -> list[tuple[Call, str, Tensor | None]]:
    """Each call on a value that the state does not affect, with its subject and its weight.

    The weight, which needs `is_exact`, is the derivative of the log density in the call's result.
    """
    calls: list[Call] = []

    def record_call(call: Call) -> Tensor:
        log_prob = tf.identity(call.log_prob)
        if not depends_on(call.stack[-1].value, free):
            tape.watch(log_prob)
            calls.append(call._replace(log_prob=log_prob))
        return log_prob

    model, state = target.model, target.constrain(free)
    tape = tf.GradientTape(watch_accessed_variables=False)
    with tape, log_prob_calls.intercept_calls(record_call):
        if model.terms:
            terms = {f"The observed variable {n!r}": t for n, t in model.terms(state).items()}
        else:
            terms = {"An observation in `target`": target.compute_log_prior(state)}
        if target.log_likelihood:
            terms["An observation in `log_likelihood`"] = target.compute_likelihoods(state, batch)
    weights = [None] * len(calls)
    if is_exact:
        log_probs = [call.log_prob for call in calls]
        weights = tape.gradient([*terms.values()], log_probs, unconnected_gradients="zero")

    def describe_subject(call: Call) -> str:
        arrays, value = datasets.label_arrays(batch), call.stack[-1].value
        labels = [f"`{label}`" for label, array in arrays.items() if depends_on(value, array)]
        subjects = (subject for subject, term in terms.items() if depends_on(term, call.log_prob))
        return " with ".join(labels) or next(subjects, "An observation")

    return [(c, describe_subject(c), weight) for c, weight in zip(calls, weights, strict=True)]


def _compute_mask(condition: sets.Condition, call: Call, weight: Tensor | None) -> Tensor:
    if weight is None:
        return condition.is_violated
    is_relevant = weight != 0
    if condition.is_waived_if_finite:
        is_relevant &= ~tf.math.is_finite(call.log_prob)
    for _ in range(call.support.event_rank - condition.reduced_rank):
        is_relevant = is_relevant[..., None]
    return condition.is_violated & is_relevant


def _is_broadcast_to_pairs(call: Call) -> bool:
    """Whether n values meet n distributions along different axes, as (n,) does (n, 1)."""
    distribution, value = call.stack[-1]
    shapes = value.shape[: -call.support.event_rank or None], distribution.batch_shape
    if not all(shape.is_fully_defined() for shape in shapes):
        return False
    count = shapes[0].num_elements()
    result_count = tf.broadcast_static_shape(*shapes).num_elements()
    return 1 < count == shapes[1].num_elements() and result_count == count**2


def _describe_pairs(call: Call, subject: str, _: np.ndarray) -> str:
    distribution, value = call.stack[-1]
    return (
        f"{subject} has shape {tuple(value.shape)}, but its distribution has shape "
        f"{factors.get_shape(distribution)}, so each value would be counted once for each row. "
        "Reshape one to match the other."
    )


def _describe_value(
    call: Call,
    subject: str,
    condition: sets.Condition,
    first_row: int,
    mask: np.ndarray,
    value: np.ndarray,
    outer_value: np.ndarray,
) -> str:
    # The mask may have been broadcast against the parameters. This returns to the value's axes.
    shape = value.shape[: value.ndim - condition.reduced_rank]
    flat_indices, mask = np.broadcast_arrays(
        np.arange(np.prod(shape, dtype=int)).reshape(shape), mask
    )
    flat_index = flat_indices[mask].min()
    names = [type(evaluation.distribution).__name__.lstrip("_") for evaluation in call.stack]
    owner = f"its {names[-1]}" + (f" (inside {names[0]})" if len(names) > 1 else "")
    if np.squeeze(outer_value).shape == np.squeeze(value).shape:
        value = outer_value
    index = np.unravel_index(flat_index, value.shape[: value.ndim - condition.reduced_rank])
    text = " ".join(np.array2string(value[index], threshold=12).removesuffix(".").split())
    return (
        f"{subject} has the value {text}{_format_index(index, first_row)}, outside the support of "
        f"{owner}, which requires {condition.requirement}."
    )


def _format_index(index: Any, first_row: int) -> str:
    if not len(index):
        return ""
    return f" at index {', '.join(map(str, (index[0] + first_row, *index[1:])))}"
