"""Where the chains start, and what is wrong if they cannot."""

import itertools

import numpy as np
import tensorflow as tf

from keras_geodesic.sampling import prior_starts
from keras_geodesic.sampling.targets import Target

ATTEMPTS = 30
"""How many points with no finite record are tried, from the prior and then from around zero."""

RADIUS_DECAY = 0.85
"""The factor by which each failed attempt shrinks the interval around zero."""


def find_initial_records(target: Target, chain_count: int, rng: np.random.Generator) -> np.ndarray:
    """A finite record for each chain: at `initial_state`, or else spread over the prior."""
    if target.model.start is not None:
        return np.tile(_evaluate_initial_state(target), (chain_count, 1))
    candidates = prior_starts.rank_candidates(target, rng)[: chain_count + ATTEMPTS]
    finite = (record for record in map(target.exactly, candidates) if np.isfinite(record).all())
    records = list(itertools.islice(finite, chain_count))
    records = records or [_search_around_zero(target, rng) for _ in range(chain_count)]
    return np.stack(records)[np.arange(chain_count) % len(records)]


def check_not_flat(target: Target, records: np.ndarray, rng: np.random.Generator) -> None:
    """Refuses a coordinate whose gradient is zero at the start, and at points round it."""
    x, gradient, *_ = target.split(records)
    flat = ~gradient.any(0)
    for spread in (0.1, 1.0, 10.0):
        if flat.any():
            nearby = target.exactly(x[0] + spread * rng.normal(size=target.size))
            flat &= target.split(nearby).gradient == 0
    if flat.any():
        raise ValueError(
            f"The log density ignores {_names(target, flat)}, or part of it, so there is no "
            "posterior to sample. Give it a prior, or a bijector if it is bounded."
        )


def _evaluate_initial_state(target: Target) -> np.ndarray:
    x = np.asarray(target.model.unconstrain(target.model.start))
    if not np.isfinite(x).all():
        raise ValueError(
            f"The initial value of {_names(target, ~np.isfinite(x))} must be finite, and strictly "
            "inside its support."
        )
    record = target.exactly(x)
    if not np.isfinite(record).all():
        raise _explain(target, record, "at `initial_state`")
    return record


def _search_around_zero(target: Target, rng: np.random.Generator) -> np.ndarray:
    """For a prior that has no sampler, or none of whose draws has a finite record."""
    for attempt in range(ATTEMPTS):
        radius = prior_starts.DEFAULT_RADIUS * RADIUS_DECAY**attempt
        record = target.exactly(rng.uniform(-radius, radius, target.size))
        if np.isfinite(record).all():
            return record
    raise _explain(target, record, f"at each of {ATTEMPTS} random starts, after the prior's draws")


def _explain(target: Target, record: np.ndarray, where: str) -> ValueError:
    model, (x, gradient, log_density, _) = target.model, target.split(record)
    bad = ~np.isfinite(gradient)
    culprits = _names(target, bad if bad.any() else ~bad)
    if np.isfinite(log_density):
        problem = f"The gradient in {culprits} is not finite"
    else:
        state, _ = model.constrain(tf.constant(x))
        terms = model.terms(state) if model.terms else {}
        blamed = [repr(name) for name, term in terms.items() if not np.isfinite(term).all()]
        problem = f"The log density of {', '.join(blamed) or culprits} is {log_density}"
    return ValueError(
        f"{problem} {where}. Check the data for NaN and for values outside the support, or give "
        "an `initial_state` where the model is finite."
    )


def _names(target: Target, mask: np.ndarray) -> str:
    return ", ".join(map(repr, target.owners(np.flatnonzero(mask))))
