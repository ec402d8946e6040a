"""Six posteriors from stan-dev/posteriordb: their data, priors and reference moments."""

import json
from typing import NamedTuple

import numpy as np

FILES = {
    "arK": "arK-arK",
    "earnings": "earnings-logearn_interaction",
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "gp_regr": "gp_pois_regr-gp_regr",
    "kidiq": "kidiq-kidscore_momiq",
    "sblrc": "sblrc-blr",
}


class Posterior(NamedTuple):
    kind: str
    arrays: tuple
    priors: tuple  # a regression's: the coefficients' sd, or None if flat, and the kind of sigma's
    means: np.ndarray
    sds: np.ndarray

    def reported(self, draws):
        """The reference's quantities, from the model's variables joined along the last axis."""
        if self.kind != "eight_schools":
            return draws
        mu, tau, z = np.split(draws, [1, 2], -1)
        return np.concatenate([mu + tau * z, mu, tau], -1)


def load(folder, name):
    file = json.loads((folder / f"{FILES[name]}.json").read_text("utf-8"))
    d = {key: np.asarray(value, "float64") for key, value in file["data"].items()}
    means, sds = np.array([[v["mean"], v["sd"]] for v in file["reference"].values()]).T

    def regression(columns, y, *priors):
        design = np.column_stack(np.broadcast_arrays(*columns))
        return Posterior("regression", (design, y), priors, means, sds)

    match name:
        case "arK":
            lags = [d["y"][5 - k : -k] for k in range(1, 6)]
            return regression([1.0, *lags], d["y"][5:], 10, "cauchy")
        case "earnings":
            columns = [1.0, d["height"], d["male"], d["height"] * d["male"]]
            return regression(columns, np.log(d["earn"]), None, "flat")
        case "kidiq":
            return regression([1.0, d["mom_iq"]], d["kid_score"], None, "cauchy")
        case "sblrc":
            return regression(d["X"].T, d["y"], 10, "normal")
        case "eight_schools":
            return Posterior("eight_schools", (d["y"], d["sigma"]), (), means, sds)
    return Posterior("gaussian_process", (d["x"], d["y"]), (), means, sds)


def unconstrained(posterior, xp, stats):
    """For JAX: the size, the log density with scales as logs, and the map back from them."""
    (x, y), width = posterior.arrays, None
    if posterior.kind == "regression":
        width, scale = posterior.priors
    size = {"eight_schools": 10, "gaussian_process": 3}.get(posterior.kind) or x.shape[1] + 1
    logs = {"regression": [size - 1], "eight_schools": [1]}.get(posterior.kind, [0, 1, 2])
    positive, normal = np.isin(np.arange(size), logs), stats.norm.logpdf

    def regression(v):
        prior = {
            "flat": 0,
            "cauchy": stats.cauchy.logpdf(v[-1], 0, 2.5),
            "normal": normal(v[-1], 0, 10),
        }
        coefficients = normal(v[:-1], 0, width).sum() if width else 0
        return prior[scale] + coefficients + normal(y, x @ v[:-1], v[-1]).sum()

    def eight_schools(v):
        prior = normal(v[0], 0, 5) + stats.cauchy.logpdf(v[1], 0, 5) + normal(v[2:]).sum()
        return prior + normal(x, v[0] + v[1] * v[2:], y).sum()

    def gaussian_process(v):
        prior = stats.gamma.logpdf(v[0], 25, scale=0.25) + normal(v[1], 0, 2) + normal(v[2])
        covariance = v[1] ** 2 * xp.exp(-((x[:, None] - x) ** 2) / (2 * v[0] ** 2))
        return prior + stats.multivariate_normal.logpdf(
            y, 0 * y, covariance + v[2] * np.eye(len(x))
        )

    density = {f.__name__: f for f in (regression, eight_schools, gaussian_process)}[posterior.kind]

    def log_prob(u):
        return density(xp.where(positive, xp.exp(u * positive), u)) + u @ positive

    return size, log_prob, lambda u: np.where(positive, np.exp(u * positive), u)
