import re

import keras
import numpy as np
import pytest

import keras_geodesic as kg
from tests.support import unwrapped

pytestmark = pytest.mark.once


def assert_refused(make, name, value):
    with pytest.raises(ValueError, match=re.escape(f"{name}={value!r}")):
        make(**{"learning_rate": 0.1, name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("learning_rate", value) for value in (-0.1, float("nan"), float("inf"), "0.1", True)),
        ("restart", "no"),
        ("jit_compile", "auto"),
        ("weight_decay", -1.0),
        ("clipnorm", 0),
        ("clipvalue", "1"),
        ("global_clipnorm", -2.0),
        ("loss_scale_factor", 0.0),
        ("gradient_accumulation_steps", 2.5),
    ],
)
def test_bad_shared_arguments(case, name, value):
    if name == "restart" and not case.taken(restart=value):
        name = "temperature"
    assert_refused(case.make, name, value)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (kg.SGeON, "lookahead", -0.1),
        (kg.SGeON, "lookahead", None),
        (kg.GeON, "lookahead", 1.5),
        (kg.GeO, "alpha", 2),
        (kg.GeON, "alpha", float("nan")),
        (kg.GeO, "learning_rate", None),
        (kg.WhitenedSGeO, "anneal", "yes"),
        (kg.WhitenedSGeO, "rank", 0),
        (kg.WhitenedSGeO, "rank", 2.5),
    ],
)
def test_bad_own_arguments(make, name, value):
    assert_refused(make, name, value)


def test_an_unknown_argument_is_named(case):
    with pytest.raises(ValueError, match="momentum"):
        case(momentum=0.9)


@pytest.mark.parametrize("rate", [1, np.float32(0.5), np.float64(0.25)])
def test_any_real_number_is_a_learning_rate(case, rate):
    assert unwrapped(case(rate)).get_config()["learning_rate"] == rate


def test_integer_variables_are_refused(case):
    with pytest.raises(ValueError, match="int32"):
        case().build([keras.Variable([1, 2], dtype="int32")])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (kg.WhitenedSGeO, {"rank": 3}),
        (kg.SGeON, {"lookahead": 0.5}),
        (kg.GeON, {"alpha": 0.3, "lookahead": 0.2}),
    ],
)
def test_own_arguments_survive_the_config(make, options):
    copy = make.from_config(make(0.1, **options).get_config())
    assert {name: getattr(copy, name) for name in options} == options
