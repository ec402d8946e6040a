"""A Gaussian process's posterior and its Jacobian, in float64, on TFP's kernels.

All outputs share the kernel, so each posterior mean is a mix of the observed rows. The
functions here give the mix's coefficients, and never see the outputs.
"""

import logging
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from keras_geodesic.geometry import Tensor

Kernel: TypeAlias = Any
"""A `tfp.math.psd_kernels.PositiveSemidefiniteKernel` over vectors."""


def tfp() -> Any:
    """TensorFlow Probability. It takes seconds to import, so that waits until it is needed."""
    import tensorflow_probability

    return tensorflow_probability


class Posterior(NamedTuple):
    """A process observed at `inputs` (T x Q), with `K̃ = K + noise I = factor factorᵀ`."""

    kernel: Kernel
    inputs: Tensor
    factor: Tensor

    def mean(self, x: Tensor) -> Tensor:
        """`K̃⁻¹k`: T coefficients."""
        return tf.linalg.cholesky_solve(self.factor, self.kernel.matrix(self.inputs, x[None]))[:, 0]

    def jacobian_mean(self, x: Tensor) -> Tensor:
        """`∂kᵀK̃⁻¹`: Q rows of T coefficients."""
        return tf.transpose(tf.linalg.cholesky_solve(self.factor, self._slopes(x)))

    def variance(self, x: Tensor) -> Tensor:
        """`k(x, x) − kᵀK̃⁻¹k`, without the noise."""
        return tf.nn.relu(self.kernel.apply(x, x) - tf.reduce_sum(self.features(x[None]) ** 2))

    def features(self, points: Tensor) -> Tensor:
        """`factor⁻¹k`, with a column for each point. The inputs explain their dot products."""
        return tf.linalg.triangular_solve(self.factor, self.kernel.matrix(self.inputs, points))

    def jacobian_covariance(self, x: Tensor) -> Tensor:
        """`∂²k − ∂kᵀK̃⁻¹∂k`: Q x Q."""
        whitened = tf.linalg.triangular_solve(self.factor, self._slopes(x))
        return prior_jacobian_covariance(self.kernel, x) - tf.transpose(whitened) @ whitened

    def _slopes(self, x: Tensor) -> Tensor:
        return _slopes(self.kernel, tf.broadcast_to(x, self.inputs.shape), self.inputs)


def posterior(kernel: Kernel, inputs: Tensor, noise: Tensor) -> Posterior:
    identity = tf.eye(inputs.shape[0], dtype=inputs.dtype)
    factor = tf.linalg.cholesky(kernel.matrix(inputs, inputs) + noise * identity)
    return Posterior(kernel, inputs, factor)


def _slopes(kernel: Kernel, left: Tensor, right: Tensor) -> Tensor:
    """The gradient of `k(left[i], right[i])` in `left[i]`, for each row."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(left)
        values = kernel.apply(left, right)
    return tape.gradient(values, left, unconnected_gradients="zero")


def prior_jacobian_covariance(kernel: Kernel, x: Tensor, gap: float = 1e-7) -> Tensor:
    """`∂²k(x, x') / ∂x ∂x'` at `x' = x`.

    It is taken across a tiny `gap`, since at no distance at all the square root in a
    Matérn kernel hides the curvature from automatic differentiation.
    """
    left = tf.tile(x[None], [x.shape[0], 1])
    right = left + gap
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(right)
        diagonal = tf.linalg.diag_part(_slopes(kernel, left, right))
    second = tape.gradient(diagonal, right, unconnected_gradients="zero")
    return (second + tf.transpose(second)) / 2


def _is_not_about_jitter(record: logging.LogRecord) -> bool:
    """TFP warns that `jitter` is deprecated when it fills in that argument's default itself."""
    return "`jitter` is deprecated; please" not in record.getMessage()


def log_likelihood(kernel: Kernel, inputs: Tensor, noise: Tensor, columns: Tensor) -> Tensor:
    """The mean log density of the T-vectors in `columns`, each a draw of the process."""
    tf.get_logger().addFilter(_is_not_about_jitter)
    process = tfp().distributions.GaussianProcess(
        kernel, inputs, observation_noise_variance=noise, cholesky_fn=tf.linalg.cholesky
    )
    return tf.reduce_mean(process.log_prob(tf.transpose(columns)))
