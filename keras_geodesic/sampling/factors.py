"""Runs a TFP model one factor at a time. TFP has no public way to do so, or to name variables.

A model is a joint distribution, a pinned one, or any other distribution, whose variable is "x".
A variable of a nested joint is named by its path, such as "group.scale".
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from keras_geodesic.geometry import Tensor, gp

PLAIN_NAME = "x"


class Variable(NamedTuple):
    """A variable that is not pinned."""

    name: str
    distribution: Any  # given one draw of the variables before it
    shape: tuple[int, ...]  # with the batch axes


def is_joint(model: Any) -> bool:
    return isinstance(model, gp.tfp().distributions.JointDistribution) or _is_pinned(model)


def get_unpinned_joint(model: Any) -> Any:
    return model.distribution if _is_pinned(model) else model


def run_model(
    model: Any,
    get_value: Callable[[str, Any], Any],
    on_pin: Callable[[str, Any, Tensor], Any] = lambda name, distribution, value: None,
) -> Any:
    """The state whose variables are `get_value(name, distribution)`, in the model's structure.

    Pinned variables are passed to `on_pin(name, distribution, value)`, and are not in the state.
    """
    if not is_joint(model):
        return get_value(PLAIN_NAME, model)
    latent_values: dict[str, Any] = {}

    def run_joint(joint: Any, pins: dict[str, Any], prefix: str) -> Any:
        generator = joint._model_coroutine()
        values: list[Any] = []
        for name in joint._flat_resolve_names():
            path, value = f"{prefix}{name}", pins.get(name)
            with explain_dtype_errors(f"The distribution of {path!r}", latent_values):
                factor = generator.send(values[-1] if values else None)
            factor = factor.distribution if isinstance(factor, joint.Root) else factor
            if is_joint(factor):
                parts = () if value is None else factor._model_flatten(value)
                inner_pins = dict(zip(factor._flat_resolve_names(), parts, strict=False))
                value = run_joint(factor, inner_pins, f"{path}.")
            elif value is None:
                value = latent_values[path] = get_value(path, factor)
            else:
                on_pin(path, factor, value)
            values.append(value)
        return joint._model_unflatten(values)

    if not _is_pinned(model):
        return run_joint(model, {}, "")
    return model._prune(run_joint(model.distribution, model.pins, ""), retain="unpinned")


def list_variables(model: Any, on_pin: Callable = lambda *arguments: None) -> list[Variable]:
    """In the order in which the model generates them."""
    variables = []

    def record_variable(name: str, distribution: Any) -> Any:
        variables.append(Variable(name, distribution, get_shape(distribution)))
        return distribution.sample(seed=(0, 0)) if is_joint(model) else None

    run_model(model, record_variable, on_pin)
    return variables


def get_name_structure(model: Any, prefix: str = "") -> Any:
    """A state whose leaves are the names of the variables."""
    if not is_joint(model):
        return prefix.removesuffix(".") or PLAIN_NAME
    joint = get_unpinned_joint(model)
    factors = zip(
        joint._flat_resolve_names(), joint._get_single_sample_distributions(), strict=True
    )
    names = joint._model_unflatten([get_name_structure(d, f"{prefix}{n}.") for n, d in factors])
    return model._prune(names, retain="unpinned") if _is_pinned(model) else names


def get_shape(distribution: Any) -> tuple[int, ...]:
    """The shape of one draw, or an empty shape if the draw is a structure."""
    if tf.nest.is_nested(distribution.dtype):
        return ()
    shape = distribution.batch_shape.concatenate(distribution.event_shape)
    if not shape.is_fully_defined() and tf.executing_eagerly():
        shape = tf.concat([distribution.batch_shape_tensor(), distribution.event_shape_tensor()], 0)
    return tuple(map(int, shape))


@contextlib.contextmanager
def explain_dtype_errors(subject: str, tensors: dict[str, Any]) -> Iterator[None]:
    """Turns TensorFlow's errors on mixed dtypes into one that gives the dtypes of `tensors`."""
    try:
        yield
    except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
        message = str(error).rpartition("Received:")[0] or str(error)
        is_mixed = re.search(r"float32|a float\b", message) and re.search("float64|double", message)
        if not is_mixed or isinstance(error, MixedDtypeError):
            raise
        dtypes = [f"{name} is {t.dtype.name}" for name, t in tensors.items() if tf.is_tensor(t)]
        raise MixedDtypeError(
            f"{subject} mixes float32 and float64 ({', '.join(dtypes) or 'in its constants'}). "
            "Use one dtype: write constants as `np.float64(0)`, since TFP takes Python numbers "
            f"for float32, or convert data with `astype`. Received: {error}"
        ) from error


class MixedDtypeError(ValueError):
    """A model combines float32 and float64 tensors."""


def _is_pinned(model: Any) -> bool:
    return isinstance(model, gp.tfp().experimental.distributions.JointDistributionPinned)
