"""Reads `data` as a structure of tensors with a row for each example."""

from typing import Any

import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.sampling import states


def read_data(log_likelihood: Any, data: Any, batch_size: Any) -> tuple[Any, int]:
    """The data as tensors, and the number of examples. A DataFrame becomes a dict of columns."""
    if log_likelihood is None and data is None and batch_size is None:
        return (), 1
    if not callable(log_likelihood) or data is None:
        raise ValueError(
            "`log_likelihood(state, batch)` and `data` go together, and `batch_size` needs both. "
            f"Received: log_likelihood={log_likelihood!r}, data of type {type(data).__name__}"
        )
    data = _convert_to_tensors(data, "data")
    shapes = [tuple(part.shape) for part in tf.nest.flatten(data)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(
            "`data` must be arrays with the same number of rows, at least 1. "
            f"Received: arrays of shapes {shapes}"
        )
    return data, shapes[0][0]


def label_arrays(data: Any, label: str = "data") -> dict[str, Tensor]:
    """Each array under the expression that selects it, such as `data['y']`."""
    if not tf.nest.is_nested(data):
        return {label: data}
    items = (states.get_named_values(data) or dict(enumerate(data))).items()
    return {k: v for key, part in items for k, v in label_arrays(part, f"{label}[{key!r}]").items()}


def _convert_to_tensors(part: Any, label: str) -> Any:
    if isinstance(part, tf.data.Dataset):
        raise ValueError("`data` must be arrays, since rows are drawn at random from it.")
    if hasattr(part, "columns") and hasattr(part, "items"):
        if len(set(part.columns)) != len(part.columns):
            raise ValueError(f"`{label}` repeats a column name. Received: {list(part.columns)}")
        part = dict(part.items())
    if (named := states.get_named_values(part)) is not None:
        tensors = {k: _convert_to_tensors(item, f"{label}[{k!r}]") for k, item in named.items()}
        return type(part)(**tensors) if isinstance(part, tuple) else tensors
    # A list of numbers is one array. A list of arrays is a structure.
    if isinstance(part, tuple) or (isinstance(part, list) and all(map(_is_array, part))):
        return tuple(_convert_to_tensors(item, f"{label}[{i}]") for i, item in enumerate(part))
    try:
        return tf.convert_to_tensor(part.to_numpy() if hasattr(part, "to_numpy") else part)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"`{label}` cannot be converted to a tensor. Convert it to numbers, or drop it. "
            f"Received: {type(part).__name__} of dtype {getattr(part, 'dtype', 'object')}"
        ) from error


def _is_array(value: Any) -> bool:
    return len(getattr(value, "shape", ())) > 0
