"""Draws as a DataTree for ArviZ, with all that is needed to go on from them."""

import collections
import itertools
import json
import math
import typing
from typing import Any, NamedTuple

import numpy as np
import psutil
import xarray as xr

from keras_geodesic.geometry.transport.map import (
    Map,
    make_identity_radial_tails,
    make_identity_tails,
)
from keras_geodesic.sampling import arviz_compat, kernels
from keras_geodesic.sampling.chains import Position
from keras_geodesic.sampling.identity import Fingerprint
from keras_geodesic.sampling.kernels import Report
from keras_geodesic.sampling.targets import Target

FORMAT = 2
"""The version of the `sampler` group's layout. `_migrate_format_1` lists what 2 added."""


class Run(NamedTuple):
    """The options that a run keeps when it is resumed."""

    method: str
    seed: int
    num_chains: int
    thin: int
    batch_size: int  # zero for all of the data
    scheduled: int  # 1 if the user gave the step size


class SavedRun(NamedTuple):
    """The contents of a result's attributes and its `sampler` group."""

    run: Run
    position: Position
    fingerprint: Fingerprint | None  # None for format 1
    is_promoted: bool  # whether a float32 model was computed in float64


class Draws:
    """Room for every draw, with axes (chain, draw, ...), filled as they come."""

    def __init__(
        self, target: Target, chains: int, count: int, earlier: xr.DataTree | None = None
    ) -> None:
        model, self.target = target.model, target
        before = 0 if earlier is None else earlier["posterior"].sizes["draw"]
        shape, dtypes = (chains, before + count), [d.as_numpy_dtype for d in model.dtypes]
        if not self.fit_in_memory(target, math.prod(shape)):
            raise ValueError(
                f"The draws would take {math.prod(shape) * _bytes_each(target) / 1e9:.3g} GB, over "
                f"80% of the free memory. Lower num_draws={count} or num_chains={chains}."
            )
        described = zip(get_result_names(target), target.shapes, dtypes, strict=True)
        self.groups = {
            "posterior": {n: np.empty(shape + s, dtype) for n, s, dtype in described},
            "sample_stats": {
                "lp": np.empty(shape),
                "diverging": np.empty(shape, bool),
                "step_size": np.empty(shape),
            },
        }
        for group, arrays in self.groups.items():
            for name, array in arrays.items():
                if earlier is not None:
                    array[:, :before] = earlier[group][name].transpose("chain", "draw", ...)
        self.progress: tuple[int, Position | None] = before, None
        """The number of draws, and where the chains stood after the last. They change as one."""

    @staticmethod
    def fit_in_memory(target: Target, count: int) -> bool:
        return count * _bytes_each(target) < 0.8 * psutil.virtual_memory().available

    def add(self, report: Report, position: Position) -> None:
        record, first = self.target.split(report.record), self.progress[0]
        edges = np.cumsum([math.prod(shape) for shape in self.target.shapes])[:-1]
        values = np.split(record.values, edges, axis=-1)
        values += [record.log_density, report.diverging, report.step_size]
        arrays = [array for group in self.groups.values() for array in group.values()]
        for array, value in zip(arrays, values, strict=True):
            room = array[:, first : first + len(value)]
            room[...] = value.swapaxes(0, 1).reshape(room.shape)
        self.progress = first + len(report.record), position

    def tree(self, run: Run, fingerprint: Fingerprint) -> xr.DataTree:
        count, position = self.progress
        assert position is not None
        coordinates = {"chain": np.arange(run.num_chains), "draw": np.arange(count)}
        groups = {
            group: xr.Dataset(
                {
                    n: (["chain", "draw", *_axes(n, v.ndim - 2)], v[:, :count])
                    for n, v in arrays.items()
                },
                coordinates,
            )
            for group, arrays in self.groups.items()
        }
        tensors = _named(position.state, "state") | _named(position.settings, "settings")
        tensors["fingerprint.records"] = fingerprint.records
        groups["sample_stats"] = arviz_compat.adapt_sample_stats(groups["sample_stats"])
        groups["sampler"] = xr.Dataset(
            coords={name: (_axes(name, value.ndim), value) for name, value in tensors.items()},
            attrs={
                "format": FORMAT,
                "iteration": position.iteration,
                "fused": int(position.fused),
                "is_promoted": int(self.target.is_promoted),
                "fingerprint.prior_terms": json.dumps(fingerprint.prior_terms),
            },
        )
        root = xr.Dataset(attrs=run._asdict() | {"num_gradients": self.target.gradients})
        return xr.DataTree.from_dict({"/": root} | groups)


