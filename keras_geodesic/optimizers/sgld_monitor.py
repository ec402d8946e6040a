"""Detects, inside SGLD's compiled update, a chain that is no longer sampling the posterior.

A step is `drift + noise`, with `drift = ε g / 2` and a noise variance of `ε T`. At stationarity
on a Gaussian posterior, `mean(drift²) / (ε T)` is the relative excess of the draws' variance,
averaged over the principal axes. It counts both the discretisation error and the minibatch noise.
For batches drawn without replacement it overestimates. It is called the drift ratio here.
"""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.geometry.packs import Pack
from keras_geodesic.optimizers import sgld_context, wiring

_MONITORED_WEIGHT_COUNT = 1024
"""Larger models are monitored on about this many evenly spaced weights."""

_MAX_DRIFT_RATIO = 100.0
"""Each step's ratio is clipped, so that the running mean forgets a distant starting point."""

_AVERAGING_POWER = 7
"""Step `t` has a weight of about `t ** _AVERAGING_POWER` in the running mean."""

_MACHINE_EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}


class Failure(enum.IntEnum):
    NONE = 0
    NON_FINITE_GRADIENT = 1
    DIVERGENCE = 2
    LOST_PRECISION = 3


_CAUSES = {
    Failure.NONE: "",
    Failure.NON_FINITE_GRADIENT: (
        "the loss or gradient is not finite. Either the batch contains a NaN or infinite "
        "input or label, which must be removed, or the chain diverged and `learning_rate` must be "
        "lower."
    ),
    Failure.DIVERGENCE: (
        "the chain diverged. Lower `learning_rate`, which should be about 2 / data_size times a "
        "rate that suits SGD."
    ),
    Failure.LOST_PRECISION: (
        "the noise of a step is smaller than the spacing of {coarsest} values at a weight, so "
        "rounding would freeze the chain. Use {finer} weights, or rescale the data. If the "
        "weights have grown without bound, lower `learning_rate`."
    ),
}


class MonitorState(NamedTuple):
    """Stored as one vector, since each variable adds to the cost of a small model's step."""

    failure: Tensor  # the first `Failure` that has not been reported
    step_count: Tensor
    max_learning_rate: Tensor
    drift_ratio: Tensor  # its running mean


class Step(NamedTuple):
    """A proposed step. The vectors have an entry for each monitored weight."""

    weights: Tensor
    gradients: Tensor  # of the log posterior
    preconditioner: Tensor
    machine_epsilons: np.ndarray  # of each weight's own dtype
    learning_rate: Tensor
    batch_weight: Tensor
    temperature: float
    is_finite: Tensor  # whether all of the model's gradients are


