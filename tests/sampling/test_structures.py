"""States, data and dtypes keep their names and their meaning."""

import collections

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tests.sampling.reading import evaluate_record, read_target
from tests.sampling.support import assert_moments, sample

tfd, tfb = tfp.distributions, tfp.bijectors
NORMAL = tfd.Normal(0.0, 1.0)
Pair, Reversed = collections.namedtuple("Pair", "a b"), collections.namedtuple("Reversed", "b a")


@tfd.JointDistributionCoroutineAutoBatched
def coroutine():
    yield tfd.Normal(0.0, 1.0, name="a")
    yield tfd.Normal(0.0, 1.0, name="b")


NAMED = tfd.JointDistributionNamed({"a": lambda b: tfd.Normal(b, 1.0), "b": NORMAL})
Triple = collections.namedtuple("Triple", "a b y")
JOINTS = {
    "coroutine": coroutine,
    "dict": NAMED,
    "list": tfd.JointDistributionSequential([NORMAL.copy(name="a"), NORMAL.copy(name="b")]),
    "pinned named tuple": tfd.JointDistributionNamed(
        Triple(NORMAL, NORMAL, lambda a: tfd.Normal(a, 1.0))
    ).experimental_pin(y=0.0),
}


def get_initial_values(target):
    values = evaluate_record(target, target.unconstrain(target.model.start)).values
    return dict(zip(target.model.names, values, strict=True))


@pytest.mark.parametrize("name", JOINTS)
def test_an_initial_state_is_matched_by_name(name):
    target = read_target(JOINTS[name], Reversed(b=2.0, a=1.0))
    assert get_initial_values(target) == {"a": 1, "b": 2}


@pytest.mark.parametrize("name", ["coroutine", "list", "pinned named tuple"])
def test_a_list_follows_the_order_of_an_ordered_model(name):
    assert get_initial_values(read_target(JOINTS[name], [1.0, 2.0])) == {"a": 1, "b": 2}


@pytest.mark.parametrize("initial_state", [[1.0, 2.0], Triple(1.0, 2.0, 3.0)])
def test_an_initial_state_that_cannot_be_matched_is_refused(initial_state):
    with pytest.raises(ValueError, match=r"a value for each of \['b', 'a'\]"):
        sample(NAMED, initial_state=initial_state)


def test_a_function_receives_its_named_tuple():
    target = read_target(lambda s: -(s.a**2) - 3 * s.b, Reversed(2.0, 1.0), {"b": tfb.Exp()})
    assert get_initial_values(target) == pytest.approx({"a": 1, "b": 2})
    assert evaluate_record(target, [0, 1]).gradient == pytest.approx([-3 + 1, -2])


def test_a_bijector_for_a_whole_joint():
    target = read_target(NAMED, bijector=tfb.JointMap({"a": tfb.Scale(2.0), "b": tfb.Shift(1.0)}))
    record = evaluate_record(target, [1, 3])
    assert record.log_density == pytest.approx(stats.norm.logpdf([2, 4]).sum() + np.log(2))


def test_nested_joints_are_named_by_path():
    def make_group(mean):
        return tfd.JointDistributionNamed(
            {"scale": tfd.Uniform(0.0, 4.0), "effect": lambda scale: tfd.Normal(mean, scale)}
        )

    joint = tfd.JointDistributionNamed(
        {
            "mean": NORMAL,
            "group": make_group,
            "y": lambda group: tfd.JointDistributionSequential([tfd.Normal(group["effect"], 1.0)]),
        }
    )
    initial_state = {"mean": 1.0, "group": {"effect": 3.0, "scale": 2.0}}
    target = read_target(joint.experimental_pin(y=[5.0]), initial_state)
    assert get_initial_values(target) == {"mean": 1, "group.scale": 2, "group.effect": 3}
    expected = stats.norm([0, 1, 3], [1, 2, 1]).logpdf([1, 3, 5]).sum() + np.log(1 / 4)
    assert evaluate_record(target, [1, 0, 3]).log_density == pytest.approx(expected)


def test_variables_may_differ_in_dtype():
    joint = tfd.JointDistributionNamed({"a": tfd.Normal(np.float64(1), 2), "b": NORMAL})
    record = evaluate_record(read_target(joint), [0.5, 0.5])
    assert record.log_density == pytest.approx(stats.norm([1, 0], [2, 1]).logpdf(0.5).sum())


@pytest.mark.parametrize(
    "message, target, options",
    [
        (
            r"`log_likelihood` mixes .*\(x is float32, data is float64\)",
            NORMAL,
            {"log_likelihood": lambda x, y: tfd.Normal(x, 1.0).log_prob(y), "data": np.ones(3)},
        ),
        (
            r"The log density mixes .*\(a is float64\)",
            lambda state: NORMAL.log_prob(state["a"]),
            {"initial_state": {"a": np.float64(0)}},
        ),
        (
            r"The log density of 'b' mixes .*b is float64",
            coroutine.experimental_pin(b=tf.constant(0, tf.float64)),
            {},
        ),
        (
            r"The distribution of 'b' mixes .*\(a is float64\)",
            tfd.JointDistributionNamed(
                {"a": tfd.Normal(np.float64(0), 1), "b": lambda a: tfd.Normal(a, tf.ones([]))}
            ),
            {},
        ),
    ],
)
def test_mixed_dtypes_are_named_with_the_remedy(message, target, options):
    with pytest.raises(ValueError, match=f"{message}.*np.float64"):
        sample(target, **options)


def test_batches_keep_the_column_names_of_a_data_frame():
    frame = pd.DataFrame({"y": [1.0, 5.0], "count": [1, 2]}, index=[7, 3])

    def compute_likelihood(slope, batch):
        return -((batch["y"] - slope * tf.cast(batch["count"], tf.float64)) ** 2) / 2

    target = read_target(tfd.Normal(np.float64(0), 1), None, None, compute_likelihood, frame)
    assert evaluate_record(target, [0]).gradient == pytest.approx([11])
    with pytest.raises(ValueError, match=r"`data\['day'\]` cannot be converted"):
        read_target(NORMAL, None, None, compute_likelihood, frame.assign(day=pd.Timestamp(0)))


@pytest.mark.slow
def test_a_nested_float64_model_on_minibatches_of_a_data_frame():
    rng, one = np.random.default_rng(0), np.float64(1)
    frame = pd.DataFrame({"x": (x := rng.normal(size=1000)), "y": 2 * x + rng.normal(size=1000)})
    inner = tfd.JointDistributionNamed(
        {"slope": tfd.Normal(0 * one, 1), "time": tfd.InverseGaussian(2 * one, 20)}
    )

    def compute_likelihood(state, batch):
        return tfd.Normal(state["inner"]["slope"] * batch["x"], 1).log_prob(batch["y"])

    prior = tfd.JointDistributionNamed({"inner": inner})
    draws = sample(prior, log_likelihood=compute_likelihood, data=frame, batch_size=100).posterior
    assert_moments(draws["inner.slope"], x @ frame["y"] / (x @ x + 1), (x @ x + 1) ** -0.5)
    assert_moments(draws["inner.time"], 2, (8 / 20) ** 0.5)
