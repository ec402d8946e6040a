"""Finds the support of a distribution, through its wrappers and its base classes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_geodesic.geometry import Tensor
from keras_geodesic.geometry import supports as tfp_defaults
from keras_geodesic.sampling.supports import composites, sets, table
from keras_geodesic.sampling.supports.sets import Support, UnsupportedDistributionError

TFP_PACKAGE = "tensorflow_probability."
BIJECTOR_METHODS = {"_default_event_space_bijector", "experimental_default_event_space_bijector"}
DENSITY_METHODS = {"_log_prob", "_prob", "_unnormalized_log_prob", "log_prob"}


def find_support(distribution: Any) -> Support:
    """The support of a latent variable. Raises `UnsupportedDistributionError` with the reason."""
    support = _find_any_support(distribution)
    if isinstance(support, sets.DiscreteSupport):
        raise _make_discrete_error()
    return support


def find_observed_support(distribution: Any) -> Support | None:
    """The support if the table has it, and None for a wrapper or a density of the user's own."""
    for kind in type(distribution).__mro__:
        name = _get_tfp_name(kind)
        if name == "MarkovChain":
            # Its transitions are evaluated in a graph of their own.
            initial, transition = _trace_chain_supports(distribution, find_observed_support)
            return initial if initial and transition and _are_equal([initial, transition]) else None
        if factory := table.CONTINUOUS.get(name) or table.DISCRETE.get(name):
            return factory(distribution)
        if name in WRAPPERS or DENSITY_METHODS & vars(kind).keys():
            return None
    return None


def check_continuous(distribution: Any) -> None:
    """For a variable whose bijector the user gives."""
    if tfp_defaults.is_discrete(distribution):
        raise _make_discrete_error()


def _find_any_support(distribution: Any) -> Support:
    if tf.nest.is_nested(distribution.dtype):
        raise _make_error(distribution, "has several parts but is not a joint distribution")
    if not distribution.dtype.is_floating:
        raise _make_discrete_error()
    for kind in type(distribution).__mro__:
        name = _get_tfp_name(kind)
        if name in table.REFUSED:
            raise _make_error(distribution, table.REFUSED[name])
        if factory := table.CONTINUOUS.get(name) or table.DISCRETE.get(name) or WRAPPERS.get(name):
            return factory(distribution)
        if name and not _inherits_support(kind):
            break
        if not name and BIJECTOR_METHODS & vars(kind).keys():
            return _find_declared_support(distribution)
    check_continuous(distribution)
    if _get_tfp_name(type(distribution)):
        raise _make_error(distribution, "is not among the verified TFP distributions")
    return _find_declared_support(distribution)


def _get_tfp_name(kind: type) -> str:
    """Empty for a user's class. TFP builds `_Name` when a parameter is not a composite tensor."""
    return kind.__name__.lstrip("_") if kind.__module__.startswith(TFP_PACKAGE) else ""


def _inherits_support(kind: type) -> bool:
    """The state-space models of `tfp.sts` only set the parameters of their base class."""
    return kind.__module__.startswith(f"{TFP_PACKAGE}python.sts.")


def _find_declared_support(distribution: Any) -> Support:
    """A user's class is trusted to declare its own bijector."""
    check_continuous(distribution)
    bijector = tfp_defaults.bijector(distribution)
    if bijector is None:
        raise _make_error(distribution, "has no default event-space bijector")
    return sets.BijectorImage(lambda: bijector)


def _find_base_support(wrapper: Any) -> Support:
    return find_support(wrapper.distribution)


def _find_cast_support(cast: Any) -> Support:
    """`Blockwise` wraps each block in a `_Cast` if it has a `dtype_override`."""
    if cast._distribution.dtype != cast.dtype:
        check_continuous(cast._distribution)
        raise UnsupportedDistributionError(
            f"cannot be sampled: its Blockwise casts a {cast._distribution.dtype.name} block to "
            f"{cast.dtype.name}. Give every block the same dtype"
        )
    return find_support(cast._distribution)


def _find_sample_support(sample: Any) -> Support:
    base, inner = sample.distribution, _find_base_support(sample)
    sample_rank = tf.convert_to_tensor(sample.sample_shape).shape.num_elements()
    if not (base.batch_shape.rank and sample_rank):
        return inner

    def move_sample_axes(is_to_front: bool) -> Callable[[Tensor, int], Tensor]:
        def move(tensor: Tensor, event_rank: int) -> Tensor:
            after_batch = -event_rank - sample_rank
            source, destination = (after_batch, 0) if is_to_front else (0, after_batch)
            return composites.move_axes(tensor, source, destination, sample_rank)

        return move

    event_shape = tuple(base.event_shape)
    return composites.Rearranged(inner, event_shape, *map(move_sample_axes, (True, False)))


