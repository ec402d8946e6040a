"""A checksum of a model's weights that is cheap enough to compute in every update."""

from collections.abc import Sequence

from keras import ops

from keras_geodesic.geometry import Tensor, vectors

SAMPLES_PER_AXIS = 3
"""An assignment that changes none of the sampled entries is not detected."""

MODULUS = 16_777_213
"""The largest prime below 2**24, so a residue is exact in float32 and depends on every bit."""


def compute_checksum(weights: Sequence[Tensor]) -> Tensor:
    """A negative whole number in float32, from a strided sample of each array or tensor.

    The arithmetic is on integers, so the result does not depend on the order of summation.
    """
    samples = [ops.cast(_sample_entries(weight), "float32") for weight in weights]
    residues = ops.mod(ops.view(vectors.joined(samples), "int32"), MODULUS)
    return -1.0 - ops.cast(ops.mod(ops.sum(residues), MODULUS), "float32")


def _sample_entries(weight: Tensor) -> Tensor:
    strides = (max(1, -(-length // SAMPLES_PER_AXIS)) for length in weight.shape)
    return weight[tuple(slice(None, None, stride) for stride in strides)]
