"""The Langevin step, which is equation 4 of the AdaGeo poster."""

import tensorflow as tf

from keras_geodesic.geometry import Tensor


def move(gradient: Tensor, step_size: Tensor, noise: Tensor) -> Tensor:
    """`(ε/2) g + √ε ξ`, for `g = ∇ log p` and standard normal `ξ`.

    A diagonal preconditioner is an ε for each coordinate.
    """
    return step_size / 2 * gradient + tf.sqrt(step_size) * noise
