"""Users' TFP kernels: checked and turned to float64."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import gp


def checked(kernel: gp.Kernel | None, size: int) -> gp.Kernel | None:
    """A float64 copy of `kernel`, if it can map `size` latent dimensions smoothly."""
    base = gp.tfp().math.psd_kernels.PositiveSemidefiniteKernel
    if kernel is None:
        return None

    def refuse(expected: str) -> ValueError:
        return ValueError(f"`kernel` must {expected}. Received: kernel={kernel!r}")

    if not isinstance(kernel, base):
        raise refuse("be an instance of a class in `tfp.math.psd_kernels`")
    if kernel.feature_ndims != 1 or kernel.batch_shape.rank:
        raise refuse("be one kernel over vectors, with no batch shape and `feature_ndims=1`")
    copy, x = _in_float64(kernel), tf.fill([size], np.float64(0.5))
    try:
        near, far = (gp.prior_jacobian_covariance(copy, x, gap).numpy() for gap in (1e-6, 1e-5))
    except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
        raise refuse(f"take float64 vectors of length latent_dim={size}") from error
    if not (np.trace(near) > 0 and np.allclose(near, far, rtol=0, atol=0.05 * np.trace(near))):
        raise refuse("be twice differentiable and not constant, as MaternThreeHalves is")
    return copy


def _is_kernel(value: Any) -> bool:
    return isinstance(value, gp.tfp().math.psd_kernels.PositiveSemidefiniteKernel)


def _in_float64(value: Any) -> Any:
    if _is_kernel(value):
        return type(value)(**{k: _in_float64(v) for k, v in value.parameters.items()})
    if isinstance(value, list | tuple) and all(map(_is_kernel, value)):
        return [*map(_in_float64, value)]
    if isinstance(value, int | str | None) or (callable(value) and not tf.is_tensor(value)):
        return value
    return np.asarray(tf.convert_to_tensor(value, dtype_hint=tf.float64), "float64")
