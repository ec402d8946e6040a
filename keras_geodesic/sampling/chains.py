"""Runs a kernel on all chains at once, in a loop that compiles once."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.backend.xla_function import compile_function
from keras_geodesic.geometry import Tensor
from keras_geodesic.sampling import compilation
from keras_geodesic.sampling.kernels import SPARE, Context, Report
from keras_geodesic.sampling.targets import Target

_FUSE_AFTER = 12_000
"""After this many gradients for each chain, the loop's own overhead on a CPU has cost about as
much as compiling it will."""

_CALL_SECONDS = 0.3
"""About how long an interrupt, or the progress bar, may have to wait."""


class Position(NamedTuple):
    """With the seed, this is all that the next step depends on."""

    state: Any
    settings: Any
    iteration: int
    fused: bool  # whether XLA compiles the whole loop, and not just the model's gradients


class Chains:
    """Randomness comes in blocks, from the seed and the block's number, so any run can resume."""

    def __init__(self, target: Target, count: int, seed: int, schedule: Callable | None) -> None:
        self.target, self.count, self.seed, self.schedule = target, count, seed, schedule
        self.position = Position(None, None, 0, bool(tf.config.list_logical_devices("GPU")))
        self.batch_size = target.batch_size
        self.no_faults = np.zeros(target.record_size + 1)
        """What a kernel's tally of divergences starts from."""
        self.on_steps: Callable[[int], Any] = lambda steps: None
        width = count * (target.record_size + (self.batch_size or 0))
        self._block_size = int(np.clip(2**19 // width, 1, 256))
        self._block = functools.lru_cache(1)(self._randomness)
        self._loops: tuple[Callable, ...] = ()
        self._stride = 4

    @property
    def state(self) -> Any:
        return self.position.state

    @property
    def settings(self) -> Any:
        return self.position.settings

    def set(self, state: Any, settings: Any) -> None:
        """Python floats become float64, and integers int32."""
        state, settings = tf.nest.map_structure(_tensor, (state, settings))
        self.position = self.position._replace(state=state, settings=settings)

    def get_last_batch_rows(self) -> np.ndarray:
        """The row indices of each chain's minibatch in the latest step."""
        block, index = divmod(self.position.iteration - 1, self._block_size)
        return self._block(block, self.batch_size)[1][index].numpy()

    def collect(self, draws: int, thin: int = 1) -> Report:
        """`draws` reports, joined along a first axis."""
        parts = [report for report, _ in self.run(draws, thin)]
        return Report(*map(np.concatenate, zip(*parts, strict=True)))

    def run(self, draws: int, thin: int) -> Iterator[tuple[Report, Position]]:
        """Reports on every `thin`-th step, a few at a time, and the position after the last."""
        done, diverged = 0, np.zeros(self.count, int)
        while done < draws * thin:
            ahead = min(self._stride, draws * thin - done)
            ahead = min(ahead, self._block_size - self.position.iteration % self._block_size)
            # A call that completes a draw ends on one.
            ahead -= (done + ahead) % thin if (done + ahead) // thin > done // thin else 0
            report, kept = self._advance(ahead), np.arange((-done - 1) % thin, ahead, thin)
            done, totals = done + ahead, diverged + report.diverging.cumsum(0)
            diverged = totals[-1] - (totals[kept[-1]] if len(kept) else 0)
            if len(kept):
                flags = np.diff(totals[kept], axis=0, prepend=0) > 0
                yield Report(*(v[kept] for v in report))._replace(diverging=flags), self.position

    def _advance(self, steps: int) -> Report:
        (state, settings, iteration, fused), began = self.position, time.perf_counter()
        block, first = divmod(iteration, self._block_size)
        span = tf.constant([first, first + steps, iteration - first])
        randomness = self._block(block, self.batch_size)
        compiling = not self._loops
        state, report = self._call(fused, state, settings, self.target.data, *randomness, span)
        report = Report(*(v.numpy()[first : first + steps] for v in report))
        self.target.gradients += int(report.gradients.sum())
        # Rounding differs between the loops, so the change waits for the end of a block.
        busy = self.target.gradients > _FUSE_AFTER * self.count
        fused = fused or (busy and first + steps == self._block_size)
        self.position = Position(state, settings, iteration + steps, fused)
        if not compiling:
            self._stride = max(1, int(steps * _CALL_SECONDS / (time.perf_counter() - began)))
        self.on_steps(steps)
        return report

    def _randomness(self, block: int, batch_size: int | None) -> tuple[Tensor, Tensor]:
        rng, shape = np.random.default_rng([self.seed, 1, block]), (self._block_size, self.count)
        noise = rng.standard_normal((*shape, self.target.size + SPARE))
        rows = rng.integers(self.target.rows, size=(*shape, batch_size or 0), dtype="int32")
        return tf.constant(noise), tf.constant(rows)

    def _call(self, fused: bool, *arguments: Any) -> tuple[Any, Report]:
        if not self._loops:
            return self._first_call(fused, *arguments)
        if fused:
            try:
                return self._loops[1](*arguments)
            except tf.errors.InvalidArgumentError:  # XLA cannot compile the user's schedule
                self._loops = self._loops[:1] * 2
        return self._loops[0](*arguments)

    def _first_call(self, fused: bool, *arguments: Any) -> tuple[Any, Report]:
        """Keeps the loops, plain and fused, of the first mode that the model allows."""
        for mode in compilation.MODES[:-1]:
            with (
                contextlib.suppress(ValueError, TypeError, NotImplementedError, tf.errors.OpError),
                compilation.suppress_vectorisation_logs(),
            ):
                return self._call_in_mode(mode, fused, *arguments)
        return self._call_in_mode(compilation.MODES[-1], fused, *arguments)

    def _call_in_mode(
        self, mode: compilation.Mode, fused: bool, *arguments: Any
    ) -> tuple[Any, Report]:
        evaluate = _function(functools.partial(self._evaluate, mode), mode.jit_compile)
        loop = _function(functools.partial(self._steps, evaluate), False)
        # TensorFlow counts traces by code object, so a lambda here would warn of retracing.
        loops = loop, _function(functools.partial(loop), mode.jit_compile)
        result = loops[fused](*arguments)
        self._loops = loops
        return result

    def _steps(
        self,
        evaluate: Callable,
        state: Any,
        settings: Any,
        data: Any,
        noise: Tensor,
        rows: Tensor,
        span: Tensor,
    ) -> tuple[Any, Report]:
        def step(i: Tensor, state: Any, reports: Report) -> tuple[Tensor, Any, Report]:
            on_batch = functools.partial(evaluate, data, tf.gather(rows, i))
            size = self.schedule and tf.cast(self.schedule(span[2] + i), tf.float64)
            context = Context(on_batch, self.target.split, tf.gather(noise, i), size)
            state, report = state.step(settings, context)
            return i + 1, state, tf.nest.map_structure(functools.partial(_put, i), reports, report)

        shape = noise.shape[:2]
        reports = Report(
            tf.zeros([*shape, self.target.record_size], tf.float64),
            *(tf.zeros(shape, dtype) for dtype in (tf.bool, tf.float64, tf.int32)),
        )
        return tf.while_loop(lambda i, *_: i < span[1], step, (span[0], state, reports))[1:]

    def _evaluate(self, mode: compilation.Mode, data: Any, rows: Tensor, x: Tensor) -> Tensor:
        """Records for the rows of `x`. Those of one chain share its minibatch."""
        target, batch_size = self.target, rows.shape[1]
        weight = tf.constant(target.rows / (batch_size or target.rows), tf.float64)

        def each(function: Callable, items: Any) -> Tensor:
            if mode.is_vectorised:
                return tf.vectorized_map(function, items, fallback_to_while_loop=False, warn=False)
            return tf.map_fn(function, items, fn_output_signature=tf.float64)

        if not batch_size:
            records = each(lambda point: target.evaluate(point, data, weight), x)
        else:
            rows = tf.tile(rows, [x.shape[0] // self.count, 1])
            batches = tf.nest.map_structure(lambda v: tf.gather(v, rows), data)
            records = each(lambda pair: target.evaluate(*pair, weight), (x, batches))
        if mode.jit_compile:
            compilation.check_xla_support(records.graph)
        return tf.ensure_shape(records, [x.shape[0], target.record_size])


def _put(i: Tensor, buffer: Tensor, value: Tensor) -> Tensor:
    return tf.tensor_scatter_nd_update(
        buffer, [[i]], tf.broadcast_to(value, [1, *buffer.shape[1:]])
    )


def _tensor(value: Any) -> Tensor:
    return (
        value
        if tf.is_tensor(value)
        else tf.constant(np.float64(value) if isinstance(value, float) else value)
    )


def _function(function: Callable, jit_compile: bool) -> Callable:
    return compile_function(function) if jit_compile else tf.function(function, autograph=False)