def _find_reshaped_support(reshaped: Any) -> Support:
    def replace_batch_shape(old: Any, new: Any) -> Callable[[Tensor, int], Tensor]:
        def reshape(tensor: Tensor, event_rank: int) -> Tensor:
            end = tensor.shape.rank - event_rank
            return tf.reshape(tensor, [*tensor.shape[: end - old.rank], *new, *tensor.shape[end:]])

        return reshape

    outer, inner = reshaped.batch_shape, reshaped.distribution.batch_shape
    return composites.Rearranged(
        _find_base_support(reshaped),
        tuple(reshaped.event_shape),
        replace_batch_shape(outer, inner),
        replace_batch_shape(inner, outer),
    )


def _find_transformed_support(transformed: Any) -> Support:
    if not transformed.bijector._is_injective:
        raise _make_error(transformed, "has a bijector that is not injective")
    if hasattr(transformed.distribution, "_experimental_tangent_space"):
        raise UnsupportedDistributionError(
            "cannot be sampled: TFP's `log_prob` for a transformed simplex or sphere is not finite "
            "in a graph. Sample the base distribution, and transform its value in the model"
        )
    return composites.Transformed(transformed, _find_base_support(transformed))


def _find_blockwise_support(blockwise: Any) -> Support:
    if blockwise.batch_shape.rank:
        raise _make_error(blockwise, "has blocks with a batch shape")
    return composites.Blocks(blockwise, find_support)


def _find_component_support(mixture: Any, components: Any) -> Support:
    """For components that lie along a batch axis."""
    support = find_support(components)
    return _find_common_support(mixture, [support]) if support.is_batched else support


def _find_common_support(distribution: Any, supports: list[Support]) -> Support:
    # TFP's `log_prob` can be NaN, or finite, outside a component's support, so no union is valid.
    if not _are_equal(supports):
        raise _make_error(distribution, "has components whose supports may differ")
    return supports[0].drop_batch()


def _find_chain_support(chain: Any) -> Support:
    initial, transition = _trace_chain_supports(chain, find_support)
    if _are_equal([initial, transition]):
        return initial.drop_batch()
    step_shape = tuple(chain.event_shape[1:])
    if initial.get_free_shape(step_shape) != transition.get_free_shape(step_shape):
        raise _make_error(chain, "has initial and later states of different dimensions")
    return composites.MarkovPaths(chain, find_support)


def _trace_chain_supports(chain: Any, find: Callable[[Any], Any]) -> tuple[Any, Any]:
    initial = chain.initial_state_prior
    if tf.nest.is_nested(initial.dtype):
        return None, None
    specs = tf.TensorSpec([], tf.int32), _make_spec(initial)
    return find(initial), _trace_support(lambda *given: find(chain.transition_fn(*given)), specs)


def _find_autoregressive_support(distribution: Any) -> Support:
    specs = (_make_spec(distribution.distribution0),)
    later = _trace_support(lambda value: find_support(distribution.distribution_fn(value)), specs)
    return _find_common_support(distribution, [find_support(distribution.distribution0), later])


def _trace_support(find: Callable[..., Any], specs: tuple[tf.TensorSpec, ...]) -> Any:
    """The support for symbolic arguments, which has no key if it depends on them."""
    supports = []

    def record_support(*arguments: Tensor) -> None:
        supports.append(support := find(*arguments))
        if isinstance(support, sets.BijectorImage):
            _ = support.bijector  # It is built lazily, and needs this graph.

    tf.function(record_support, autograph=False).get_concrete_function(*specs)
    return supports[0]


def _make_spec(distribution: Any) -> tf.TensorSpec:
    return tf.TensorSpec(distribution.batch_shape + distribution.event_shape, distribution.dtype)


def _are_equal(supports: list[Support]) -> bool:
    keys = {support.get_key() for support in supports}
    return len(keys) == 1 and None not in keys


def _make_error(distribution: Any, reason: str) -> UnsupportedDistributionError:
    return UnsupportedDistributionError(
        f"cannot be sampled: its {type(distribution).__name__.lstrip('_')} {reason}. Pin it, "
        "rewrite it with other distributions, or give a `bijector` onto its support"
    )


def _make_discrete_error() -> UnsupportedDistributionError:
    return UnsupportedDistributionError(
        "is discrete, so it has no gradient. Pin it, or sum it out of the model"
    )


WRAPPERS: dict[str, table.SupportFactory] = {
    "Autoregressive": _find_autoregressive_support,
    "BatchBroadcast": _find_base_support,
    "BatchConcat": lambda d: _find_common_support(d, [*map(find_support, d.distributions)]),
    "BatchReshape": _find_reshaped_support,
    "Blockwise": _find_blockwise_support,
    "Cast": _find_cast_support,
    "HiddenMarkovModel": lambda d: _find_component_support(d, d.observation_distribution),
    "Independent": _find_base_support,
    "LambertWDistribution": _find_transformed_support,
    "MarkovChain": _find_chain_support,
    "Mixture": lambda d: _find_common_support(d, [*map(find_support, d.components)]),
    "MixtureSameFamily": lambda d: _find_component_support(d, d.components_distribution),
    "Sample": _find_sample_support,
    "TransformedDistribution": _find_transformed_support,
}
"""The TFP classes whose support comes from the distributions that they are built from."""
