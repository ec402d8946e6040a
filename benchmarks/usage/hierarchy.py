"""`sample` beside NUTS on a varying-intercept regression, and saving and loading its draws."""

import tempfile
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import xarray as xr
from tabulate import tabulate
from tensorflow_probability import distributions as tfd

import keras_geodesic as kg
from benchmarks.processes import in_turns, peak_megabytes
from benchmarks.sampling import samplers
from benchmarks.sampling.effective import effective_size

PEERS = ("NumPyro diagonal", "nutpie diagonal")


class Hierarchy(NamedTuple):
    """About five rows for each group, and none for some."""

    groups: int
    centred: bool

    def data(self):
        rng = np.random.default_rng(self.groups)
        group = rng.choice(self.groups, 5 * self.groups, p=rng.dirichlet(np.ones(self.groups)))
        x = rng.normal(size=len(group))
        return group, x, rng.normal(rng.normal(1.5, 0.4, self.groups)[group] - 0.7 * x, 0.8)

    def joint(self):
        (group, x, y), zero = self.data(), np.float64(0)

        @tfd.JointDistributionCoroutineAutoBatched
        def model():
            mu = yield tfd.Normal(zero, 5, name="mu")
            slope = yield tfd.Normal(zero, 5, name="slope")
            tau = yield tfd.HalfNormal(zero + 1, name="tau")
            sigma = yield tfd.HalfNormal(zero + 1, name="sigma")
            each = tfd.Normal(mu, tau) if self.centred else tfd.Normal(zero, 1)
            a = yield tfd.Sample(each, self.groups, name="a")
            intercepts = a if self.centred else mu + tau * a
            yield tfd.Normal(tf.gather(intercepts, group) + slope * x, sigma, name="y")

        return model.experimental_pin(y=y)

    @property
    def variances(self):
        """They are unknown. The peers read only how many there are."""
        return np.full(4 + self.groups, np.nan)

    def log_prob(self, v, xp):
        """The same model for the peers, with the scales as logs."""
        (group, x, y), (mu, slope), (tau, sigma), a = self.data(), v[:2], xp.exp(v[2:4]), v[4:]
        z, intercepts = ((a - mu) / tau, a) if self.centred else (a, mu + tau * a)
        errors = (y - intercepts[group] - slope * x) / sigma
        squares = (mu**2 + slope**2) / 25 + tau**2 + sigma**2 + z @ z + errors @ errors
        return (1 - self.centred * self.groups) * v[2] + (1 - len(y)) * v[3] - squares / 2


def row(draws, tau, seconds):
    memory, size = peak_megabytes(), effective_size(draws)
    return {"Seconds": seconds, "ESS": size, "Peak MB": memory, "Mean of τ": f"{tau.mean():.3f}"}


def ours(target, clock):
    start = clock.now()
    tree = kg.sample(target.joint(), seed=0, progress=False)
    seconds, variables = clock.now() - start, tree.posterior.data_vars
    result = row(
        samplers.joined(v.values for v in variables.values()), variables["tau"].values, seconds
    )
    with tempfile.TemporaryDirectory() as folder:
        start = clock.now()
        tree.to_netcdf(f"{folder}/draws.nc")
        xr.load_datatree(f"{folder}/draws.nc")
        return result | {"Save and load, s": clock.now() - start}


def peer(name, target, clock):
    run = samplers.SAMPLERS[name](target, 0)
    return row(run.draws, np.exp(run.draws[..., 2]), run.seconds)


if __name__ == "__main__":
    rows = []
    for target in (Hierarchy(n, centred) for n in (100, 1000) for centred in (True, False)):
        runs = {"Ours": partial(ours, target)} | {n: partial(peer, n, target) for n in PEERS}
        form = {"Groups": target.groups, "Form": "centred" if target.centred else "non-centred"}
        rows += [form | {"Sampler": name} | result for name, result in in_turns(runs).items()]
    print(
        tabulate(rows, "keys", "github", floatfmt=["", "", "", ".1f", ".0f", ".0f", ".3f", ".1f"])
    )