def get_result_names(target: Target) -> list[str]:
    """Each variable's name in `posterior`, with "." for "/", which separates DataTree groups."""
    names = [str(name).replace("/", ".") for name in target.model.names]
    axes = (_axes(name, len(shape)) for name, shape in zip(names, target.shapes, strict=True))
    counts = collections.Counter(["chain", "draw", *names, *itertools.chain(*axes)])
    pairs = zip(target.model.names, names, strict=True)
    if conflicts := [repr(name) for name, result_name in pairs if counts[result_name] > 1]:
        raise ValueError(
            f"The result cannot store these names, so rename {', '.join(conflicts)}. Its axes are "
            "named 'chain', 'draw' and 'VARIABLE_dim_INDEX', and '/' is stored as '.'."
        )
    return names


def load_saved_run(tree: Any) -> SavedRun:
    if not isinstance(tree, xr.DataTree) or "sampler" not in tree.children:
        raise ValueError(
            "Expected the DataTree that `sample` returned, with its `sampler` group. "
            f"Received: an object of type {type(tree).__name__}"
        )
    saved = tree["sampler"]
    if saved.attrs["format"] > FORMAT:
        raise ValueError(
            "These draws come from a later keras_geodesic. Upgrade to go on from them."
        )
    run = Run(*(np.asarray(tree.attrs[name]).item() for name in Run._fields))
    arrays = {name: array.values for name, array in saved.coords.items()}
    if saved.attrs["format"] == 1:
        arrays, fingerprint, is_promoted = _migrate_format_1(arrays), None, False
    else:
        prior_terms = json.loads(saved.attrs["fingerprint.prior_terms"])
        fingerprint = Fingerprint(arrays["fingerprint.records"], prior_terms)
        is_promoted = bool(saved.attrs["is_promoted"])

    def rebuilt(kind: Any, path: str) -> Any:
        if kind == Map | kernels.Surface:
            kind = kernels.Surface if run.method == "latent_sgld" else Map
        if not hasattr(kind, "_fields"):
            return arrays[path]
        return kind(*(rebuilt(k, f"{path}.{n}") for n, k in typing.get_type_hints(kind).items()))

    kinds: tuple = (kernels.Langevin, kernels.LangevinSettings)
    if run.method == "adageo" and not run.batch_size:
        kinds = (kernels.Hamiltonian, kernels.HamiltonianSettings)
    state, settings = map(rebuilt, kinds, ("state", "settings"))
    position = Position(state, settings, int(saved.attrs["iteration"]), bool(saved.attrs["fused"]))
    return SavedRun(run, position, fingerprint, is_promoted)


def _migrate_format_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Versions 0.1.0 and 0.2.0 had no tail transforms in the map, fingerprint or promotion."""
    arrays = dict(arrays)
    for path in ("settings.map", "settings.space"):
        if (centre := arrays.get(f"{path}.affine.centre")) is not None:
            arrays |= _named(make_identity_tails(len(centre)), f"{path}.tails")
            arrays |= _named(make_identity_radial_tails(len(centre)), f"{path}.radial")
    return arrays


def _bytes_each(target: Target) -> int:
    described = zip(target.shapes, target.model.dtypes, strict=True)
    return sum(math.prod(shape) * dtype.size for shape, dtype in described) + 17  # and the stats


def _named(value: Any, path: str) -> dict[str, np.ndarray]:
    if not hasattr(value, "_fields"):
        return {path: np.asarray(value)}
    parts = (_named(part, f"{path}.{name}") for name, part in value._asdict().items())
    return {name: array for part in parts for name, array in part.items()}


def _axes(name: str, count: int) -> list[str]:
    return [f"{name}_dim_{i}" for i in range(count)]
