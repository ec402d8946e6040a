"""Checks on constructor arguments. Each returns the value in its plain Python type."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


def _refuse(name: str, value: Any, expected: str) -> ValueError:
    return ValueError(f"`{name}` must be {expected}. Received: {name}={value!r}")


def number(name: str, value: Any, *, most: float = math.inf, positive: bool = False) -> float:
    """A finite number from zero (or just above it, if `positive`) up to `most`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or not 0 <= value <= most or (positive and value == 0):
        limit = f" and at most {most:g}" if math.isfinite(most) else ""
        raise _refuse(
            name, value, f"a finite number, {'above' if positive else 'at least'} 0{limit}"
        )
    return float(value)


def integer(name: str, value: Any, *, least: int, most: float = math.inf) -> int:
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) <= most
    ):
        limit = f" and at most {most}" if math.isfinite(most) else ""
        raise _refuse(name, value, f"an integer, at least {least}{limit}")
    return int(value)


def choice(name: str, value: Any, choices: Iterable[str]) -> str:
    if value not in list(choices):
        raise _refuse(name, value, f"one of {', '.join(map(repr, choices))}")
    return value


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise _refuse(name, value, "True or False")
    return bool(value)


def keras_options(options: dict[str, Any]) -> dict[str, Any]:
    """Check the options that Keras would ignore, or fail on only while training."""
    checked = dict(options)
    for name, value in options.items():
        if value is None:
            continue
        if name == "weight_decay":
            checked[name] = number(name, value)
        elif name in ("clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor"):
            checked[name] = number(name, value, positive=True)
        elif name == "gradient_accumulation_steps":
            checked[name] = integer(name, value, least=2)
    return checked
