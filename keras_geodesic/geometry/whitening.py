"""Whitening of each kernel's gradient along its few dominant input directions.

A kernel's gradient is a matrix `G` of n inputs by m outputs. An orthonormal basis `Q`
(n x r) tracks the leading eigenvectors of `E[GGᵀ]`. The other n − r directions share one
energy. Kernels of one shape come as a stack, and the small arrays of all stacks are joined.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_geodesic.geometry import Tensor, vectors
from keras_geodesic.geometry.orthonormal import orthonormalise

MEMORY = 0.95
"""The decay of every running mean."""

ENERGY_FLOOR = 1e-3
"""Added to each direction's energy, as a share of the mean, to bound its amplification."""

ROW_FLOOR = 1e-2
"""The same for each row's mean square."""

EPSILON = 1e-16
"""Mean squares below this are rounding noise, in a gradient whose own mean square is 1."""

TRACKING, REFRESH_PERIOD, EARLY_STEPS = 0.25, 4, 8
"""The bases move at this rate, once in this period and on each of these first steps."""

LOOSE_GAIN = 2.0
"""The RMS of the entries outside kernels and tables, such as biases, where theirs is 1."""


class Sketch(NamedTuple):
    """What is known of the kernels' gradients."""

    bases: list[Tensor]  # each stack's Qs
    energies: Tensor  # a row per kernel: along Q's columns, padding, then along any other
    rows: Tensor  # the mean square of each row, after whitening
    columns: Tensor  # and of each column, after scaling the rows


class Parts(NamedTuple):
    """A gradient, or the running means for one. Any of the lists may be empty."""

    kernels: list  # stacks of matrices, or one `Sketch`
    tables: list[Tensor]  # matrices, or the mean square of each one's rows
    loose: list[Tensor]  # one vector of all other entries, or of their mean squares


def precondition(
    gradient: Parts, means: Parts, count: Tensor, size: int
) -> tuple[vectors.Direction, Parts]:
    """Turn a gradient of `size` entries into a direction whose entries have an RMS near 1.

    Args:
        count: The number of this step, from 1.

    Returns:
        The direction, in the order of the gradient's parts, and the next means.
        A gradient that is not finite gives a norm that is not finite, and the same means.
    """
    stacks, tables, loose = gradient
    norm, portions = vectors.norms([*stacks, *tables, *(x[None] for x in loose)], by_row=True)
    heights = [sum(x.shape[0] for x in stacks), *(x.shape[0] for x in tables), len(loose)]
    totals, *table_totals, _ = vectors.split(size * portions, [(n,) for n in heights])

    # With its size divided out, one large gradient cannot mute the steps that follow.
    finite, scale = ops.isfinite(norm), math.sqrt(size) * vectors.reciprocal(norm)
    share = (1 - MEMORY) / (1 - ops.exp(count * math.log(MEMORY)))  # no bias toward zero
    average = _Average(share, finite)
    directions: list[tuple[Tensor, Tensor]] = []
    squares, after = [0 * norm], Parts([], [], [])
    for sketch in means.kernels:
        refresh = finite & ((count <= EARLY_STEPS) | (count % REFRESH_PERIOD == 0))
        directions, square, sketch = whiten(stacks, scale, totals, sketch, average, refresh)
        squares.append(square)
        after.kernels.append(sketch)
    for table, row_totals, mean in zip(tables, table_totals, means.tables, strict=True):
        after.tables.append(average(mean, row_totals / table.shape[1]))
        factors = ops.rsqrt(after.tables[-1] + EPSILON)
        directions.append((table, ops.minimum(scale * factors, 1e38)[:, None]))
        squares.append(ops.sum(row_totals * factors * factors))
    for vector, mean in zip(loose, means.loose, strict=True):
        after.loose.append(average(mean, ops.square(scale * vector)))
        factors = LOOSE_GAIN * ops.rsqrt(after.loose[0] + EPSILON)
        directions.append((scale * vector, factors))
        squares.append(ops.sum(ops.square(scale * vector * factors)))
    return vectors.Direction(directions, ops.sqrt(sum(squares))), after