class ChainMonitor:
    """Holds a `MonitorState`, and raises its failure."""

    def __init__(self, dtypes: dict[int, str], compute_dtype: str) -> None:
        self._dtypes = dtypes  # of the model's variables, by index
        shape = (len(MonitorState._fields),)
        self.variable = sgld_context.create_unsaved_variable("monitor", shape, compute_dtype)

    def read_state(self) -> MonitorState:
        return MonitorState(*self.variable.numpy())

    def raise_failure(self, losses: Iterable[Tensor] = ()) -> None:
        """Raises the state's failure, once, or else if one of `losses` is not finite."""
        state = self.read_state()
        if failure := Failure(int(state.failure)):
            self.variable.assign(np.array(state._replace(failure=0), self.variable.dtype))
        elif not all(np.isfinite(loss).all() for loss in losses):
            failure = Failure.NON_FINITE_GRADIENT
        if failure:
            raise tf.errors.InvalidArgumentError(None, None, self._describe_failure(failure))

    def assert_no_failure(self) -> None:
        """The equivalent of `raise_failure` inside a step, where TensorFlow allows one."""
        if not sgld_context.can_assert():
            return
        if tf.executing_eagerly():
            return self.raise_failure()
        variable = wiring.local(self.variable)
        state = MonitorState(*tf.unstack(variable))
        code = tf.cast(state.failure, "int32")
        message = tf.gather([self._describe_failure(failure) for failure in Failure], code)
        cleared = tf.stack(state._replace(failure=tf.zeros_like(state.failure)))
        with tf.control_dependencies([variable.assign(cleared, read_value=False)]):
            tf.raw_ops.Assert(condition=code == 0, data=[message])

    def get_machine_epsilons(self, layout: Sequence[Pack], indices: Sequence[int]) -> np.ndarray:
        """For each monitored weight, if `layout` packs the variables at `indices`."""
        stride, parts = _get_stride([pack.shape for pack in layout]), []
        for members, shape in layout:
            ends = np.cumsum([math.prod(member_shape) for member_shape in members.values()])
            owners = np.searchsorted(ends, np.arange(0, math.prod(shape), stride), side="right")
            epsilons = np.array([_MACHINE_EPSILON[self._dtypes[indices[i]]] for i in members])
            parts.append(epsilons[owners])
        return np.concatenate(parts)

    def _describe_failure(self, failure: Failure) -> str:
        coarsest = max(self._dtypes.values(), key=_MACHINE_EPSILON.__getitem__)
        finer = "float32 (as with a mixed precision policy)" if "16" in coarsest else "float64"
        return "SGLD stopped: " + _CAUSES[failure].format(coarsest=coarsest, finer=finer)


def select_monitored(arrays: Sequence[Tensor]) -> Tensor:
    """The monitored entries of packed `arrays`, as one vector."""
    stride = _get_stride([array.shape for array in arrays])
    return tf.concat([tf.reshape(array, [-1])[::stride] for array in arrays], 0)


def _get_stride(shapes: Sequence[Sequence[int]]) -> int:
    """Odd, so that it does not select the same columns of every row of a 2ⁿ-wide kernel."""
    return sum(map(math.prod, shapes)) // _MONITORED_WEIGHT_COUNT | 1


def inspect_step(state: MonitorState, step: Step) -> MonitorState:
    step_sizes = step.learning_rate * step.batch_weight * step.preconditioner
    magnitudes = tf.abs(step.weights)

    # Rounding is unbiased while the noise exceeds the spacing of floating-point values. The
    # largest rate counts, since a schedule may pass through zero, and it is unknown in warm-up.
    max_learning_rate = tf.maximum(state.max_learning_rate, step.learning_rate)
    is_past_warmup = (step.learning_rate > 0) & (step.learning_rate <= state.max_learning_rate)
    noise_sds = tf.sqrt(max_learning_rate * step.temperature * step.preconditioner)
    is_unresolved = magnitudes * step.machine_epsilons > noise_sds
    is_overshooting = tf.abs(step_sizes / 2 * step.gradients) > 2 * magnitudes

    # One reduction for all three, since each costs a kernel launch.
    flags = tf.cast([is_unresolved, is_unresolved & is_overshooting], step_sizes.dtype)
    ratios = step_sizes * step.gradients**2 / (4 * step.temperature)
    unresolved, diverged, ratio = tf.unstack(tf.reduce_mean(tf.concat([flags, [ratios]], 0), 1))

    failure = state.failure
    for candidate, has_occurred in (
        (Failure.NON_FINITE_GRADIENT, ~step.is_finite),
        (Failure.DIVERGENCE, diverged > 0),
        (Failure.LOST_PRECISION, (unresolved > 0) & is_past_warmup),
    ):
        code = tf.constant(int(candidate), failure.dtype)
        failure = tf.where((failure == 0) & has_occurred, code, failure)

    ratio = tf.where(tf.math.is_nan(ratio), state.drift_ratio, tf.minimum(ratio, _MAX_DRIFT_RATIO))
    step_count = state.step_count + 1
    fraction = step.batch_weight * (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + step_count)
    drift_ratio = state.drift_ratio + fraction * (ratio - state.drift_ratio)
    return MonitorState(failure, step_count, max_learning_rate, drift_ratio)
