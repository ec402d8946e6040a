"""The map and its pull-back. Its shapes depend on D alone, so a sampler compiles it once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp

MAX_SHEARS = 4
MAX_DENSE = 256
"""Up to this many dimensions, the affine part can be a full matrix."""
LOW_RANK = 32
"""Beyond that, it is diagonal but for this many directions."""

GRID = 7
"""A shear has GRID² inducing points."""
POWERS = [(degree - j, j) for degree in range(4) for j in range(degree + 1)]
"""The monomials of two variables, up to the cubic ones."""
FEATURES = len(POWERS) + GRID**2


class Affine(NamedTuple):
    """`x = centre + scales * stretch(u)`, which multiplies each orthonormal axis by its gain."""

    centre: Tensor
    scales: Tensor
    axes: Tensor
    gains: Tensor

    def forward(self, u: Tensor) -> Tensor:
        return self.centre + self.scales * self._stretch(u, self.gains)

    def pull_back(self, x: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
        u = self._stretch((x - self.centre) / self.scales, 1 / self.gains)
        return u, self._stretch(g * self.scales, self.gains)

    def _stretch(self, v: Tensor, gains: Tensor) -> Tensor:
        """This takes NumPy arrays too."""
        transposed = tf.transpose(self.axes) if tf.is_tensor(self.axes) else self.axes.T
        return v + (v @ self.axes * (gains - 1)) @ transposed


class Shear(NamedTuple):
    """`x = (u + h(z)) exp(s(z)) + c(z)`, where `z = u A + b = x A + b` has two coordinates.

    It is a GP-LVM with a linear back-constraint: `h` and `s` are Gaussian-process means. `c` is
    affine, so that a funnel's neck is centred rightly beyond the points that were seen.
    """

    directions: Tensor  # A
    offset: Tensor  # b
    inducing: Tensor
    length_scale: Tensor
    shift: Tensor  # h's weights on the features
    log_scale: Tensor  # and those of s, which is one function
    scaled: Tensor  # 1 for each coordinate that s applies to
    centre: Tensor  # c's weights on (1, z)

    def forward(self, u: Tensor) -> Tensor:
        h, s = self._curves(u @ self.directions + self.offset)
        return u * tf.exp(s) + h

    def pull_back(self, x: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z = x @ self.directions + self.offset
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(z)
            h, s = self._curves(z)
        slope = tape.gradient([h, s], z, [g, g * (x - h) + 1])
        g_u = g * tf.exp(s) + tf.matmul(slope, self.directions, transpose_b=True)
        return (x - h) * tf.exp(-s), g_u, tf.reduce_sum(s, 1)

    def _curves(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """`x` at `u = 0`, and `s`."""
        radial = kernel(self.length_scale).matrix(z, self.inducing)
        features = tf.concat([tf.stack(monomials(*tf.unstack(z, axis=1)), 1), radial], 1)
        s = features @ self.log_scale * self.scaled
        return features @ self.shift * tf.exp(s) + features[:, :3] @ self.centre, s


def kernel(length_scale: Tensor) -> gp.Kernel:
    return gp.tfp().math.psd_kernels.ExponentiatedQuadratic(length_scale=length_scale)


def monomials(a: Tensor, b: Tensor) -> list[Tensor]:
    """In the order of `POWERS`."""
    aa, bb = a * a, b * b
    return [0 * a + 1, a, b, aa, a * b, bb, aa * a, aa * b, a * bb, bb * b]


class Tails(NamedTuple):
    """`x = centre + sinh(r (y − centre)) / r` for each coordinate, with a rate `r` on each side.

    A power-law tail of `x` is an exponential tail of `y`. A rate of zero is the identity. The
    function has two continuous derivatives at the centre, whatever the two rates.
    """

    centre: Tensor
    rates: Tensor  # two rows: below the centre, and above it

    def forward(self, y: Tensor) -> Tensor:
        return self._apply_scaled(tf.sinh, y, self._select_rates(y))

    def pull_back(self, x: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rates = self._select_rates(x)
        sinh = rates * (x - self.centre)
        cosh = tf.sqrt(1 + sinh**2)  # ∂x/∂y
        g_y = g * cosh + rates * sinh / cosh
        return self._apply_scaled(tf.asinh, x, rates), g_y, tf.reduce_sum(tf.math.log(cosh), 1)

    def _select_rates(self, v: Tensor) -> Tensor:
        return tf.where(v < self.centre, self.rates[0], self.rates[1])

    def _apply_scaled(self, function: Callable, v: Tensor, rates: Tensor) -> Tensor:
        scaled = tf.math.divide_no_nan(function(rates * (v - self.centre)), rates)
        return tf.where(rates > 0, self.centre + scaled, v)


class RadialTails(NamedTuple):
    """`z = u sinh(r ‖u‖) / (r ‖u‖)` on the masked coordinates, for a rate `r` above zero.

    It is `Tails` for coordinates that are large together, whichever way they point.
    """

    mask: Tensor  # 1 for each coordinate that it applies to
    rate: Tensor

    def forward(self, u: Tensor) -> Tensor:
        radius = self._compute_scaled_radius(u)
        return u * (1 + self.mask * (tf.sinh(radius) / radius - 1))

    def compute_stretch(self, z: Tensor) -> Tensor:
        """`z / u`, for each coordinate."""
        sinh = self._compute_scaled_radius(z)
        return 1 + self.mask * (sinh / tf.asinh(sinh) - 1)

    def pull_back(self, z: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sinh, stretch = self._compute_scaled_radius(z), self.compute_stretch(z)
        radius, cosh = tf.asinh(sinh), tf.sqrt(1 + sinh**2)
        # The Jacobian is `cosh` along the unit vector, and `sinh / radius` on each other axis.
        unit, other_axis_count = self.mask * z * self.rate / sinh, tf.reduce_sum(self.mask) - 1
        log_det = tf.math.log(cosh) + other_axis_count * tf.math.log(sinh / radius)
        log_det_slope = self.rate * (sinh / cosh + other_axis_count * (cosh / sinh - 1 / radius))
        radial_gradient = tf.reduce_sum(g * unit, 1, keepdims=True)
        correction = (cosh - sinh / radius) * radial_gradient + log_det_slope
        return z / stretch, g * stretch + correction * unit, log_det[:, 0]

    def _compute_scaled_radius(self, v: Tensor) -> Tensor:
        """`r ‖v‖`, with a floor at which the transform is the identity to within rounding."""
        return tf.sqrt(self.rate**2 * tf.reduce_sum(self.mask * v**2, 1, keepdims=True) + 1e-16)


class Map(NamedTuple):
    """From `u`: `radial`, `affine`, the first `count` of `shears` (last first), and `tails`."""

    affine: Affine
    shears: Shear
    count: Tensor
    tails: Tails
    radial: RadialTails

    def forward(self, u: Tensor) -> Tensor:
        z = tf.cond(self.radial.rate > 0, lambda: self.radial.forward(u), lambda: u)
        y = tf.while_loop(
            lambda i, _: i > 0,
            lambda i, x: (i - 1, self._shear(i - 1).forward(x)),
            (self.count, self.affine.forward(z)),
            maximum_iterations=MAX_SHEARS,
        )[1]
        return tf.cond(self._has_tails(), lambda: self.tails.forward(y), lambda: y)

    def pull_back(self, x: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`u`, the gradient of the log density of `u`, and `log det ∂x/∂u`."""

        def through(i: Tensor, x: Tensor, g: Tensor, total: Tensor) -> tuple[Tensor, ...]:
            x, g, log_det = self._shear(i).pull_back(x, g)
            return i + 1, x, g, total + log_det

        y, g_y, log_det = tf.cond(
            self._has_tails(),
            lambda: self.tails.pull_back(x, g),
            lambda: (x, g, tf.zeros_like(x[:, 0])),
        )
        affine = sum(tf.reduce_sum(tf.math.log(v)) for v in (self.affine.scales, self.affine.gains))
        _, y, g_y, log_det = tf.while_loop(
            lambda i, *_: i < self.count,
            through,
            (tf.zeros_like(self.count), y, g_y, log_det + affine),
            maximum_iterations=MAX_SHEARS,
        )
        z, g_z = self.affine.pull_back(y, g_y)
        u, g_u, radial_log_det = tf.cond(
            self.radial.rate > 0,
            lambda: self.radial.pull_back(z, g_z),
            lambda: (z, g_z, tf.zeros_like(log_det)),
        )
        return u, g_u, log_det + radial_log_det

    def _has_tails(self) -> Tensor:
        """Most maps have none, and skip their transcendental functions."""
        return tf.reduce_max(self.tails.rates) > 0

    def _shear(self, i: Tensor) -> Shear:
        return Shear(*(tf.gather(stack, i) for stack in self.shears))


