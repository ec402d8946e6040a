"""Swaps a model's training weights for the weights that it should be evaluated at.

The training weights are where the next gradient is taken: a look-ahead point, or a trial point.
Users and callbacks also write the model's variables, so neither direction of the swap assumes
that the variables still hold what the optimizer last assigned.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_geodesic.optimizers import wiring
from keras_geodesic.optimizers.wiring import Variable

_TRAINING_WEIGHTS_KEY, _FINGERPRINT_KEY = "training_weights_{}", "evaluation_fingerprint"


class _Swap(NamedTuple):
    training_weights: list[np.ndarray]
    fingerprint: tuple[int, ...]  # from `_compute_fingerprint`, after the swap


class EvaluationWeightsMixin(keras.optimizers.Optimizer):
    """An optimizer whose subclass defines `compute_evaluation_weights`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._swap = wiring.Untracked(None)

    def compute_evaluation_weights(self, weights: list[np.ndarray]) -> list[np.ndarray]:
        """The evaluation weights for `weights`, which has a value for each model variable.

        Returns the same arrays if they are not this optimizer's training weights.
        """
        raise NotImplementedError

    def install_evaluation_weights(self) -> bool:
        """Assigns the evaluation weights, and returns whether that changed any variable."""
        if not self.built or self._get_active_swap():
            return False
        variables, weights = wiring.model_variables(self), self._read_weights()
        if self._is_moving_average(weights):
            return False
        evaluation_weights = self.compute_evaluation_weights(weights)
        changes = [
            (variable, new)
            for variable, old, new in zip(variables, weights, evaluation_weights, strict=True)
            if variable.trainable and new is not old
        ]
        for variable, value in changes:
            variable.assign(value)
        if changes:
            self._swap.value = _Swap(weights, self._compute_fingerprint())
        return bool(changes)

    def restore_training_weights(self) -> None:
        """Undoes `install_evaluation_weights`, unless the model was trained or assigned since."""
        if swap := self._get_active_swap():
            variables = wiring.model_variables(self)
            for variable, value in zip(variables, swap.training_weights, strict=True):
                variable.assign(value)
            self._swap.value = None

    @contextmanager
    def without_lookahead(self) -> Iterator[None]:
        """Holds the model at its evaluation weights, and restores the training weights exactly.

        Weights that are trained or assigned inside the block are kept.
        """
        is_installed = self.install_evaluation_weights()
        try:
            yield
        finally:
            if is_installed:
                self.restore_training_weights()

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        # `fit` calls this before `on_train_end`, where `EarlyStopping` assigns the best weights.
        self.restore_training_weights()
        super().finalize_variable_values(var_list)

    def save_own_variables(self, store: Any) -> None:
        """A model that is saved at its evaluation weights also stores its training weights."""
        super().save_own_variables(store)
        if swap := self._get_active_swap():
            store[_FINGERPRINT_KEY] = np.array(swap.fingerprint, "int64")
            for index, value in enumerate(swap.training_weights):
                store[_TRAINING_WEIGHTS_KEY.format(index)] = value

    def load_own_variables(self, store: Any) -> None:
        keys = set(store.keys())
        super().load_own_variables({key: store[key] for key in keys if key.isdigit()})
        self._swap.value = None
        if self.built and _FINGERPRINT_KEY in keys:
            indices = range(len(wiring.model_variables(self)))
            weights = [np.array(store[_TRAINING_WEIGHTS_KEY.format(index)]) for index in indices]
            self._swap.value = _Swap(weights, tuple(np.array(store[_FINGERPRINT_KEY]).tolist()))

    def _get_active_swap(self) -> _Swap | None:
        if self._swap.value and self._swap.value.fingerprint != self._compute_fingerprint():
            self._swap.value = None
        return self._swap.value

    def _read_weights(self) -> list[np.ndarray]:
        # On torch, `numpy()` can share the variable's memory.
        return [np.array(variable.numpy()) for variable in wiring.model_variables(self)]

    def _compute_fingerprint(self) -> tuple[int, ...]:
        """The iteration count, and the CRC-32 of each variable."""
        checksums = (zlib.crc32(v.numpy().tobytes()) for v in wiring.model_variables(self))
        return int(ops.convert_to_numpy(self.iterations)), *checksums

    def _is_moving_average(self, weights: list[np.ndarray]) -> bool:
        """Whether `weights` are the EMA, which Keras copies into the model for evaluation."""
        return self.use_ema and all(
            average is None or np.array_equal(average.numpy(), value)
            for average, value in zip(wiring.get_moving_averages(self), weights, strict=True)
        )
