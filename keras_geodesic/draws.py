"""A callback that keeps SGLD's draws of a model's weights."""

import dataclasses
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import tree

from keras_geodesic import arguments, draw_identity, draw_names, draw_storage
from keras_geodesic.callbacks import Logs, OptimizerCallback
from keras_geodesic.draw_storage import DirectoryStorage, MemoryStorage, RunRecord
from keras_geodesic.optimizers import sgld_context

if TYPE_CHECKING:
    import xarray

_MAX_DRIFT_RATIO = 10.0
"""Beyond this `SGLD.drift_ratio`, the noise is negligible beside the drift: it is not sampling."""


class PosteriorDraws(OptimizerCallback):
    """Keeps the weights after every `thin`-th step beyond `burn_in`, and predicts with them all.

    Steps are the optimizer's, so several calls of `fit` make one chain.

    Args:
        burn_in: The steps to discard, at least SGLD's `precondition_steps`.
        thin: The steps from one draw to the next.
        folder: Where to write each draw as it comes, in place of memory. Draws that are
            already there are read, and a resumed run adds to them.
        optimizer: The `SGLD` to follow, if the model has several optimizers.

    Example:

    >>> import numpy as np
    >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    >>> model.compile(kg.SGLD(0.01, data_size=8), lambda y, mean: (y - mean) ** 2 / 2)
    >>> draws, x = kg.PosteriorDraws(burn_in=4, thin=2), np.ones((8, 1))
    >>> _ = model.fit(x, x, batch_size=1, verbose=0, callbacks=[draws])
    >>> draws.predict(x).shape
    (2, 8, 1)
    """

    required_attribute = "seed"
    required_optimizer = "SGLD"

    def __init__(
        self,
        burn_in: int,
        thin: int,
        folder: str | os.PathLike | None = None,
        *,
        optimizer: keras.optimizers.Optimizer | None = None,
    ) -> None:
        super().__init__(optimizer)
        self.burn_in = arguments.integer("burn_in", burn_in, least=0)
        self.thin = arguments.integer("thin", thin, least=1)
        self.folder = None if folder is None else Path(folder)
        self._storage = DirectoryStorage(self.folder) if self.folder else MemoryStorage()
        self._record: RunRecord | None = None  # set once the running `fit` is accepted
        self._first_step: int | None = None  # of the running `fit`
        self._was_rate_zero = False  # at the previous draw

    @property
    def steps(self) -> list[int]:
        """The optimizer's step at each draw."""
        return self._storage.steps

    def __len__(self) -> int:
        return len(self.steps)

    def __bool__(self) -> bool:
        """Keras drops a lone callback that is false."""
        return True

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        """Each draw, as `model.set_weights` takes it."""
        return map(self._storage.read_draw, self.steps)

    def on_train_begin(self, logs: Logs = None) -> None:
        if (precondition_steps := self.get_optimizer().precondition_steps) > self.burn_in:
            raise ValueError(
                "Draws are biased until the preconditioner is frozen, so `burn_in` must be at "
                f"least precondition_steps={precondition_steps}. Received: burn_in={self.burn_in}"
            )
        self._record = self._first_step = None

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        # Not in `on_train_begin`, where a later callback may still restore a backup.
        if self._first_step is None:
            self._first_step = int(self.get_optimizer().iterations.numpy())
            if self.model.built:
                self._start_run()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        optimizer = self.get_optimizer()
        optimizer.validate_chain([logs["loss"]] if logs and "loss" in logs else [])
        if self._record is None:
            self._start_run()
        step, last_step = int(optimizer.iterations.numpy()), max([self.burn_in, *self.steps[-1:]])
        if (step - self.burn_in) // self.thin > (last_step - self.burn_in) // self.thin:
            weights = self.model.get_weights()
            self._validate_draw(step, weights)
            self._storage.write_draw(step, weights, optimizer.seed)

    def on_train_end(self, logs: Logs = None) -> None:
        if self._record is not None:
            self._storage.write_record(dataclasses.replace(self._record, is_finished=True))

    def predict(self, x: Any, batch_size: int | None = 256) -> Any:
        """The model's outputs under each draw, along a new first axis. Its weights are put back."""
        model = self._get_model_for_draws()
        original_weights, outputs = [w.copy() for w in model.get_weights()], []
        try:
            for step in self.steps:
                model.set_weights(self._read_matching_draw(step))
                outputs.append(model.predict(x, batch_size, verbose=0))
        finally:
            model.set_weights(original_weights)
        return tree.map_structure(lambda *parts: np.stack(parts), *outputs)

    def to_datatree(self, chain: int = 0) -> "xarray.DataTree":
        """The draws as the chain with index `chain`, for ArviZ.

        Names are the weights' paths, with "." for "/". Keras's default names, such as `dense_7`,
        are renumbered from the start, so that copies of a model have the same names.
        """
        import xarray

        names = draw_names.get_weight_names(self._get_model_for_draws())
        # ArviZ and netCDF do not support half precision.
        first_draw = [
            w.astype("float32") if w.dtype.name in ("float16", "bfloat16") else w
            for w in self._read_matching_draw(self.steps[0])
        ]
        byte_count = len(self) * sum(w.nbytes for w in first_draw)
        draw_storage.require_memory(byte_count, len(self), "Iterate over them")
        stacks = [np.empty((1, len(self), *w.shape), w.dtype) for w in first_draw]
        for index, step in enumerate(self.steps):
            for stack, value in zip(stacks, self._read_matching_draw(step), strict=True):
                stack[0, index] = value
        variables = {
            name: (["chain", "draw", *(f"{name}_dim_{i}" for i in range(stack.ndim - 2))], stack)
            for name, stack in zip(names, stacks, strict=True)
        }
        if clashes := {dim for dims, _ in variables.values() for dim in dims} & set(names):
            raise ValueError(f"Rename the weights {sorted(clashes)}, which name ArviZ dimensions.")
        posterior = xarray.Dataset(variables, {"chain": [chain], "draw": range(len(self))})
        return xarray.DataTree.from_dict({"posterior": posterior})

    def _start_run(self) -> None:
        """Records the running `fit` as the owner of the draws, if it continues them."""
        optimizer, fit_call = self.get_optimizer(), sgld_context.find_fit_call()
        posterior = draw_identity.describe_posterior(
            self.model, optimizer, fit_call and fit_call.data
        )
        record = RunRecord(optimizer.seed, posterior, is_finished=False)
        if self.steps and (saved := self._storage.read_record()):
            self._continue_run(saved, record)
        self._storage.write_record(record)
        self._record = record

    def _continue_run(self, saved: RunRecord, current: RunRecord) -> None:
        """Accepts a resumed run, or an interrupted one that starts again. Refuses any other."""
        differences = [
            f"`{name}` was {value!r} and is now {current.posterior[name]!r}"
            for name, value in saved.posterior.items()
            if value != current.posterior[name]
        ]
        is_restart = self._first_step == 0
        # A script that sets no seed has a new one each time that it starts.
        if saved.seed != current.seed and (
            not is_restart or self.get_optimizer().has_explicit_seed
        ):
            differences.append(f"`seed` was {saved.seed} and is now {current.seed}")
        if is_restart and (saved.is_finished or not self.folder):
            differences.append("the optimizer starts again from iterations=0")
        if differences:
            raise ValueError(
                f"{self.folder or 'This callback'} holds {len(self)} draws from another run: "
                f"{'; '.join(differences)}. Resume that run's model on the same data, or use a "
                "new `PosteriorDraws` with an empty `folder`."
            )
        self._read_matching_draw(self.steps[-1])
        if is_restart and isinstance(self._storage, DirectoryStorage):
            archive = self._storage.archive_draws()
            warnings.warn(
                f"The interrupted run in {self.folder} starts again from iterations=0. Its "
                f"earlier draws are now in {archive}.",
                stacklevel=2,
            )

    def _validate_draw(self, step: int, weights: list[np.ndarray]) -> None:
        optimizer = self.get_optimizer()
        is_rate_zero = float(keras.ops.convert_to_numpy(optimizer.learning_rate)) == 0
        is_frozen, self._was_rate_zero = is_rate_zero and self._was_rate_zero, is_rate_zero
        pairs = zip(self.model.weights, weights, strict=True)
        if paths := [v.path for v, w in pairs if v.trainable and not np.isfinite(w).all()]:
            problem = f"{paths} are not finite, so the chain diverged. Lower `learning_rate`"
        elif optimizer.drift_ratio > _MAX_DRIFT_RATIO:
            problem = (
                f"drift_ratio={optimizer.drift_ratio:.3g}, so the chain is diverging, has not "
                "converged or has far too much variance. Lower `learning_rate`, use larger "
                "batches or raise `burn_in`"
            )
        elif is_frozen:
            problem = "`learning_rate` is 0, as at the previous draw, so the chain is frozen"
        else:
            return
        raise ValueError(
            f"The weights at step {step} are not a posterior draw: {problem}. The {len(self)} "
            "earlier draws are kept."
        )

    def _read_matching_draw(self, step: int) -> list[np.ndarray]:
        draw = self._storage.read_draw(step)
        shapes, expected = ([tuple(w.shape) for w in each] for each in (draw, self.model.weights))
        if shapes != expected:
            raise ValueError(
                f"The draw at step {step} is from another model: its weights have shapes "
                f"{shapes}, but those of {self.model.name!r} have shapes {expected}."
            )
        return draw

    def _get_model_for_draws(self) -> keras.Model:
        if not self.steps:
            raise ValueError(
                f"There are no draws yet. The first comes at step {self.burn_in + self.thin}."
            )
        if self.model is None:
            raise ValueError("These draws have no model yet. Call `set_model(model)` first.")
        return self.model
