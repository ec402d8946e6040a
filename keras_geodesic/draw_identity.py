"""Identifies the posterior that a run samples, so that draws of two posteriors are never mixed."""

import hashlib
import json
import zlib
from collections import defaultdict
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_geodesic.optimizers import sgld_context

_CHUNK_SIZE = 2**20
"""Values hashed at a time, which bounds the temporary memory."""


def describe_posterior(model: keras.Model, optimizer: Any, data: Any) -> dict[str, Any]:
    """JSON values that are the same in every process, and after the model is saved and loaded."""
    layers = [
        (type(layer).__name__, _get_name(getattr(layer, "activation", None)))
        for layer in sgld_context.get_layers(model)
        if not isinstance(layer, keras.layers.InputLayer | keras.Model)
    ]
    weights = [(tuple(w.shape), w.dtype, w.trainable) for w in model.weights]
    return {
        "model": _hash_json([layers, weights]),
        "loss": [_get_name(loss) for loss in tree.flatten(getattr(model, "loss", None))],
        "prior": _hash_json(optimizer.prior_config),
        "data_size": optimizer.data_size,
        "temperature": optimizer.temperature,
        "data": hash_data(data, optimizer.data_size),
    }


def hash_data(data: Any, data_size: int) -> str | None:
    """A hash of the rows, whatever their order, of arrays or of a `tf.data` pipeline's source.

    Returns None unless all `data_size` rows are in memory: a generator or a shard has no hash.
    """
    leaves = []
    for leaf in tree.flatten(data):
        is_dataset = isinstance(leaf, tf.data.Dataset)
        leaves += sgld_context.get_source_tensors(leaf) if is_dataset else [leaf]

    # Arrays of one length are columns of one table, so a label is hashed with its input.
    tables: dict[int, Any] = defaultdict(int)
    for leaf in leaves:
        if hasattr(leaf, "__array__") and (array := np.asarray(leaf)).ndim and array.size:
            tables[len(array)] = _mix_bits(tables[len(array)] + _hash_rows(array))
    if max(tables, default=0) < data_size:
        return None
    return _hash_json(sorted(int(row_hashes.sum()) for row_hashes in tables.values()))


def _hash_rows(array: np.ndarray) -> np.ndarray:
    """A uint64 for each row. Numbers are compared as float32, the dtype that Keras casts to."""
    rows = array.reshape(len(array), -1)
    if rows.dtype.kind in "OSU":
        return np.array([zlib.crc32(repr(row.tolist()).encode()) for row in rows], "uint64")
    multipliers = _mix_bits(np.arange(1, rows.shape[1] + 1, dtype="uint64"))
    chunks = np.array_split(rows, rows.size // _CHUNK_SIZE + 1)
    return np.concatenate([x.astype("float32").view("uint32") @ multipliers for x in chunks])


def _mix_bits(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))


def _get_name(function: Any) -> str:
    if isinstance(function, str):
        return function
    return getattr(function, "__name__", type(function).__name__)


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
