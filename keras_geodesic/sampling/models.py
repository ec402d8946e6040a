"""Reads each kind of target as a density over named tensors, with their constraints."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp
from keras_geodesic.sampling import factors, observations, states
from keras_geodesic.sampling.supports import composites, lookup, sets


class Model(NamedTuple):
    """A state is in the user's own structure, and a free vector is flat and float64."""

    names: list[str]
    dtypes: list[tf.DType]
    sizes: list[int]  # each variable's count of free coordinates
    pack: Callable[[list[Tensor]], Any]  # a state, from a list in the order of `names`
    parts: Callable[[Any], list[Tensor]]  # the reverse
    constrain: Callable[[Tensor], tuple[Any, Tensor]]  # a state and its log-Jacobian
    unconstrain: Callable[[Any], Tensor]
    log_density: Callable[[Any], Tensor]
    start: Any  # a state, or None
    terms: Callable[[Any], dict[str, Tensor]] | None = None
    """The log density of each latent and each observed variable. It is None for a function."""
    sample_prior: Callable[[Tensor], Any] | None = None
    """One state, from an int32 seed of shape (2,). It is None for a function."""


def read(target: Any, initial_state: Any, bijector: Any) -> list[Model]:
    """The ways to read the arguments, best first. Only Python numbers leave more than one."""
    if factors.is_joint(target) or isinstance(target, gp.tfp().distributions.Distribution):
        with factors.explain_dtype_errors("`target`", {}):
            return [_read_distribution(target, initial_state, bijector)]
    if not callable(target):
        raise ValueError(
            "`target` must be a TFP distribution, or a function that gives a log density. "
            f"Received: target={target!r}"
        )
    if initial_state is None:
        raise ValueError("A function as `target` needs `initial_state`: one point, for its shape.")
    is_untyped = any(not hasattr(leaf, "dtype") for leaf in tf.nest.flatten(initial_state))
    dtypes = (tf.float32, tf.float64) if is_untyped else (None,)
    return [_read_function(target, initial_state, bijector, dtype) for dtype in dtypes]


def _read_distribution(target: Any, initial_state: Any, bijector: Any) -> Model:
    variables = factors.list_variables(target, observations.check_pinned_shape)
    if not variables:
        raise ValueError("Every variable of `target` is pinned, so there is nothing to sample.")
    _check_scalar_density(target)
    names, dtypes = [v.name for v in variables], [v.distribution.dtype for v in variables]
    layout = states.StateLayout(factors.get_name_structure(target), names)
    coordinates = _make_coordinates(target, variables, layout, bijector)

    def compute_terms(state: Any) -> dict[str, Tensor]:
        return _compute_terms(target, layout.get_values(state))

    def compute_log_density(state: Any) -> Tensor:
        if _overrides_density(target):
            return target.unnormalized_log_prob(state)
        return tf.add_n(list(compute_terms(state).values()))

    start = None
    if initial_state is not None:
        values = layout.match_values(initial_state)
        start = layout.pack(
            [
                states.convert_initial_value(name, values[name], distribution.dtype, shape)
                for name, distribution, shape in variables
            ]
        )
    sample = getattr(target, "sample_unpinned", None) or target.sample
    model = _make_model(names, dtypes, layout, coordinates, compute_log_density, start)
    return model._replace(terms=compute_terms, sample_prior=lambda seed: sample(seed=seed))


def _read_function(function: Callable, initial_state: Any, bijector: Any, dtype: Any) -> Model:
    named = states.get_named_values(initial_state)
    given = {factors.PLAIN_NAME: initial_state} if named is None else named
    names = list(given)
    structure: Any = factors.PLAIN_NAME if named is None else {name: name for name in names}
    if hasattr(initial_state, "_asdict"):
        structure = type(initial_state)(*names)
    layout = states.StateLayout(structure, names)
    values = [
        states.convert_initial_value(name, value, None if hasattr(value, "dtype") else dtype)
        for name, value in given.items()
    ]
    if not _is_joint_bijector(bijector, layout):
        tfb = gp.tfp().bijectors
        by_name = dict.fromkeys(names, tfb.Identity()) | _get_bijectors_by_name(bijector, layout)
        bijector = layout.pack(list(by_name.values()))
        bijector = bijector if named is None else tfb.JointMap(bijector)
    dtypes = [value.dtype for value in values]
    coordinates = _BijectorCoordinates(bijector, layout, [v.shape for v in values], dtypes)
    return _make_model(names, dtypes, layout, coordinates, function, layout.pack(values))


def _make_model(
    names: list[str],
    dtypes: list[tf.DType],
    layout: states.StateLayout,
    coordinates: Any,
    log_density: Callable,
    start: Any,
) -> Model:
    return Model(
        names,
        dtypes,
        coordinates.sizes,
        layout.pack,
        layout.get_parts,
        coordinates.constrain,
        lambda state: coordinates.unconstrain(layout.get_values(state)),
        log_density,
        start,
    )


