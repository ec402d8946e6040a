"""A Keras optimizer that updates all of its variables in one compiled function.

Keras's `update_step` sees one variable at a time, and a geodesic step needs dot products
over all of them first. Every override of a private Keras method is here.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import keras
from keras import ops, tree

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor
from keras_geodesic.optimizers import wiring
from keras_geodesic.optimizers.keras_extensions import register as register
from keras_geodesic.optimizers.wiring import BACKEND, Variable
from keras_geodesic.serialization import optimizer_formats

if BACKEND == "tensorflow":
    from keras_geodesic.backend.xla_function import compile_function
elif BACKEND == "jax":
    import jax

LearningRate: TypeAlias = float | Callable[..., Any]


class Inputs(NamedTuple):
    """What an update starts from. Each list has one entry per variable with a gradient."""

    gradients: list[Tensor]  # dense, summed over replicas, accumulated and clipped
    weights: list[Tensor]
    indices: tuple[int, ...]  # each variable's place in the list given to `build`
    decays: list[float]  # each variable's weight decay
    learning_rate: Tensor


class WholeModelOptimizer(keras.optimizers.Optimizer):
    """Subclasses give `_build_state`, `_state` and the pure function `_update`.

    Arithmetic and state are in float32, or in float64 if any variable is.
    """

    format_version = optimizer_formats.FORMAT_VERSION

    def __init__(
        self, learning_rate: LearningRate, *, jit_compile: bool = True, **kwargs: Any
    ) -> None:
        if not callable(learning_rate):
            learning_rate = arguments.number("learning_rate", learning_rate)
        super().__init__(learning_rate=learning_rate, **arguments.keras_options(kwargs))
        self.jit_compile = arguments.flag("jit_compile", jit_compile)
        self._functions = wiring.Functions()

    # What subclasses give.

    def _build_state(self, variables: list[Variable | None]) -> None:
        """Add the state's variables. `None` stands for a variable that takes no steps."""
        raise NotImplementedError

    def _state(self, indices: Sequence[int]) -> Any:
        """The nest of state variables that an update of those model variables uses."""
        raise NotImplementedError

    def _update(self, inputs: Inputs, state: Any) -> tuple[list[Tensor], Any]:
        """The next weights and state, from tensors alone."""
        raise NotImplementedError

    def _after_update(self) -> None:
        """Runs in the compiled update, after the weights and the state are assigned."""

    # What they may use.

    def _add_state(
        self, name: str, shape: Sequence[int], initializer: Any = "zeros", like: Variable = None
    ) -> Variable:
        """A variable of the state, sharded as `like` is."""
        layout = getattr(like, "_layout", None)
        return self.add_variable(
            tuple(shape), initializer, self.compute_dtype, layout=layout, name=name
        )

    # Keras's public interface.

    def build(self, variables: Sequence[Variable]) -> None:
        if self.built:
            return
        variables = list(variables)
        stepped = [v if wiring.takes_steps(v) else None for v in variables]
        present = [v for v in stepped if v is not None]
        self.compute_dtype = wiring.compute_dtype(self, present)
        super().build(variables)
        self._build_state(stepped)

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        super().apply([g if g is None else wiring.dense(g) for g in grads], trainable_variables)

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        # Keras's version fails if a layer was frozen after `build`. On JAX it also shares each
        # average's buffer with its variable, and the next `fit` donates that buffer twice.
        for variable in var_list if self.use_ema and self.built else ():
            average = wiring.get_moving_averages(self)[self._get_variable_index(variable)]
            if average is not None:
                variable.assign(ops.copy(average))

    def get_config(self) -> dict[str, Any]:
        own = {"jit_compile": self.jit_compile, optimizer_formats.VERSION_KEY: self.format_version}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        version, config = optimizer_formats.split_version(config)
        optimizer = super().from_config(config, custom_objects)
        wiring.migrate_schedule(optimizer, version, optimizer.gradient_accumulation_steps)
        return optimizer

    # Keras's private hooks.

    def _backend_apply_gradients(self, grads: list[Tensor], variables: list[Variable]) -> None:
        grads = [wiring.shaped_like(v, g) for g, v in zip(grads, variables, strict=True)]
        # Reduce first, so that clipping and accumulation see the whole gradient.
        grads = wiring.summed_over_replicas(grads)
        with self._skip_averaging_unless_finite(grads, variables):
            super()._backend_apply_gradients(grads, variables)

    @contextmanager
    def _skip_averaging_unless_finite(
        self, grads: list[Tensor], variables: list[Variable]
    ) -> Iterator[None]:
        """Keras updates the EMA, and may overwrite the weights with it, after a skipped step."""
        if not self.use_ema:
            yield
            return
        if self.gradient_accumulation_steps:
            totals = (self._accumulated_gradients[self._get_variable_index(v)] for v in variables)
            grads = [g + total for g, total in zip(grads, totals, strict=True)]
        is_finite = ops.all(ops.stack([ops.all(ops.isfinite(g)) for g in grads]))
        # In the first step Keras initializes the averages from the weights, which must happen.
        keep_changes = is_finite | ops.equal(self.iterations, 0)
        targets = [average for average in wiring.get_moving_averages(self) if average is not None]
        targets += variables if self.ema_overwrite_frequency else []
        targets = [*map(wiring.local, targets)]
        previous_values = [ops.copy(wiring.read(target)) for target in targets]
        yield
        for target, previous in zip(targets, previous_values, strict=True):
            self.assign(target, ops.where(keep_changes, wiring.read(target), previous))

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        clipped = super()._clip_gradients(grads)
        if not self.clipvalue:
            return clipped
        # An infinite entry must stay infinite, so that the update skips the step.
        return [ops.where(ops.isfinite(g), c, g) for g, c in zip(grads, clipped, strict=True)]

    def _backend_increment_gradient_accumulators(
        self, grads: list[Tensor], acc_grads: list[Variable]
    ) -> None:
        for gradient, total in zip(grads, acc_grads, strict=True):
            wiring.local(total).assign_add(gradient)

    def _apply_weight_decay(self, variables: list[Variable]) -> None:
        """Nothing: `_update` decays the weights, so that a skipped step skips that too."""

    def _backend_update_step(
        self, grads: list[Tensor], variables: list[Variable], learning_rate: Tensor
    ) -> None:
        indices = tuple(self._get_variable_index(v) for v in variables)
        decays = [(self.weight_decay or 0.0) * self._use_weight_decay(v) for v in variables]
        targets = tree.map_structure(wiring.local, (list(variables), self._state(indices)))
        rate = ops.cast(ops.convert_to_tensor(learning_rate), self.compute_dtype)

        key = (indices, tuple(decays), id(targets[0][0]))  # one function per replica
        update = self._functions.get(key, lambda: self._compile(targets, indices, decays))
        update(list(grads), rate)

    def _compile(
        self, targets: Any, indices: tuple[int, ...], decays: list[float]
    ) -> Callable[..., None]:
        """A function that updates `targets`, the weights and state, in place."""

        def update(values: Any, grads: list[Tensor], rate: Tensor) -> Any:
            cast = partial(ops.cast, dtype=self.compute_dtype)
            weights, state = values
            inputs = Inputs([*map(cast, grads)], [*map(cast, weights)], indices, decays, rate)
            return self._update(inputs, state)

        if BACKEND == "jax" and self.jit_compile:
            update = jax.jit(update)

        def apply(*args: Any) -> None:
            results = update(tree.map_structure(wiring.read, targets), *args)
            for target, value in zip(tree.flatten(targets), tree.flatten(results), strict=True):
                self.assign(target, value)
            self._after_update()

        if BACKEND == "tensorflow" and self.jit_compile:
            return compile_function(apply)
        return apply
