"""The sets on which single distributions have their mass."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp

Shape = tuple[int, ...]

EQUALITY_TOLERANCE = 1e-3
"""The permitted error in an observed sum, norm or unit diagonal, since data are often rounded."""

RADIAL_EXPONENT = 8
"""The power of the radius in a sphere's auxiliary density, which keeps chains off the origin."""


class UnsupportedDistributionError(Exception):
    """A distribution cannot be sampled. The message completes a sentence about its variable."""


class Condition(NamedTuple):
    """One requirement on a value."""

    requirement: str
    is_violated: Tensor
    reduced_rank: int = 0  # the value's trailing axes that `is_violated` lacks
    is_waived_if_finite: bool = False  # on a boundary, the parameters decide through `log_prob`


class Support:
    """A set of values, with a map onto it from unconstrained ("free") coordinates.

    Shapes and tensors include batch axes, and may have further leading axes.
    """

    event_rank = 0
    is_batched = False
    """Whether the map differs between members of a batch."""
    is_full_dimensional = False
    """Whether `log_prob` is known to be a density with respect to volume in all the entries."""

    def get_key(self) -> Hashable | None:
        """Equal for equal sets, and None if the set depends on the batch member or the state."""
        return type(self).__name__

    def drop_batch(self) -> "Support":
        """The same set with one map for all batch members. Requires a key."""
        return self

    def get_free_shape(self, shape: Shape) -> Shape:
        return shape

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        """The value, and the scalar that turns its summed `log_prob` into a density of `free`."""
        raise NotImplementedError

    def unconstrain(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def list_conditions(self, value: Tensor) -> list[Condition]:
        """What a float64 `value` must satisfy, besides being finite."""
        return []

    def find_out_of_bounds(self, value: Tensor) -> Tensor | None:
        """A mask of the elements beyond the bounds, or None if there are no bounds."""
        return None


class Reals(Support):
    is_full_dimensional = True

    def __init__(self, event_rank: int = 0) -> None:
        self.event_rank = event_rank

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        return free, tf.zeros([], free.dtype)

    def unconstrain(self, value: Tensor) -> Tensor:
        return value


class BijectorImage(Support):
    """The image of a TFP bijector."""

    def __init__(self, make_bijector: Callable[[], Any]) -> None:
        self._make_bijector = make_bijector

    @functools.cached_property
    def bijector(self) -> Any:
        return self._make_bijector()

    @property
    def is_batched(self) -> bool:  # type: ignore[override]
        return bool(self.bijector.experimental_batch_shape().rank)

    def get_key(self) -> Hashable | None:
        return Reals.__name__ if isinstance(self.bijector, gp.tfp().bijectors.Identity) else None

    def get_free_shape(self, shape: Shape) -> Shape:
        return tuple(self.bijector.inverse_event_shape(tf.TensorShape(shape)))

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        return apply_bijector(self.bijector, free)

    def unconstrain(self, value: Tensor) -> Tensor:
        return self.bijector.inverse(value)


class Interval(BijectorImage):
    """Scalars between two bounds, which may be infinite, batched, or functions of the state.

    With `is_closed`, the bounds belong to it. Otherwise they do only where `log_prob` is finite.
    """

    is_full_dimensional = True

    def __init__(
        self,
        make_bijector: Callable[[], Any],
        dtype: tf.DType,
        low: Any = -math.inf,
        high: Any = math.inf,
        is_closed: bool = False,
    ) -> None:
        super().__init__(make_bijector)
        self.dtype, self.bounds, self.is_closed = dtype, Bounds(low, high), is_closed

    def get_key(self) -> Hashable | None:
        bounds = self.bounds.get_constants()
        return Reals.__name__ if bounds == (-math.inf, math.inf) else bounds

    def drop_batch(self) -> Support:
        if not self.is_batched:
            return self
        constants = self.bounds.get_constants()
        assert constants is not None
        make_bijector = functools.partial(_make_interval_bijector, *constants, self.dtype)
        return Interval(make_bijector, self.dtype, *constants)

    def list_conditions(self, value: Tensor) -> list[Condition]:
        conditions = self.bounds.list_conditions(value)
        if not self.is_closed:
            conditions += self.bounds.list_strict_conditions(value)
        return conditions

    def find_out_of_bounds(self, value: Tensor) -> Tensor | None:
        return self.bounds.find_outside(value)


class BetaInterval(Interval):
    """The unit interval, with a beta distribution's factors computed from the logit.

    Beta(0.1, 0.1) has 1% of its mass where the value rounds to 1, even in float64.
    """

    is_batched = True

    def __init__(self, beta: Any) -> None:
        super().__init__(gp.tfp().bijectors.Sigmoid, beta.dtype, 0, 1)
        self.beta = beta

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        log_value, log_complement = tf.math.log_sigmoid(free), tf.math.log_sigmoid(-free)
        limits, one = np.finfo(free.dtype.as_numpy_dtype), tf.ones([], free.dtype)
        # `nextafter` is an operation, so it follows a promotion to float64.
        largest = tf.math.nextafter(one, 0 * one)
        value = tf.clip_by_value(tf.exp(log_value), limits.tiny / limits.eps, largest)
        correction = (self.beta.concentration1 - 1) * (log_value - tf.math.log(value))
        correction += (self.beta.concentration0 - 1) * (log_complement - tf.math.log1p(-value))
        return value, tf.reduce_sum(log_value + log_complement + correction)


class Bounds(NamedTuple):
    """Each is a Python number or a tensor."""

    low: Any
    high: Any

    def get_constants(self) -> tuple[float, float] | None:
        """Both as floats, if neither depends on the batch member or the state."""
        low, high = map(_get_constant, self)
        return None if low is None or high is None else (low, high)

    def list_conditions(self, value: Tensor) -> list[Condition]:
        return [
            Condition(f"values {operator} {name}", compare(value, bound))
            for (operator, compare), name, bound in self._list_finite(
                (">=", tf.less), ("<=", tf.greater), value.dtype
            )
        ]

    def list_strict_conditions(self, value: Tensor) -> list[Condition]:
        return [
            Condition(f"values {operator} {name}", value == bound, is_waived_if_finite=True)
            for operator, name, bound in self._list_finite(">", "<", value.dtype)
        ]

    def find_outside(self, value: Tensor) -> Tensor | None:
        masks = [condition.is_violated for condition in self.list_conditions(value)]
        return functools.reduce(tf.logical_or, masks) if masks else None

    def _list_finite(self, low_tag: Any, high_tag: Any, dtype: tf.DType) -> list[tuple]:
        """The tag, the description and the tensor of each finite bound."""
        finite = []
        for tag, side, bound in zip((low_tag, high_tag), ("lower", "upper"), self, strict=True):
            constant = _get_constant(bound)
            if constant is None or math.isfinite(constant):
                name = f"its {side} bound" if constant is None else f"{constant:.7g}"
                finite.append((tag, name, tf.cast(tf.convert_to_tensor(bound), dtype)))
        return finite


class PointMass(Support):
    """One value, with no free coordinates."""

    is_batched = True

    def __init__(self, location: Tensor, event_rank: int) -> None:
        self.location, self.event_rank = location, event_rank

    def get_key(self) -> None:
        return None

    def get_free_shape(self, shape: Shape) -> Shape:
        return (*shape, 0)

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        return tf.broadcast_to(self.location, free.shape[:-1]), tf.zeros([], free.dtype)

    def unconstrain(self, value: Tensor) -> Tensor:
        return tf.zeros([*value.shape, 0], value.dtype)


class LogSimplex(Support):
    """Logarithms of probability vectors. The last logit is fixed at zero."""

    event_rank = 1

    def get_free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        logits = tf.concat([free, tf.zeros([*free.shape[:-1], 1], free.dtype)], -1)
        # This constant is in TFP's `SoftmaxCentered`, and so in the `lp` of saved draws.
        constant = math.prod(free.shape[:-1]) * math.log(logits.shape[-1]) / 2
        return tf.nn.log_softmax(logits), tf.constant(constant, free.dtype)

    def unconstrain(self, value: Tensor) -> Tensor:
        return value[..., :-1] - value[..., -1:]

    def list_conditions(self, value: Tensor) -> list[Condition]:
        total = tf.reduce_sum(tf.exp(value), -1)
        return [Condition("vectors whose exponentials sum to 1", _differ(total, 1), 1)]


class Simplex(LogSimplex):
    """Probability vectors. The map is `SoftmaxCentered`, which TFP cannot build on NumPy 2.4."""

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        log_value, constant = super().constrain(free)
        return tf.exp(log_value), constant + tf.reduce_sum(log_value)

    def unconstrain(self, value: Tensor) -> Tensor:
        return super().unconstrain(tf.math.log(value))

    def list_conditions(self, value: Tensor) -> list[Condition]:
        return [
            Condition("values >= 0", value < 0),
            Condition("vectors that sum to 1", _differ(tf.reduce_sum(value, -1), 1), 1),
            Condition("values > 0", value == 0, is_waived_if_finite=True),
        ]


class Sphere(Support):
    """Unit vectors, as the directions of free vectors with an independent auxiliary radius.

    No bijection covers a sphere. With one more coordinate there is no seam for chains to cross.
    """

    event_rank = 1

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        squared_radius = tf.reduce_sum(free**2, -1, keepdims=True)
        # A scaled chi distribution of the radius, with its mode at 1.
        precision = RADIAL_EXPONENT + free.shape[-1] - 1
        log_weight = RADIAL_EXPONENT * tf.math.log(squared_radius) - precision * squared_radius
        return free * tf.math.rsqrt(squared_radius), tf.reduce_sum(log_weight) / 2

    def unconstrain(self, value: Tensor) -> Tensor:
        return value

    def list_conditions(self, value: Tensor) -> list[Condition]:
        return [Condition("vectors of norm 1", _differ(tf.norm(value, axis=-1), 1), 1)]


class Circle(Support):
    """Angles, as points of the unit circle. Draws are in [−π, π], and data may be any angle."""

    def get_free_shape(self, shape: Shape) -> Shape:
        return (*shape, 2)

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        return tf.atan2(free[..., 1], free[..., 0]), Sphere().constrain(free)[1]

    def unconstrain(self, value: Tensor) -> Tensor:
        return tf.stack([tf.cos(value), tf.sin(value)], -1)


class MatrixSupport(Support):
    """Symmetric positive-definite matrices `L Lᵀ`, or with `is_cholesky` their factors `L`.

    In both cases `log_prob` is the density of the product, as for TFP's `input_output_cholesky`.
    """

    event_rank = 2

    def __init__(self, is_cholesky: bool) -> None:
        self.is_cholesky = is_cholesky

    def get_key(self) -> Hashable:
        return type(self).__name__, self.is_cholesky

    def _get_factor(self, value: Tensor) -> Tensor:
        return value if self.is_cholesky else tf.linalg.cholesky(value)

    def list_conditions(self, value: Tensor) -> list[Condition]:
        if self.is_cholesky:
            return [
                Condition("lower-triangular matrices", value != tf.linalg.band_part(value, -1, 0)),
                Condition(
                    "a positive diagonal", tf.reduce_any(tf.linalg.diag_part(value) <= 0, -1), 2
                ),
            ]
        value = tf.where(tf.math.is_finite(value), value, 0)
        scale = tf.reduce_max(tf.abs(value), [-2, -1], keepdims=True)
        return [
            Condition(
                "symmetric matrices",
                _differ(value / scale, tf.linalg.matrix_transpose(value) / scale),
            ),
            Condition("positive-definite matrices", tf.linalg.eigvalsh(value)[..., 0] <= 0, 2),
        ]


class CovarianceMatrices(MatrixSupport):
    """The free coordinates fill `L`, with the logarithm of its diagonal."""

    def get_free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        triangle = gp.tfp().math.fill_triangular(free)
        log_diagonal, size = tf.linalg.diag_part(triangle), triangle.shape[-1]
        factor = tf.linalg.set_diag(triangle, tf.exp(log_diagonal))
        # |∂(L Lᵀ)/∂L| = Π 2 L_ii^(n − i) for i from 0, and the exponential adds one power.
        log_jacobian = tf.reduce_sum(np.arange(size + 1, 1, -1) * log_diagonal + math.log(2))
        return factor if self.is_cholesky else _multiply_by_transpose(factor), log_jacobian

    def unconstrain(self, value: Tensor) -> Tensor:
        factor = self._get_factor(value)
        triangle = tf.linalg.set_diag(factor, tf.math.log(tf.linalg.diag_part(factor)))
        return gp.tfp().math.fill_triangular_inverse(triangle)


class CorrelationFactors(MatrixSupport):
    """Cholesky factors of correlation matrices, with a density of the strict lower triangle."""

    def __init__(self, is_cholesky: bool = True) -> None:
        super().__init__(is_cholesky)

    def get_free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        return apply_bijector(gp.tfp().bijectors.CorrelationCholesky(), free)

    def unconstrain(self, value: Tensor) -> Tensor:
        return gp.tfp().bijectors.CorrelationCholesky().inverse(self._get_factor(value))

    def list_conditions(self, value: Tensor) -> list[Condition]:
        diagonal = tf.reduce_sum(value**2, -1) if self.is_cholesky else tf.linalg.diag_part(value)
        requirement = "rows of norm 1" if self.is_cholesky else "a diagonal of 1"
        is_violated = tf.reduce_any(_differ(diagonal, 1), -1)
        return [*super().list_conditions(value), Condition(requirement, is_violated, 2)]


class CorrelationMatrices(CorrelationFactors):
    """Correlation matrices, with a density of the off-diagonal entries of `L Lᵀ`."""

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        factor, log_jacobian = super().constrain(free)
        diagonal = tf.linalg.diag_part(factor)
        # Between the strict lower triangles, |∂(L Lᵀ)/∂L| = Π L_ii^(n − 1 − i) for i from 0.
        log_jacobian += tf.reduce_sum(np.arange(factor.shape[-1])[::-1] * tf.math.log(diagonal))
        if self.is_cholesky:
            return factor, log_jacobian
        product = tf.clip_by_value(_multiply_by_transpose(factor), -1, 1)
        return tf.linalg.set_diag(product, tf.ones_like(diagonal)), log_jacobian


class DiscreteSupport(Support):
    """A countable set, which can be observed but not sampled."""

    def get_key(self) -> Hashable | None:
        return None


class Outcomes(DiscreteSupport):
    """Values that the distribution lists, so that its own `log_prob` is the test."""

    def list_conditions(self, value: Tensor) -> list[Condition]:
        return [Condition("one of its outcomes", tf.constant(True), is_waived_if_finite=True)]


class Integers(DiscreteSupport):
    """Integers between closed bounds. With `total`, vectors of them that have that sum."""

    def __init__(self, low: Any = -math.inf, high: Any = math.inf, total: Any = None) -> None:
        self.bounds, self.total = Bounds(low, high), total
        self.event_rank = int(total is not None)

    def get_key(self) -> Hashable | None:
        bounds = self.bounds.get_constants()
        return (Integers, bounds) if bounds and self.total is None else None

    def list_conditions(self, value: Tensor) -> list[Condition]:
        conditions = [Condition("integers", value != tf.round(value))]
        conditions += self.bounds.list_conditions(value)
        if self.total is not None:
            constant = _get_constant(self.total)
            total = "total_count" if constant is None else f"{constant:.7g}"
            expected = tf.cast(self.total, value.dtype)
            # A float32 total above 2**24 is rounded.
            is_violated = tf.abs(tf.reduce_sum(value, -1) - expected) > expected * 2**-22
            conditions.append(Condition(f"vectors that sum to {total}", is_violated, 1))
        return conditions

    def find_out_of_bounds(self, value: Tensor) -> Tensor | None:
        return self.bounds.find_outside(value)


class Permutations(DiscreteSupport):
    event_rank = 1

    def list_conditions(self, value: Tensor) -> list[Condition]:
        size = value.shape[-1]
        is_violated = tf.reduce_any(tf.sort(value) != np.arange(size), -1)
        return [Condition(f"permutations of 0 to {size - 1}", is_violated, 1)]


def apply_bijector(bijector: Any, value: Tensor) -> tuple[Tensor, Tensor]:
    """The image of `value`, and the log-determinant of the Jacobian over all of its axes."""
    log_jacobian = bijector.forward_log_det_jacobian(value, value.shape.rank)
    # A new tensor, or the bijector's cache would route gradients around it.
    return tf.identity(bijector.forward(value)), tf.cast(log_jacobian, value.dtype)


def _make_interval_bijector(low: float, high: float, dtype: tf.DType) -> Any:
    bijectors = gp.tfp().bijectors
    low_tensor, high_tensor, minus_one = (tf.constant(v, dtype) for v in (low, high, -1))
    if math.isfinite(low) and math.isfinite(high):
        return bijectors.Sigmoid(low_tensor, high_tensor)
    if math.isfinite(low):
        return bijectors.Shift(low_tensor)(bijectors.Softplus())
    if math.isfinite(high):
        return bijectors.Shift(high_tensor)(bijectors.Scale(minus_one)(bijectors.Softplus()))
    return bijectors.Identity()


def _get_constant(bound: Any) -> float | None:
    """The value that every element has, if that is known without running the graph."""
    values = tf.get_static_value(bound)
    distinct = np.unique([] if values is None else values)
    return float(distinct[0]) if len(distinct) == 1 else None


def _differ(actual: Tensor, expected: Any) -> Tensor:
    return tf.abs(actual - expected) > EQUALITY_TOLERANCE


def _multiply_by_transpose(factor: Tensor) -> Tensor:
    return tf.matmul(factor, factor, transpose_b=True)
