"""Supports that are built from the supports of other distributions."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.sampling import factors
from keras_geodesic.sampling.supports.sets import Shape, Support, apply_bijector

FindSupport = Callable[[Any], Support]


class Rearranged(Support):
    """A batched support whose axes a wrapper permutes or reshapes.

    `to_inner` and `from_inner` take a tensor and the number of its trailing event axes.
    """

    def __init__(
        self,
        inner: Support,
        event_shape: Shape,
        to_inner: Callable[[Tensor, int], Tensor],
        from_inner: Callable[[Tensor, int], Tensor],
    ) -> None:
        self.inner, self.to_inner, self.from_inner = inner, to_inner, from_inner
        self.value_rank, self.free_rank = len(event_shape), len(inner.get_free_shape(event_shape))
        self.is_batched, self.is_full_dimensional = True, inner.is_full_dimensional

    def get_key(self) -> Hashable | None:
        return self.inner.get_key()

    def drop_batch(self) -> Support:
        return self.inner.drop_batch()

    def get_free_shape(self, shape: Shape) -> Shape:
        return self.inner.get_free_shape(shape)

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        value, log_jacobian = self.inner.constrain(self.to_inner(free, self.free_rank))
        return self.from_inner(value, self.value_rank), log_jacobian

    def unconstrain(self, value: Tensor) -> Tensor:
        free = self.inner.unconstrain(self.to_inner(value, self.value_rank))
        return self.from_inner(free, self.free_rank)


class Transformed(Support):
    """The image of a base distribution's support under a `TransformedDistribution`'s bijector."""

    def __init__(self, distribution: Any, inner: Support) -> None:
        self.distribution, self.bijector, self.inner = distribution, distribution.bijector, inner
        event_rank = distribution.distribution.event_shape.rank
        batch_shape = self.bijector.experimental_batch_shape(x_event_ndims=event_rank)
        self.is_bijector_batched = bool(batch_shape.rank)
        self.is_batched = inner.is_batched or self.is_bijector_batched

    def get_key(self) -> Hashable | None:
        key = self.inner.get_key()
        return None if key is None or self.is_bijector_batched else (id(self.bijector), key)

    def drop_batch(self) -> Support:
        return Transformed(self.distribution, self.inner.drop_batch())

    def get_free_shape(self, shape: Shape) -> Shape:
        inner_shape = self.bijector.inverse_event_shape(tf.TensorShape(shape))
        return self.inner.get_free_shape(tuple(inner_shape))

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        base_value, base_log_jacobian = self.inner.constrain(free)
        if self.inner.is_full_dimensional:
            value, log_jacobian = apply_bijector(self.bijector, base_value)
        else:
            # On a manifold, TFP's Jacobian term need not be the true one, so this cancels it.
            value = tf.identity(self.bijector.forward(base_value))
            base_log_prob = self.distribution.distribution.log_prob(base_value)
            log_jacobian = tf.reduce_sum(base_log_prob - self.distribution.log_prob(value))
        return value, base_log_jacobian + log_jacobian

    def unconstrain(self, value: Tensor) -> Tensor:
        return self.inner.unconstrain(self.bijector.inverse(value))


class MarkovPaths(Support):
    """Paths of a `MarkovChain` in which each step's support depends on the step before."""

    is_batched = True

    def __init__(self, chain: Any, find_support: FindSupport) -> None:
        self.initial = find_support(chain.initial_state_prior)
        self.find_next = lambda step, value: find_support(chain.transition_fn(step, value))
        step_shape = tuple(chain.event_shape[1:])
        self.value_axis = -1 - len(step_shape)
        self.free_axis = -1 - len(self.initial.get_free_shape(step_shape))

    def get_key(self) -> None:
        return None

    def get_free_shape(self, shape: Shape) -> Shape:
        return self.initial.get_free_shape(shape)

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        steps = move_axes(free, self.free_axis, 0)
        first = self.initial.constrain(steps[0])
        values, log_jacobians = tf.scan(
            lambda previous, item: self.find_next(item[0], previous[0]).constrain(item[1]),
            (tf.range(steps.shape[0] - 1), steps[1:]),
            first,
        )
        path = move_axes(tf.concat([first[0][None], values], 0), 0, self.value_axis)
        return path, first[1] + tf.reduce_sum(log_jacobians)

    def unconstrain(self, value: Tensor) -> Tensor:
        steps = move_axes(value, self.value_axis, 0)
        later = tf.vectorized_map(
            lambda item: self.find_next(item[0], item[1]).unconstrain(item[2]),
            (tf.range(steps.shape[0] - 1), steps[:-1], steps[1:]),
            warn=False,
        )
        free = tf.concat([self.initial.unconstrain(steps[0])[None], later], 0)
        return move_axes(free, 0, self.free_axis)


