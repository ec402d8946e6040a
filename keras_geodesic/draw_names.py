"""Names for a model's weights that do not depend on what else the process has built."""

import re

import keras

from keras_geodesic.optimizers import sgld_context


def get_weight_names(model: keras.Model) -> list[str]:
    """Each weight's path, with "." for "/", as it is in the first model that a process builds."""
    new_names = _renumber_default_names(model)
    paths = [".".join(new_names.get(p, p) for p in w.path.split("/")) for w in model.weights]
    return [f"{path}.{i}" if paths.count(path) > 1 else path for i, path in enumerate(paths)]


def _renumber_default_names(model: keras.Model) -> dict[str, str]:
    """Keras counts default names per process. This maps `dense_4, dense_5` to `dense, dense_1`."""
    numbers: dict[str, set[int]] = {}
    for owner in [*sgld_context.get_layers(model), *model.weights]:
        match = re.fullmatch(r"(\w+?)(?:_([1-9]\d*))?", owner.name)
        if match and match[1].replace("_", "") == type(owner).__name__.replace("_", "").lower():
            numbers.setdefault(match[1], set()).add(int(match[2] or 0))
    return {
        _format_name(prefix, number): _format_name(prefix, rank)
        for prefix in numbers
        for rank, number in enumerate(sorted(numbers[prefix]))
    }


def _format_name(prefix: str, number: int) -> str:
    return f"{prefix}_{number}" if number else prefix