class _Average(NamedTuple):
    share: Tensor  # the weight of this gradient in the running means
    finite: Tensor

    def __call__(self, mean: Tensor, latest: Tensor) -> Tensor:
        return ops.where(self.finite, mean + self.share * (latest - mean), mean)


def whiten(
    stacks: Sequence[Tensor],
    scale: Tensor,
    totals: Tensor,
    sketch: Sketch,
    average: _Average,
    refresh: Tensor,
) -> tuple[list[tuple[Tensor, Tensor]], Tensor, Sketch]:
    """Whiten each `G = scale * gradient`, and even out its rows and columns.

    Args:
        totals: Each `‖G‖²`.
        refresh: Whether to move the bases on this step.

    Returns:
        Each result and its columns' factors, the sum of all their squares, and the next sketch.
    """
    depths, heights, widths = np.array([g.shape for g in stacks]).T
    ranks = np.array([q.shape[2] for q in sketch.bases])
    places = [slice(end - k, end) for k, end in zip(depths, depths.cumsum(), strict=True)]
    along = [_transposed(scale * q) @ g for q, g in zip(sketch.bases, stacks, strict=True)]
    layers = list(zip(places, stacks, sketch.bases, along, ranks, strict=True))  # C = QᵀG

    def constant(values: np.ndarray, repeats: np.ndarray) -> Tensor:
        return ops.convert_to_tensor(np.repeat(values, repeats, 0), totals.dtype)

    # How many directions each entry of `energies` stands for.
    widest = sketch.energies.shape[1] - 1
    counts = constant(np.c_[np.arange(widest) < ranks[:, None], heights - ranks], depths)
    inside = [ops.pad(ops.sum(c * c, 2), [(0, 0), (0, widest - c.shape[1])]) for c in along]
    inside = ops.concatenate(inside)
    outside = ops.relu(totals - ops.sum(inside, 1))[:, None]
    latest = ops.concatenate([inside, outside], 1) / ops.maximum(counts, 1.0)
    energies = average(sketch.energies, latest)

    # U = w_rest G + Q diag(w − w_rest) C, where w = √(m / e).
    mean = ops.sum(counts * energies, 1, keepdims=True) / ops.sum(counts, 1, keepdims=True)
    inverse = ops.minimum(counts, 1.0) / (energies + ENERGY_FLOOR * mean + EPSILON)
    weights = ops.sqrt(inverse * constant(widths[:, None], depths))[:, :, None]
    rest, excess = scale * weights[:, -1:], weights - weights[:, -1:]
    whites = [rest[k] * g + q @ (excess[k, :r] * c) for k, g, q, c, r in layers]

    # Rows take the last step's scale, which saves a pass over each matrix.
    row_squares = sketch.rows + ROW_FLOOR
    by_row = vectors.split(
        ops.rsqrt(row_squares), [(k, n, 1) for k, n, _ in map(ops.shape, stacks)]
    )
    whites = [white * by for white, by in zip(whites, by_row, strict=True)]
    row_sums = vectors.joined([ops.sum(x * x, 2) for x in whites])
    sums = -vectors.joined([ops.sum(-x * x, 1) for x in whites])  # XLA would store a shared x * x
    rows = average(sketch.rows, row_sums * constant(1 / widths, depths * heights) * row_squares)
    columns = average(sketch.columns, sums * constant(1 / heights, depths * widths))
    factors = ops.rsqrt(columns + EPSILON)
    by_column = vectors.split(factors, [(k, 1, m) for k, _, m in map(ops.shape, stacks)])

    def track() -> list[Tensor]:
        """One step of Oja's subspace iteration: `Q' = orth(Q + η GCᵀ / e)`."""
        return orthonormalise(
            [
                q + (TRACKING * inverse[k, None, :r]) * (scale * (g @ _transposed(c)))
                for k, g, q, c, r in layers
            ]
        )

    bases = ops.cond(refresh, track, lambda: list(sketch.bases))
    results = list(zip(whites, by_column, strict=True))
    return results, ops.sum(sums * factors * factors), Sketch(bases, energies, rows, columns)


def _transposed(stack: Tensor) -> Tensor:
    return ops.transpose(stack, (0, 2, 1))
