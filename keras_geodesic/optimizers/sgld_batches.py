"""Weights SGLD's batches by their sizes.

A batch's weight is its size over the largest size so far, and it scales the step size ε. Each row
then contributes equally to the drift, and the prior and the noise stay in proportion to the
likelihood. Any fixed divisor would give the same posterior. This one keeps ε for a full batch.
"""

from collections.abc import Sequence

import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.optimizers import sgld_context, wiring


class BatchWeights:
    """Its variables are not saved: a resumed run may start them from zero."""

    def __init__(self, dtype: str, accumulation_steps: int | None) -> None:
        self._dtype, self._accumulation_steps = dtype, accumulation_steps or 1
        self._max_size = sgld_context.create_unsaved_variable("max_batch_size", (), dtype)
        self.deficit = sgld_context.create_unsaved_variable("batch_weight_deficit", (), dtype)
        """The sum of `1 - weight` over the batches of the next update, which resets it."""

    def add_batch(self, gradients: Sequence[Tensor], batch_size: Tensor | int) -> Sequence[Tensor]:
        """Records a batch, and scales its gradients if they will be averaged with others."""
        local_size = tf.cast(batch_size, self._dtype)
        (size,) = wiring.summed_over_replicas([local_size])
        max_size = tf.maximum(wiring.local(self._max_size), tf.maximum(size, 1))
        wiring.local(self._max_size).assign(max_size, read_value=False)
        wiring.local(self.deficit).assign_add(1 - size / max_size, read_value=False)
        if not self._are_gradients_averaged():
            return gradients
        scale = local_size * wiring.replicas() / max_size
        dense = (g if g is None else wiring.dense(g) for g in gradients)
        return [g if g is None else g * tf.cast(scale, g.dtype) for g in dense]

    def compute_weight(self, deficit: Tensor) -> tuple[Tensor, Tensor | float]:
        """An update's weight, and the factor that makes its gradient a mean over its rows."""
        weight = 1 - deficit / self._accumulation_steps
        return weight, tf.math.reciprocal_no_nan(weight) if self._are_gradients_averaged() else 1.0

    def reset_max_size(self) -> None:
        self._max_size.assign(0)

    def _are_gradients_averaged(self) -> bool:
        return wiring.replicas() > 1 or self._accumulation_steps > 1
