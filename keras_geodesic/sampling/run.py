"""One call of `sample`, from checked options to a DataTree."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import xarray as xr
from tqdm.auto import tqdm

from keras_geodesic.sampling import (
    exact,
    findings,
    identity,
    models,
    poster,
    precision,
    results,
    starts,
    stochastic,
)
from keras_geodesic.sampling.chains import Chains
from keras_geodesic.sampling.identity import Fingerprint
from keras_geodesic.sampling.kernels import Hamiltonian
from keras_geodesic.sampling.results import Draws, Run, SavedRun
from keras_geodesic.sampling.targets import Target

STEP_SIZE_TOLERANCE = 1e-4
"""The relative difference allowed on resuming, for the rounding of a float32 schedule."""


def read_target(target: Any, initial_state: Any, bijector: Any, *likelihood: Any) -> Target:
    """Python numbers are float32, unless the model will only take float64."""
    errors = []
    for model in models.read(target, initial_state, bijector):
        try:
            return Target(model, *likelihood)
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise errors[0]


def sample_new_run(
    chains: Chains, run: Run, count: int, latent_dim: int, progress: bool
) -> xr.DataTree:
    """Warms up, and then takes `count` draws for each chain."""
    draws = Draws(chains.target, run.num_chains, count)
    precision.ensure_precision(chains.target)
    run = _warm_up(chains, run._replace(batch_size=chains.batch_size or 0), latent_dim, progress)
    fingerprint = identity.compute_fingerprint(chains)
    tree = _take_draws(chains, run, fingerprint, draws, count, progress)
    return _resample_if_diagnostics_fail(tree, chains, run, fingerprint, count, progress)


def resume_run(
    chains: Chains, saved: SavedRun, earlier: xr.DataTree, count: int, progress: bool
) -> xr.DataTree:
    """Appends `count` draws for each chain to `earlier`, if `chains` has the same target."""
    target, (run, position, fingerprint, is_promoted) = chains.target, saved
    if is_promoted:
        precision.promote_target(target)
    chains.position = position
    chains.set(position.state, position.settings)
    _check_same_options(chains, run, earlier)
    variables = earlier["posterior"].data_vars.values()
    is_float32 = tf.float32 in target.model.dtypes or any(v.dtype == "float32" for v in variables)
    identity.check_same_target(chains, fingerprint, is_float32)
    fingerprint = fingerprint or identity.compute_fingerprint(chains)
    target.gradients = int(earlier.attrs["num_gradients"])
    draws = Draws(target, run.num_chains, count, earlier)
    return _take_draws(chains, run, fingerprint, draws, count, progress)


def _warm_up(chains: Chains, run: Run, latent_dim: int, progress: bool) -> Run:
    """Warms up, and gives the run with its thinning chosen if the user left that at zero."""
    target, rng = chains.target, np.random.default_rng([run.seed, 0])
    records = starts.find_initial_records(target, run.num_chains, rng)
    if not (run.scheduled and run.method == "sgld"):
        starts.check_not_flat(target, records, rng)
    with _warming_up(chains, progress):
        if run.method == "latent_sgld":
            thin = poster.warm_up(chains, records, min(latent_dim, target.size))
        elif run.method == "sgld":
            thin = stochastic.plain(chains, records)
        else:
            thin = (stochastic.learned if run.batch_size else exact.warm_up)(chains, records)
    return run._replace(thin=run.thin or thin)


def _check_same_options(chains: Chains, run: Run, earlier: xr.DataTree) -> None:
    target, posterior = chains.target, earlier["posterior"]
    saved_shapes = {name: v.shape[2:] for name, v in posterior.data_vars.items()}
    shapes = dict(zip(results.get_result_names(target), target.shapes, strict=True))
    if shapes != saved_shapes:
        raise ValueError(f"`resume` holds draws of {saved_shapes}, but this target has {shapes}.")
    if posterior.sizes.get("chain") != run.num_chains:
        raise ValueError(
            f"`resume` must hold all {run.num_chains} chains of its run. "
            f"Received: a posterior with sizes {dict(posterior.sizes)}"
        )
    if (target.batch_size or 0, chains.schedule is not None) != (run.batch_size, run.scheduled):
        raise ValueError(
            f"`resume` needs the same options: batch_size={run.batch_size or None}, and "
            f"{'the' if run.scheduled else 'no'} `step_size`."
        )
    if chains.schedule:
        iteration = chains.position.iteration - 1
        step_size = float(chains.schedule(tf.constant(iteration)))
        saved_step_size = float(earlier["sample_stats"]["step_size"].isel(chain=0, draw=-1))
        if not math.isclose(step_size, saved_step_size, rel_tol=STEP_SIZE_TOLERANCE):
            raise ValueError(
                f"`resume` needs the same `step_size`. At iteration {iteration} it was "
                f"{saved_step_size:.7g}, and is now {step_size:.7g}."
            )


def _take_draws(
    chains: Chains, run: Run, fingerprint: Fingerprint, draws: Draws, count: int, progress: bool
) -> xr.DataTree:
    """`count` more draws, or as many as come before an interrupt."""
    notes, before = [], draws.progress[0]
    try:
        with tqdm(desc="Sampling", total=count, unit=" draws", disable=not progress) as bar:
            for report, position in chains.run(count, run.thin):
                draws.add(report, position)
                bar.update(len(report.record))
    except KeyboardInterrupt:
        if draws.progress[0] == before:
            raise
        notes.append(f"Interrupted after {draws.progress[0]} draws. `resume=` goes on from them.")
    tree = draws.tree(run, fingerprint)
    tree.attrs["warnings"] = "\n".join(notes + findings.describe(tree))
    return tree


def _resample_if_diagnostics_fail(
    tree: xr.DataTree,
    chains: Chains,
    run: Run,
    fingerprint: Fingerprint,
    count: int,
    progress: bool,
) -> xr.DataTree:
    """A run on full data that diverged or mixed poorly counts as warm-up, and is made again."""
    whole = tree["posterior"].sizes["draw"] == count >= findings.MIN_DRAWS
    room = Draws.fit_in_memory(chains.target, run.num_chains * count)
    if not (tree.attrs["warnings"] and whole and room and isinstance(chains.state, Hamiltonian)):
        return tree
    if findings.find_separation(tree):  # no tuning joins separate modes, and it could lose one
        return tree
    with contextlib.suppress(KeyboardInterrupt):
        with _warming_up(chains, progress):
            run = run._replace(thin=max(run.thin, exact.try_harder(chains)))
        draws = Draws(chains.target, run.num_chains, count)
        second = _take_draws(chains, run, fingerprint, draws, count, progress)
        return second if second["posterior"].sizes["draw"] == count else tree
    return tree


@contextlib.contextmanager
def _warming_up(chains: Chains, progress: bool) -> Iterator[None]:
    with tqdm(desc="Warming up", unit=" steps", disable=not progress) as bar:
        chains.on_steps = bar.update
        yield
    chains.set(chains.state._replace(faults=chains.no_faults), chains.settings)
    chains.on_steps = lambda steps: None


def as_schedule(step_size: float | Callable | None) -> Callable | None:
    if step_size is None or callable(step_size):
        return step_size
    return lambda iteration: tf.constant(step_size, tf.float64)
