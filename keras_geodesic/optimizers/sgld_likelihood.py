"""Checks that a model's loss is the mean negative log-likelihood of `data_size` examples."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.optimizers import sgld_context
from keras_geodesic.optimizers.sgld_context import FitCall, TrainStep

_NOISE_ARGUMENTS = ("rate", "stddev", "dropout", "recurrent_dropout")


def validate_data_size(fit_call: FitCall | None, data_size: int) -> None:
    if fit_call is not None and fit_call.row_count not in (None, data_size):
        _raise_for(
            f"data_size={data_size}, but `fit` trains on {fit_call.row_count} rows (not counting "
            f"`validation_split`). Pass data_size={fit_call.row_count}."
        )


def validate_model(step: TrainStep) -> None:
    problems = [*_find_layer_problems(step.model), *_find_loss_problems(step)]
    if problems:
        _raise_for(" ".join(problems))


def _raise_for(problem: str) -> None:
    raise ValueError(
        f"SGLD would not sample this model's posterior: {problem} To sample "
        "`prior * exp(-data_size * loss)` regardless, pass `validate_likelihood=False`. In either "
        "case, compile the model again."
    )


def _find_layer_problems(model: keras.Model) -> Iterator[str]:
    for layer in sgld_context.get_layers(model):
        name = f"{type(layer).__name__} layer {layer.name!r}"
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            yield (
                f"{name} makes each example's loss depend on its batch. Freeze it, or use "
                "LayerNormalization or GroupNormalization."
            )
        if _is_random(layer):
            yield f"{name} adds noise in training that `predict` omits. Remove the noise."
        if layer.activity_regularizer is not None:
            yield f"{name} adds its `activity_regularizer` to the likelihood. Use a `prior`."


def _is_random(layer: keras.Layer) -> bool:
    """Whether it is one of Keras's dropout, noise or augmentation layers, and is enabled."""
    if not type(layer).__module__.startswith("keras."):
        return False
    levels = (getattr(layer, name, None) for name in _NOISE_ARGUMENTS)
    is_noisy = any(isinstance(level, int | float) and level > 0 for level in levels)
    return is_noisy or type(layer).__name__.startswith("Random")


def _find_loss_problems(step: TrainStep) -> Iterator[str]:
    for path, loss in sgld_context.get_compiled_losses(step.model):
        name = f"loss {loss.name!r}"
        if loss.reduction not in ("sum_over_batch_size", "mean"):
            yield f"{name} has reduction={loss.reduction!r}. Use the default reduction."
        elif smoothing := getattr(loss, "label_smoothing", 0):
            yield f"{name} has label_smoothing={smoothing}. Set it to 0."
        elif (probe := _probe_loss(loss, step, path)) is not None:
            one_row, two_rows, label_count = probe
            if two_rows.ndim == 0 and one_row and np.isclose(two_rows, 2 * one_row, rtol=0.02):
                yield f"{name} sums over the batch. Return one value for each example."
            elif (term_count := math.prod(two_rows.shape[1:]) * label_count) > 1:
                yield (
                    f"{name} averages {term_count} terms for each example, which divides the "
                    "log-likelihood by that count. Write a loss that sums them."
                )


def _probe_loss(
    loss: keras.losses.Loss, step: TrainStep, path: tuple
) -> tuple[np.ndarray, np.ndarray, int] | None:
    """The unreduced loss of one and of two equal rows, and how many labels it averages itself.

    Returns None if the loss cannot be evaluated on constants.
    """

    def make_rows(structure: Any, row_count: int, value: float) -> Tensor:
        batch = functools.reduce(operator.getitem, path, structure)
        return tf.constant(value, loss.dtype, [row_count, *(size or 2 for size in batch.shape[1:])])

    try:
        with tf.init_scope():
            one_row, two_rows = (
                loss.call(make_rows(step.targets, n, 1), make_rows(step.predictions, n, 0.3))
                for n in (1, 2)
            )
            is_binary = getattr(loss, "fn", None) is keras.losses.binary_crossentropy
            label_count = make_rows(step.predictions, 1, 0).shape[-1] if is_binary else 1
            return np.asarray(one_row, "float64"), np.asarray(two_rows, "float64"), label_count
    except Exception:  # a user's loss may raise anything
        return None
