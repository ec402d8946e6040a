"""The state and the update that every geodesic optimizer shares."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor, geodesic, packs, vectors
from keras_geodesic.geometry.checksum import compute_checksum
from keras_geodesic.geometry.control import when
from keras_geodesic.geometry.geodesic import Mix, Path, Step
from keras_geodesic.geometry.packs import Pack
from keras_geodesic.optimizers import wiring
from keras_geodesic.optimizers.base import Inputs, LearningRate, WholeModelOptimizer
from keras_geodesic.optimizers.evaluation_weights import EvaluationWeightsMixin
from keras_geodesic.optimizers.wiring import BACKEND, Variable


class Scalars(NamedTuple):
    """The scalar state. It is one variable, since each variable adds to the cost of a step.

    The first two fields are unset unless they are negative. Formats 1 and 2 stored non-negative
    cached values there, so their files and `tf.train.Checkpoint`s load unchanged.
    """

    log_step_scale: Tensor  # of a factor on the learning rate
    weight_checksum: Tensor  # of the weights that the last update assigned
    slope: Tensor  # this and `reach` are a `Path`
    reach: Tensor
    gamma: Tensor  # the adaptive coefficient of the last update
    gamma_sum: Tensor  # since the last `pop_mean_gamma`
    gamma_count: Tensor


Rule = Callable[[vectors.Heading, Path, Tensor], Step]


class GeodesicOptimizer(EvaluationWeightsMixin, WholeModelOptimizer):
    """Keeps the previous update `d`, and holds the variables at `φ = θ + lookahead * d`."""

    def __init__(
        self, learning_rate: LearningRate, lookahead: float, restart: bool, /, **kwargs: Any
    ) -> None:
        if "lookahead" in kwargs:
            raise ValueError(
                f"{type(self).__name__} has a fixed look-ahead of {lookahead:g}. To choose one, "
                "use `SGeON(lookahead=...)` or `GeON(lookahead=...)`. To evaluate without it, use "
                "`optimizer.without_lookahead()` or the callback `WithoutLookahead()`. "
                f"Received: lookahead={kwargs['lookahead']!r}"
            )
        super().__init__(learning_rate, **kwargs)
        self.lookahead = lookahead
        self.restart = arguments.flag("restart", restart)

    def _step(self, heading: vectors.Heading, path: Path, rate: Tensor) -> Step:
        raise NotImplementedError

    def _update_log_step_scale(self, log_step_scale: Tensor, cosine: Tensor) -> Tensor:
        return ops.zeros_like(log_step_scale)

    def _build_state(self, variables: list[Variable | None]) -> None:
        self._scalars = self._add_state("scalars", (len(Scalars._fields),))
        self._updates: list[Variable] = [
            None if v is None else self._add_state(f"update_{i}", v.shape, like=v)
            for i, v in enumerate(variables)
        ]

    def _state(self, indices: Sequence[int]) -> Any:
        return [self._updates[i] for i in indices], self._scalars

    def _update(self, inputs: Inputs, state: Any) -> tuple[list[Tensor], Any]:
        # XLA compiles a shape's step only once, so packing pays only where it is not in use.
        large = 0 if self.jit_compile and BACKEND != "torch" else vectors.LARGE
        layout = packs.by_size({i: tuple(self._updates[i].shape) for i in inputs.indices}, large)
        gradients = self._pack(layout, inputs, inputs.gradients)
        measure = partial(vectors.measure, gradients)
        return self._follow_geodesic(inputs, state, layout, gradients, measure, self._step)[:2]

    def _pack(self, layout: list[Pack], inputs: Inputs, tensors: list[Tensor]) -> list[Tensor]:
        return packs.pack(
            layout, dict(zip(inputs.indices, tensors, strict=True)), self.compute_dtype
        )

    def _follow_geodesic(
        self,
        inputs: Inputs,
        state: Any,
        layout: list[Pack],
        gradients: list[Tensor],
        measure: Callable[[list[Tensor]], vectors.Heading],
        rule: Rule,
    ) -> tuple[list[Tensor], Any, vectors.Heading]:
        """The weights and state after the step that `rule` gives, and the heading before it.

        The step follows `gradients`, which are packed by `layout`, and not those of `inputs`.
        """
        previous, scalars = self._pack(layout, inputs, state[0]), Scalars(*ops.unstack(state[1]))
        log_step_scale = ops.minimum(scalars.log_step_scale, 0.0)
        heading = measure(previous)
        path = Path(scalars.slope, scalars.reach)
        step = rule(heading, path, inputs.learning_rate * ops.exp(log_step_scale))
        scalars = scalars._replace(
            log_step_scale=self._update_log_step_scale(log_step_scale, heading.cosine),
            **geodesic.compute_path(step, heading)._asdict(),
            gamma=step.gamma,
            gamma_sum=scalars.gamma_sum + step.gamma,
            gamma_count=scalars.gamma_count + 1,
        )
        recorded = ops.stack(list(scalars))

        finite = ops.all(ops.isfinite(recorded))  # if not, the step changes nothing
        update = geodesic.choose(finite, step.update, Mix(1.0, 0.0))
        move = geodesic.choose(finite, step.move, Mix(0.0, 0.0))
        rate = ops.where(finite, inputs.learning_rate, 0.0)
        pairs = zip(inputs.weights, inputs.decays, strict=True)
        decayed = [w - rate * decay * w if decay else w for w, decay in pairs]
        # XLA updates a variable in place only in its own shape.
        layout = [
            Pack(p.members, *p.members.values()) if len(p.members) == 1 else p for p in layout
        ]

        def advance(pack: Pack, w: Tensor, d: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
            if len(pack.members) == 1:
                g = ops.where(finite, vectors.shaped(g, pack.shape), 0.0)
                return geodesic.advance(update, move, w, vectors.shaped(d, pack.shape), g)
            # A loop makes XLA store the results, and not compile the step into each member.
            return when(finite, lambda x: geodesic.advance(update, move, x[0], x[1], g), (w, d))

        results = map(advance, layout, self._pack(layout, inputs, decayed), previous, gradients)
        unpacked = (packs.unpack(layout, arrays) for arrays in zip(*results, strict=True))
        weights, updates = ([tensors[i] for i in inputs.indices] for tensors in unpacked)
        return weights, (updates, ops.where(finite, recorded, state[1])), heading

    def _read_scalars(self) -> Scalars:
        values = self._scalars.numpy().tolist() if self.built else [0.0] * len(Scalars._fields)
        return Scalars(*values)

    @property
    def gamma(self) -> float:
        """The adaptive coefficient γ of the latest step, or NaN before the first."""
        scalars = self._read_scalars()
        return scalars.gamma if scalars.gamma or scalars.gamma_count else float("nan")

    def pop_mean_gamma(self) -> float:
        """The mean of γ since the last call, or NaN if no step has been taken since."""
        scalars = self._read_scalars()
        if not scalars.gamma_count:
            return float("nan")
        self._scalars.assign(np.array(scalars._replace(gamma_sum=0, gamma_count=0)))
        return scalars.gamma_sum / scalars.gamma_count

    # The look-ahead.

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        super().apply(grads, trainable_variables)
        if any(variable.constraint is not None for variable in wiring.model_variables(self)):
            self._after_update()  # Keras applies constraints after the compiled update

    def _after_update(self) -> None:
        """Records the checksum by which `compute_evaluation_weights` recognizes `φ`."""
        if not self.lookahead:
            return
        weights = [wiring.read(wiring.local(v)) for v in wiring.model_variables(self)]
        checksum = ops.cast(compute_checksum(weights), self.compute_dtype)
        variable = wiring.local(self._scalars)
        scalars = Scalars(*ops.unstack(wiring.read(variable)))._replace(weight_checksum=checksum)
        self.assign(variable, ops.stack(list(scalars)))

    def compute_evaluation_weights(self, weights: list[np.ndarray]) -> list[np.ndarray]:
        """`θ = φ − lookahead * d`, within each variable's constraint."""
        checksum = self._read_scalars().weight_checksum
        if not self.lookahead or (checksum < 0 and checksum != float(compute_checksum(weights))):
            return weights

        def remove_lookahead(variable: Variable, weight: np.ndarray, update: Variable) -> Any:
            if update is None:
                return weight
            value = np.asarray(weight - self.lookahead * update.numpy(), weight.dtype)
            if variable.constraint is None:
                return value
            return ops.convert_to_numpy(variable.constraint(ops.convert_to_tensor(value)))

        return [*map(remove_lookahead, wiring.model_variables(self), weights, self._updates)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "restart": self.restart}
