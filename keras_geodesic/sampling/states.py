"""Converts between a state in the user's structure and a list of named tensors."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor


class StateLayout:
    """`structure` is a state whose leaves are `names`, and lists are in the order of `names`."""

    def __init__(self, structure: Any, names: list[str]) -> None:
        self.structure, self.names = structure, names

    def pack(self, parts: list[Any]) -> Any:
        values = dict(zip(self.names, parts, strict=True))
        return tf.nest.map_structure(values.__getitem__, self.structure)

    def get_values(self, state: Any) -> dict[str, Any]:
        """By name, for a state that has this structure."""
        values = dict(zip(tf.nest.flatten(self.structure), tf.nest.flatten(state), strict=True))
        return {name: values[name] for name in self.names}

    def get_parts(self, state: Any) -> list[Any]:
        return list(self.get_values(state).values())

    def match_values(self, initial_state: Any) -> dict[str, Any]:
        """By name, for the user's `initial_state`. Only an ordered model accepts a sequence."""
        values = _match_structure(self.structure, initial_state)
        if values is None:
            raise ValueError(
                f"`initial_state` must have a value for each of {self.names}, and no others: as a "
                "dict, as a named tuple or, if the model's own state is ordered, as a list. "
                f"Received: initial_state={initial_state!r}"
            )
        return values


def get_named_values(value: Any) -> dict[Any, Any] | None:
    """The items of a mapping or a named tuple, and None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    return dict(value._asdict()) if hasattr(value, "_asdict") else None


def convert_initial_value(name: str, value: Any, dtype: Any, shape: Any = None) -> Tensor:
    array = np.asarray(value)
    is_numeric = dtype is not None and issubclass(array.dtype.type, numbers.Real)
    if not is_numeric and array.dtype not in (np.float32, np.float64):
        raise ValueError(
            f"The initial value of {name!r} must be float32 or float64, since discrete variables "
            f"cannot be sampled. Received: {value!r}"
        )
    if shape is not None and array.shape != tuple(shape):
        raise ValueError(
            f"The initial value of {name!r} must be one point, of shape {shape}. "
            f"Received: a value of shape {array.shape}"
        )
    return tf.cast(array, dtype or array.dtype)


def _match_structure(structure: Any, given: Any) -> dict[str, Any] | None:
    """The leaves of `given`, keyed by those of `structure`, or None if the two do not match."""
    if not tf.nest.is_nested(structure):
        named = get_named_values(given)
        return {structure: given} if named is None else _match_structure([structure], named)
    expected, named = get_named_values(structure), get_named_values(given)
    if named is not None and named.keys() == set(tf.nest.flatten(structure)):
        return named
    if named is not None and expected is not None and named.keys() == expected.keys():
        pairs = [(expected[key], named[key]) for key in expected]
    elif named is None and isinstance(given, list | tuple) and len(given) == len(structure):
        if not _is_ordered(structure):
            return None
        pairs = list(zip(structure if expected is None else expected.values(), given, strict=True))
    else:
        return None
    values: dict[str, Any] = {}
    for pair in pairs:
        if (matched := _match_structure(*pair)) is None:
            return None
        values |= matched
    return values


def _is_ordered(structure: Any) -> bool:
    """TFP sorts the variables of a plain dict by their dependencies, not as they were written."""
    return (
        not isinstance(structure, Mapping)
        or hasattr(structure, "move_to_end")
        or len(structure) == 1
    )
