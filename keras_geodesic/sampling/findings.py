"""What is still wrong with a finished run, in words that say what to try."""

import numpy as np
import xarray as xr

from keras_geodesic.sampling import mixing

MIN_DRAWS = 20
"""Fewer draws than this say nothing of mixing."""


def describe(tree: xr.DataTree) -> list[str]:
    variables = _flatten_variables(tree)
    diverging, found = tree["sample_stats"]["diverging"].values.T, []
    if diverging.any():
        shifts = _places_of_faults(tree, variables)
        name = max(shifts, key=lambda name: np.abs(shifts[name]).max())
        index = int(np.abs(shifts[name]).argmax())
        found.append(
            f"{diverging.sum()} of {diverging.size} draws followed a divergence, so the result may "
            f"be biased. They happen at {'high' if shifts[name][index] > 0 else 'low'} values of "
            f"{_format_label(tree, name, index)}. Give each bounded variable a bijector, write a "
            "hierarchy in its non-centred form, or narrow a vague prior."
        )
    if len(diverging) < MIN_DRAWS:
        return found
    if separation := find_separation(tree):
        found.append(
            f"The chains have mixed poorly: {separation}, and their ranges do not overlap. The "
            "posterior probably has several modes. The number of chains in a mode does not measure "
            "its mass, so pooled summaries are wrong. Examine each chain separately, or choose a "
            "mode with `initial_state`."
        )
    else:
        # A variable that is constant by its constraint is not stuck, unless they all are.
        varying = {n: v for n, v in variables.items() if np.ptp(v, axis=(0, 1)).any()} or variables
        results = {name: mixing.assess(draws) for name, draws in varying.items()}
        name = min(results, key=lambda name: results[name].effective_size)
        index, size, _ = results[name]
        r_hat = max(result.r_hat for result in results.values())
        if size < min(400, diverging.size / 10) or r_hat > 1.01 + 10 / len(diverging):
            found.append(
                f"The chains have mixed poorly: {_format_label(tree, name, index)} has an "
                f"effective sample size of {size:.0f}, and the worst R-hat is {r_hat:.3f}. Go on "
                "with `resume=` this result. If the chains stay apart, look for several modes or a "
                "prior too vague."
            )
    return found


def find_separation(tree: xr.DataTree) -> str | None:
    """Describes a coordinate, or else the log density, in which two chains do not overlap."""
    log_density = tree["sample_stats"]["lp"].values.T[..., None]
    for name, draws in [*_flatten_variables(tree).items(), (None, log_density)]:
        for index in mixing.find_separated_coordinates(draws)[:1]:
            label = "the log density" if name is None else _format_label(tree, name, index)
            medians = ", ".join(f"{value:.4g}" for value in np.median(draws[..., index], 0))
            return f"{label} has medians of {medians} in the {draws.shape[1]} chains"
    return None


def _flatten_variables(tree: xr.DataTree) -> dict[str, np.ndarray]:
    """Each variable's draws, with axes (draw, chain, coordinate)."""
    return {
        name: v.values.reshape(*v.shape[:2], -1).swapaxes(0, 1)
        for name, v in tree["posterior"].data_vars.items()
    }


def _format_label(tree: xr.DataTree, name: str, flat_index: int) -> str:
    indices = np.unravel_index(flat_index, tree["posterior"][name].shape[2:])
    return f"{name}[{', '.join(map(str, indices))}]" if indices else name


def _places_of_faults(tree: xr.DataTree, variables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """How far above the middle of each coordinate's draws the mean divergence ranks."""
    *totals, count = tree["sampler"]["state.faults"].values
    edges = np.cumsum([draws.shape[-1] for draws in variables.values()])
    means = np.split(np.array(totals[-edges[-1] :]) / count, edges[:-1])
    return {
        name: np.where(np.ptp(draws, axis=(0, 1)) > 0, np.mean(draws < mean, axis=(0, 1)) - 0.5, 0)
        for (name, draws), mean in zip(variables.items(), means, strict=True)
    }