def _compute_terms(target: Any, values: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each is summed in float64, so factors may differ in dtype."""
    terms: dict[str, Tensor] = {}

    def add_term(name: str, distribution: Any, value: Tensor) -> Tensor:
        log_prob = distribution.unnormalized_log_prob if is_joint else distribution.log_prob
        with factors.explain_dtype_errors(f"The log density of {name!r}", values | {name: value}):
            terms[name] = tf.reduce_sum(tf.cast(log_prob(value), tf.float64))
        return value

    is_joint = factors.is_joint(target)
    factors.run_model(target, lambda name, d: add_term(name, d, values[name]), add_term)
    return terms


def _overrides_density(target: Any) -> bool:
    """Whether a subclass of a joint distribution replaces the sum of its factors."""
    joint, base = factors.get_unpinned_joint(target), gp.tfp().distributions.JointDistribution
    return isinstance(joint, base) and any(
        getattr(type(joint), method) is not getattr(base, method)
        for method in ("_unnormalized_log_prob", "unnormalized_log_prob")
    )


def _check_scalar_density(target: Any) -> None:
    joint = factors.get_unpinned_joint(target)
    if not factors.is_joint(joint) or joint.batch_ndims == 0:
        return
    if any(shape.rank for shape in tf.nest.flatten(joint.batch_shape)):
        every_variable = factors.list_variables(joint)
        batch_shapes = {name: d.batch_shape for name, d, _ in every_variable if d.batch_shape.rank}
        raise ValueError(
            f"The log density must be a scalar, but these have batch shapes: {batch_shapes}. Use "
            "an AutoBatched joint distribution, or wrap each in `tfd.Independent`."
        )


def _make_coordinates(
    target: Any, variables: list[factors.Variable], layout: states.StateLayout, bijector: Any
) -> "composites.JointSupport | _BijectorCoordinates":
    is_joint_bijector = _is_joint_bijector(bijector, layout)
    by_name = {} if is_joint_bijector else _get_bijectors_by_name(bijector, layout)

    def find_support(name: str, distribution: Any) -> Any:
        try:
            if not is_joint_bijector and name not in by_name:
                return lookup.find_support(distribution)
            lookup.check_continuous(distribution)
        except sets.UnsupportedDistributionError as error:
            raise ValueError(f"{name!r} {error}. Received: {distribution}") from None
        return sets.BijectorImage(lambda: by_name[name])

    if not is_joint_bijector:
        return composites.JointSupport(target, variables, find_support)
    for name, distribution, _ in variables:
        find_support(name, distribution)
    shapes = [tf.TensorShape(v.shape) for v in variables]
    return _BijectorCoordinates(bijector, layout, shapes, [v.distribution.dtype for v in variables])


class _BijectorCoordinates:
    """Free coordinates from one bijector for the whole state."""

    def __init__(
        self,
        bijector: Any,
        layout: states.StateLayout,
        shapes: list[tf.TensorShape],
        dtypes: list[tf.DType],
    ) -> None:
        self.bijector, self.layout, self.dtypes = bijector, layout, dtypes
        self.free_shapes = layout.get_parts(bijector.inverse_event_shape(layout.pack(shapes)))
        self.sizes = [math.prod(shape) for shape in self.free_shapes]

    def constrain(self, free: Tensor) -> tuple[Any, Tensor]:
        layout = self.layout
        segments = zip(tf.split(free, self.sizes), self.free_shapes, self.dtypes, strict=True)
        inputs = layout.pack([tf.cast(tf.reshape(s, shape), d) for s, shape, d in segments])
        # New tensors, or the bijector's cache would route gradients around them.
        parts = [tf.identity(part) for part in layout.get_parts(self.bijector.forward(inputs))]
        ranks = layout.pack([shape.rank for shape in self.free_shapes])
        log_jacobian = self.bijector.forward_log_det_jacobian(inputs, ranks)
        return layout.pack(parts), tf.cast(log_jacobian, tf.float64)

    def unconstrain(self, values: dict[str, Tensor]) -> Tensor:
        inputs = self.bijector.inverse(self.layout.pack(list(values.values())))
        return composites.flatten_and_join(self.layout.get_parts(inputs))


def _is_joint_bijector(bijector: Any, layout: states.StateLayout) -> bool:
    return (
        isinstance(bijector, gp.tfp().bijectors.Bijector)
        and tf.nest.is_nested(layout.structure)
        and tf.nest.is_nested(bijector.forward_min_event_ndims)
    )


def _get_bijectors_by_name(bijector: Any, layout: states.StateLayout) -> dict[str, Any]:
    if bijector is None:
        return {}
    by_name = bijector if tf.nest.is_nested(layout.structure) else {factors.PLAIN_NAME: bijector}
    if isinstance(by_name, Mapping) and all(
        name in layout.names
        and isinstance(item, gp.tfp().bijectors.Bijector)
        and not tf.nest.is_nested(item.forward_min_event_ndims)
        for name, item in by_name.items()
    ):
        return dict(by_name)
    raise ValueError(
        "`bijector` must be a TFP bijector for the whole state or, if the variables have names, a "
        f"dict of bijectors for some of {layout.names}. Received: bijector={bijector!r}"
    )