class JointSupport:
    """The states of a model's variables, over one flat vector in the order of the variables.

    Each variable's support is found from its distribution given the variables before it.
    """

    def __init__(
        self,
        model: Any,
        variables: list[factors.Variable],
        find_support: Callable[[str, Any], Support],
    ) -> None:
        self.model, self.find_support = model, find_support
        self.free_shapes = {
            v.name: find_support(v.name, v.distribution).get_free_shape(v.shape) for v in variables
        }
        self.sizes = [math.prod(shape) for shape in self.free_shapes.values()]

    def constrain(self, free: Tensor) -> tuple[Any, Tensor]:
        """The state, and a float64 log-Jacobian."""
        segments = dict(zip(self.free_shapes, tf.split(free, self.sizes), strict=True))
        log_jacobians = []

        def constrain_variable(name: str, distribution: Any) -> Tensor:
            segment = tf.reshape(segments[name], self.free_shapes[name])
            support = self.find_support(name, distribution)
            value, log_jacobian = support.constrain(tf.cast(segment, distribution.dtype))
            log_jacobians.append(tf.cast(log_jacobian, tf.float64))
            return value

        return factors.run_model(self.model, constrain_variable), tf.add_n(log_jacobians)

    def unconstrain(self, values: dict[str, Tensor]) -> Tensor:
        """The float64 vector of the variables' values, which are keyed by name."""
        segments = []

        def unconstrain_variable(name: str, distribution: Any) -> Tensor:
            segments.append(self.find_support(name, distribution).unconstrain(values[name]))
            return values[name]

        factors.run_model(self.model, unconstrain_variable)
        return flatten_and_join(segments)


class Blocks(Support):
    """The vectors of a `Blockwise`, which joins the variables of a joint distribution."""

    event_rank = 1

    def __init__(self, blockwise: Any, find_support: FindSupport) -> None:
        self.blockwise, blocks = blockwise, blockwise._distribution
        variables = factors.list_variables(blocks)
        self.joint = JointSupport(blocks, variables, lambda _, block: find_support(block))

    def get_key(self) -> None:
        return None

    def get_free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], sum(self.joint.sizes))

    def constrain(self, free: Tensor) -> tuple[Tensor, Tensor]:
        def constrain_vector(vector: Tensor) -> tuple[Tensor, Tensor]:
            state, log_jacobian = self.joint.constrain(vector)
            return self.blockwise._flatten_and_concat_event(state), log_jacobian

        value, log_jacobians = _map_vectors(constrain_vector, free)
        return value, tf.cast(tf.reduce_sum(log_jacobians), free.dtype)

    def unconstrain(self, value: Tensor) -> Tensor:
        names = tf.nest.flatten(factors.get_name_structure(self.joint.model))

        def unconstrain_vector(vector: Tensor) -> Tensor:
            blocks = tf.nest.flatten(self.blockwise._split_and_reshape_event(vector))
            return self.joint.unconstrain(dict(zip(names, blocks, strict=True)))

        return tf.cast(_map_vectors(unconstrain_vector, value), value.dtype)


def flatten_and_join(tensors: list[Tensor]) -> Tensor:
    """One float64 vector."""
    return tf.concat([tf.cast(tf.reshape(tensor, [-1]), tf.float64) for tensor in tensors], 0)


def move_axes(tensor: Tensor, source: int, destination: int, count: int = 1) -> Tensor:
    """Moves the `count` axes that start at `source`, so that they start at `destination`."""
    axes = list(range(tensor.shape.rank))
    moved = axes[source:][:count]
    remaining = [axis for axis in axes if axis not in moved]
    index = destination % len(axes)
    return tf.transpose(tensor, remaining[:index] + moved + remaining[index:])


def _map_vectors(function: Callable[[Tensor], Any], vectors: Tensor) -> Any:
    if vectors.shape.rank == 1:
        return function(vectors)
    return tf.vectorized_map(lambda item: _map_vectors(function, item), vectors, warn=False)
