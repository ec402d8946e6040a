"""SGeO on a whitened gradient. This optimizer is the project's own, and not the paper's."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from keras import ops

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, geodesic, vectors, whitening
from keras_geodesic.geometry.layout import Layout
from keras_geodesic.optimizers.base import Inputs, LearningRate, register
from keras_geodesic.optimizers.geodesic import GeodesicOptimizer
from keras_geodesic.optimizers.wiring import Untracked, Variable

TURN = 0.5
LOOKAHEAD = 2.0

LARGE_MODEL = 500_000
"""With more weights outside tables, annealing starts from the step length that this many have."""

UPHILL = 0.5
"""The cosine past which it restarts. Near 1, it swings to and fro along a narrow valley."""


def _random_basis(shape: tuple[int, int], dtype: str | None = None) -> Tensor:
    # RandomState's stream is frozen, so every release, back end and replica starts alike.
    basis = np.linalg.qr(np.random.RandomState(0).normal(size=shape))[0]
    return ops.convert_to_tensor(basis, dtype)


@register
class WhitenedSGeO(GeodesicOptimizer):
    """SGeO's step on a gradient whose dominant input directions are damped.

    Each kernel's gradient `G` is whitened along `rank` tracked directions `Q`, whose
    energies give the weights `w`. Its rows and columns are then scaled to an RMS of 1,
    as is each entry of a bias. With a bar for a unit vector over the whole model:

        U = w_rest G + Q diag(w − w_rest) QᵀG
        d = lr √D (d̄ − Ū⊥ / 2)
        θ = θ + d

    The model's variables hold the look-ahead point `θ + 2d`.

    Args:
        learning_rate: The RMS step per weight, as in Adam: a number, a schedule or a
            callable. `None` is 0.001, annealed. Warm-up and cosine decay give the best results.
        rank: The most directions to track for each kernel.
        restart: Step straight downhill when `d` points within 60° of straight uphill.
        anneal: Shorten the step, to as little as a tenth, while `d` points uphill more often
            than not, and lengthen it again while it points downhill. `None` anneals only if
            `learning_rate` is `None`.
        **kwargs: The options of `keras.optimizers.Optimizer`, and `jit_compile=False` to
            leave the update uncompiled.

    Example:

    >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    >>> model.compile(optimizer=kg.WhitenedSGeO(), loss="mse")
    """

    def __init__(
        self,
        learning_rate: LearningRate | None = None,
        rank: int = 32,
        restart: bool = True,
        *,
        anneal: bool | None = None,
        **kwargs: Any,
    ) -> None:
        rate = 0.001 if learning_rate is None else learning_rate
        super().__init__(rate, LOOKAHEAD, restart, **kwargs)
        self.anneal = learning_rate is None if anneal is None else arguments.flag("anneal", anneal)
        self.rank = arguments.integer("rank", rank, least=1)

    def _build_state(self, variables: list[Variable | None]) -> None:
        super()._build_state(variables)
        stepped = {i: (v.name, tuple(v.shape)) for i, v in enumerate(variables) if v is not None}
        layout = Layout(stepped, self.rank)
        self._layout_of_model = Untracked(layout)
        size = sum(math.prod(pack.shape) for pack in layout.parts.kernels + layout.loose)
        start = max(math.sqrt(LARGE_MODEL / max(size, LARGE_MODEL)), geodesic.LEAST_ANNEALED)
        pace = [0.0, math.log(start) if self.anneal else 0.0]  # steps, and the step's log factor
        self._pace = self._add_state("pace", (2,), lambda _, dtype: ops.array(pace, dtype))
        self._loose_means = [self._add_state("loose", pack.shape) for pack in layout.loose]
        self._bases = [
            self._add_state(f"basis_{k}", (n, r), _random_basis)
            for k, (n, _, r) in enumerate(layout.sizes.values())
        ]
        if self._bases:
            heights, widths, ranks = zip(*layout.sizes.values(), strict=True)
            self._kernel_means = [
                self._add_state("energies", (len(ranks), max(ranks) + 1)),
                self._add_state("rows", (sum(heights),), "ones"),
                self._add_state("columns", (sum(widths),)),
            ]

    def _state(self, indices: Sequence[int]) -> Any:
        sketch = [whitening.Sketch(list(self._bases), *self._kernel_means)] if self._bases else []
        return super()._state(indices), self._pace, (sketch, list(self._loose_means))

    def _update(self, inputs: Inputs, state: Any) -> tuple[list[Tensor], Any]:
        (path, pace, stored), layout = state, self._layout_of_model.value
        count, log_gain = pace[0] + 1, pace[1]
        size = sum(math.prod(g.shape) for g in inputs.gradients)
        gradient = whitening.Parts(*(self._pack(p, inputs, inputs.gradients) for p in layout.parts))
        direction, means = whitening.precondition(gradient, layout.read(*stored), count, size)

        def rule(heading: vectors.Heading, _: geodesic.Path, rate: Tensor) -> geodesic.Step:
            # ‖U‖ is about √D, less the dead units and unread embeddings, which must not count.
            length = ops.exp(log_gain) * rate * ops.minimum(direction.norm, math.sqrt(size))
            uphill = UPHILL if self.restart else None
            return geodesic.sgeo_step(heading, length, self.lookahead, uphill, TURN)

        measure = partial(vectors.measure_direction, direction)
        weights, path, heading = self._follow_geodesic(
            inputs, path, sum(layout.parts, []), direction.tensors(), measure, rule
        )
        next_pace = ops.stack([count, geodesic.brake(log_gain, heading.cosine, self.anneal)])
        pace = ops.where(ops.isfinite(direction.norm), next_pace, pace)
        return weights, (path, pace, layout.write(means, stored[0]))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rank": self.rank, "anneal": self.anneal}