def rank(size: int) -> int:
    """How many axes a map in `size` dimensions holds."""
    return size if size <= MAX_DENSE else LOW_RANK


def diagonal(centre: np.ndarray, scales: np.ndarray) -> Affine:
    return Affine(centre, scales, np.zeros((len(centre), 0)), np.ones(0))


def make_identity_tails(size: int) -> Tails:
    return Tails(np.zeros(size), np.zeros((2, size)))


def make_identity_radial_tails(size: int) -> RadialTails:
    return RadialTails(np.zeros(size), np.float64(0))


def assemble(
    affine: Affine,
    shears: tuple[Shear, ...] = (),
    tails: Tails | None = None,
    radial: RadialTails | None = None,
) -> Map:
    """The map of these parts, padded to its fixed shapes. The first shear is the outermost."""
    size = len(affine.centre)
    spare = rank(size) - len(affine.gains)
    affine = affine._replace(
        axes=np.pad(affine.axes, [(0, 0), (0, spare)]),
        gains=np.append(affine.gains, np.ones(spare)),
    )
    shapes = (size, 2), (2,), (GRID**2, 2), (), (FEATURES, size), (FEATURES, 1), (size,), (3, size)
    stacks = Shear(*(np.zeros((MAX_SHEARS, *shape)) for shape in shapes))
    for i, shear in enumerate(shears):
        for stack, value in zip(stacks, shear, strict=True):
            stack[i] = value
    tails = make_identity_tails(size) if tails is None else tails
    radial = make_identity_radial_tails(size) if radial is None else radial
    return tf.nest.map_structure(tf.constant, Map(affine, stacks, len(shears), tails, radial))


def identity(size: int) -> Map:
    return assemble(diagonal(np.zeros(size), np.ones(size)))
