"""QR's orthonormal factor for many tall matrices at once.

XLA compiles a library QR or Cholesky anew for each shape, which takes longer than the
rest of a train step, and a library Cholesky fails on a rank-deficient matrix. Here one
small loop serves every matrix.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_geodesic.geometry import Tensor

PIVOT_FLOOR = 1e-5
"""A column with less of its squared length left than this is not stretched to full length."""


def orthonormalise(stacks: Sequence[Tensor]) -> list[Tensor]:
    """Gram-Schmidt on the columns of each matrix in each stack, by two rounds of Cholesky QR.

    A column that depends on the earlier ones comes back short, and finite.
    """
    widest = max(y.shape[2] for y in stacks)
    ends = np.cumsum([y.shape[0] for y in stacks])

    def one_round(_: Tensor, stacks: list[Tensor]) -> list[Tensor]:
        grams = [
            ops.pad(ops.transpose(y, (0, 2, 1)) @ y, [(0, 0)] + [(0, widest - y.shape[2])] * 2)
            for y in stacks
        ]
        factors = _inverse_cholesky(ops.concatenate(grams))
        return [
            y @ factors[end - y.shape[0] : end, : y.shape[2], : y.shape[2]]
            for y, end in zip(stacks, ends, strict=True)
        ]

    return ops.fori_loop(0, 2, one_round, list(stacks))


def _inverse_cholesky(grams: Tensor) -> Tensor:
    """The upper triangular `T` with `TᵀAT = I`, for each `A` in a batch."""
    size = grams.shape[-1]
    index = ops.arange(size, dtype="int32")
    identity = ops.cast(index[:, None] == index, grams.dtype)
    unit = ops.rsqrt(ops.sum(grams * identity, axis=1, keepdims=True) + 1e-30)
    start = identity * unit
    correlations = grams * unit * ops.swapaxes(unit, 1, 2)

    def eliminate(j: Tensor, table: Tensor) -> Tensor:
        """Scale column j, and take it out of the later ones, in `A` and `T` together."""
        column, row = table[:, :, j][:, :, None], table[:, j, :][:, None, :]
        inverse = ops.rsqrt(ops.maximum(table[:, j, j], PIVOT_FLOOR))[:, None, None]
        later = table - ops.where(index > j, column * row * (inverse * inverse), 0.0)
        return ops.where(index == j, column * inverse, later)

    factors = ops.fori_loop(0, size, eliminate, ops.concatenate([correlations, start], 1))[:, size:]
    return ops.where(ops.all(ops.isfinite(factors), axis=(1, 2), keepdims=True), factors, start)
