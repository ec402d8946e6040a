"""SGLD's prior: one distribution for every weight, or one for each pattern of names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp, supports, tfp_config
from keras_geodesic.optimizers.wiring import Variable

STANDARD = "standard_normal"
"""N(0, 1) for each weight, which needs no import of TFP."""


class Prior:
    def __init__(self, given: Any) -> None:
        self.by_pattern = dict(given) if isinstance(given, dict) else {"": given}
        for pattern, distribution in self.by_pattern.items():
            try:
                re.compile(pattern)
            except (re.error, TypeError) as error:
                raise ValueError(
                    f"Each key of `prior` must be a regular expression. Received: {pattern!r}"
                ) from error
            if not _is_standard(distribution):
                _check(distribution)
        # Pairs, since the patterns' order matters and a saved dict may lose it.
        self.config = [[k, tfp_config.write(d, "prior")] for k, d in self.by_pattern.items()]
        self._chosen: list[Any] = []

    @staticmethod
    def argument(config: list) -> dict[str, Any]:
        return {pattern: tfp_config.read(distribution) for pattern, distribution in config}

    def assign(self, variables: Sequence[Variable | None]) -> None:
        """Gives each variable the first distribution whose pattern is found in its path."""
        paths = [getattr(v, "path", None) or getattr(v, "name", "") for v in variables]
        if unused := [k for k in self.by_pattern if not any(re.search(k, p) for p in paths)]:
            raise ValueError(f"The `prior` patterns {unused} match none of the variables {paths}.")
        self._chosen = [
            next((d for k, d in self.by_pattern.items() if re.search(k, path)), STANDARD)
            for path in paths
        ]
        for variable, path, chosen in zip(variables, paths, self._chosen, strict=True):
            if variable is None or _is_standard(chosen):
                continue
            shape, ours = tuple(variable.shape), (*chosen.batch_shape, *chosen.event_shape)
            if ours and ours != shape[len(shape) - len(ours) :]:
                raise ValueError(
                    f"The `prior` of {path!r} has shape {ours}, which is not the end of the "
                    f"variable's shape {shape}."
                )

    def gradient(self, index: int, weights: Tensor) -> Tensor:
        """`∇ log p` for the variable at `index`."""
        chosen = self._chosen[index]
        if _is_standard(chosen):
            return -weights
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            log_density = chosen.log_prob(tf.cast(weights, chosen.dtype))
        # Some priors have a cusp at zero, which is where biases start.
        slope = tape.gradient(log_density, weights)
        return tf.where(tf.math.is_finite(slope), slope, 0)


def _is_standard(distribution: Any) -> bool:
    return isinstance(distribution, str) and distribution == STANDARD


def _check(distribution: Any) -> None:
    distributions = gp.tfp().distributions
    if not isinstance(distribution, distributions.Distribution) or tf.nest.is_nested(
        distribution.dtype
    ):
        raise ValueError(
            f"`prior` must be {STANDARD!r}, a TFP distribution over one tensor, or a dict of them. "
            f"Received: prior={distribution!r}"
        )
    onto = None if supports.is_discrete(distribution) else supports.bijector(distribution)
    shape = (*distribution.batch_shape, *distribution.event_shape)
    far = [tf.fill(shape, tf.cast(x, distribution.dtype)) for x in (-1e4, 1e4)]
    # A bijector onto the whole line is affine, or at least reaches far both ways.
    if onto is None or not all(np.isfinite(onto.inverse(x)).all() for x in far):
        raise ValueError(
            "`prior` must have a density on the whole real line, since SGLD steps anywhere. "
            f"Transform the weight in the model, or use `sample`. Received: prior={distribution!r}"
        )
