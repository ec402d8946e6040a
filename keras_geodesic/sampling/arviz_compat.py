"""Lets ArviZ 0.x, which predates DataTree, find a result's divergences. ArviZ 1.x needs none of it.

ArviZ 0.x reads a DataTree as a nested dict: whichever group it wants, it gets the data variables
of all groups. It skips coordinates, but `arviz.from_datatree` drops a group that has only those.
"""

import functools
import warnings
from importlib import metadata
from typing import Any

import xarray as xr


def adapt_sample_stats(stats: xr.Dataset) -> xr.Dataset:
    """With ArviZ 0.x installed, stores the statistics as coordinates, so they are not draws.

    If there are divergences to plot, `lp` stays a data variable, which keeps the group.
    """
    if not any(found.version.startswith("0.") for found in metadata.distributions(name="arviz")):
        return stats
    if not stats["diverging"].any():
        return stats.set_coords(stats.data_vars)
    _install_converter()
    return stats.set_coords([name for name in stats.data_vars if name != "lp"])


@functools.cache
def _install_converter() -> None:
    """Wraps ArviZ's converter so that it selects the requested group from a result of `sample`.

    No layout of a DataTree can do that: `diverging` would have to be a root variable, which
    `plot_trace` takes for a draw and fails on. Every other input reaches ArviZ unchanged.
    """
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ's own notice
        from arviz.data import converters

    convert = converters.convert_to_inference_data

    @functools.wraps(convert)
    def convert_group(obj: Any, *, group: str = "posterior", **options: Any) -> Any:
        if isinstance(obj, xr.DataTree) and {"sampler", group} <= obj.children.keys():
            # The nested dict keeps the labels that ArviZ gives to any other DataTree's variables.
            obj = obj[group].to_dataset() if group == "sample_stats" else {group: obj[group]}
        return convert(obj, group=group, **options)

    converters.convert_to_inference_data = convert_group
