"""A posterior as a function of one flat, unconstrained, float64 vector."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_geodesic import arguments
from keras_geodesic.geometry import Tensor
from keras_geodesic.sampling import datasets, factors, log_prob_calls, observations
from keras_geodesic.sampling.models import Model
from keras_geodesic.sampling.supports.composites import flatten_and_join

CHUNK_ROWS = 2**15
"""With minibatches, a pass over all the data takes about this many rows at a time."""


class Record(NamedTuple):
    """What is known at a point. Samplers carry it joined into one vector."""

    x: Any
    gradient: Any
    log_density: Any  # of `x`, so with the bijector's Jacobian
    values: Any  # the constrained variables


class Target:
    def __init__(
        self, model: Model, log_likelihood: Callable | None, data: Any, batch_size: int | None
    ) -> None:
        self.model, self.log_likelihood = model, log_likelihood
        self.sizes = model.sizes
        self.size = sum(self.sizes)
        if not self.size:
            raise ValueError("The state is empty, so there is nothing to sample.")
        self.data, self.rows = datasets.read_data(log_likelihood, data, batch_size)
        self.batch_size = None
        if (
            batch_size is not None
            and arguments.integer("batch_size", batch_size, least=1) < self.rows
        ):
            self.batch_size = int(batch_size)
        self.gradients = 0
        """The count of gradients so far, for one chain on one batch each."""
        self.shapes: list[tuple[int, ...]] = []  # constrained, and known once traced
        self.evaluate = tf.function(self._evaluate, autograph=False)
        self.is_promoted = False
        """Whether `evaluate` computes a float32 model in float64."""
        first_chunk = next(self.iterate_chunks())
        self.evaluate.get_concrete_function(tf.zeros(self.size, tf.float64), *first_chunk)
        observations.check_observations(self)

    def split(self, records: Tensor) -> Record:
        """Along the last axis, of an array or a tensor."""
        d = self.size
        x, g, values = records[..., :d], records[..., d : 2 * d], records[..., 2 * d + 1 :]
        return Record(x, g, records[..., 2 * d], values)

    @property
    def record_size(self) -> int:
        return 2 * self.size + 1 + sum(map(math.prod, self.shapes))

    def owners(self, indices: np.ndarray) -> list[str]:
        """The names of the variables that hold these coordinates of `x`."""
        variable_indices = np.searchsorted(np.cumsum(self.sizes), indices, "right")
        return [self.model.names[index] for index in np.unique(variable_indices)]

    def exactly(self, x: np.ndarray) -> np.ndarray:
        """The record at one point, from all of the data."""
        self.gradients += math.ceil(self.rows / self.batch_size) if self.batch_size else 1
        point = tf.constant(x)
        record = np.mean([self.evaluate(point, *chunk) for chunk in self.iterate_chunks()], axis=0)
        record[: self.size] = x
        return record

    def constrain(self, x: Tensor) -> Any:
        """The state at a flat, unconstrained vector."""
        return self.model.constrain(tf.convert_to_tensor(x, tf.float64))[0]

    def unconstrain(self, state: Any) -> Tensor:
        """The flat float64 vector of a state. It is not finite outside the support."""
        return self.model.unconstrain(state)

    def compute_log_prior(self, state: Any) -> Tensor:
        """The model's own log density, which includes its pinned variables."""
        values = dict(zip(self.model.names, self.model.parts(state), strict=True))
        with factors.explain_dtype_errors("The log density", values):
            log_density = self.model.log_density(state)
        return _check_shape(log_density, (), "The log density must be a scalar")

    def compute_likelihoods(self, state: Any, batch: Any) -> Tensor:
        """A float64 log likelihood for each example."""
        assert self.log_likelihood
        values = dict(zip(self.model.names, self.model.parts(state), strict=True))
        with factors.explain_dtype_errors(
            "`log_likelihood`", values | datasets.label_arrays(batch)
        ):
            terms = self.log_likelihood(state, batch)
        shape = tf.nest.flatten(batch)[0].shape[:1]
        return _check_shape(terms, shape, "`log_likelihood` must give one value for each example")

    def iterate_chunks(self) -> Iterator[tuple[Any, Tensor]]:
        """Pairs of rows and a weight, whose log densities average to the whole one."""
        count = math.ceil(self.rows / max(CHUNK_ROWS, self.batch_size or self.rows))
        edges = np.linspace(0, self.rows, count + 1).round().astype(int)
        for start, stop in zip(edges[:-1], edges[1:], strict=True):
            rows = tf.nest.map_structure(lambda v, a=start, b=stop: v[a:b], self.data)
            yield rows, tf.constant(count, tf.float64)

    def _evaluate(self, x: Tensor, batch: Any, weight: Tensor) -> Tensor:
        model = self.model
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(x)
            state, log_jacobian = model.constrain(x)
            with log_prob_calls.enforce_bounds(x):
                density = self.compute_log_prior(state)
                if self.log_likelihood:
                    density += weight * tf.reduce_sum(self.compute_likelihoods(state, batch))
            total = density + log_jacobian
        if model.terms is None and not self.shapes:
            slopes = zip(model.names, tape.gradient(density, model.parts(state)), strict=True)
            if ignored := [name for name, slope in slopes if slope is None]:
                raise ValueError(
                    f"The log density has no gradient in {', '.join(map(repr, ignored))}. Give "
                    "each variable a prior, and compute the density with TensorFlow's operations."
                )
        self.shapes = [tuple(part.shape) for part in model.parts(state)]
        gradient = tape.gradient(total, x, unconnected_gradients="zero")
        return tf.concat([x, gradient, total[None], flatten_and_join(model.parts(state))], 0)


def _check_shape(value: Any, shape: Any, message: str) -> Tensor:
    tensor = tf.convert_to_tensor(value)
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(f"{message}, of shape {tuple(shape)}. Received: shape {tensor.shape}")
    return tf.cast(tf.ensure_shape(tensor, shape), tf.float64)
