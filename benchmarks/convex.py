"""Gradients that GeO-N's defaults and its rivals need on the paper's convex problems."""

import argparse

from scipy import optimize
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import convex, descent

LIMIT = 6000


def count(problem, path, limit=LIMIT):
    gaps = descent.descend(path, problem.gap, problem.tolerance, limit)[1]
    return len(gaps) if gaps[-1] < problem.tolerance else LIMIT + 1


def tuned_nesterov(problem):
    """The momentum is set for a convexity that doubles from the true one while that helps."""
    best, factor = count(problem, descent.nesterov_path(problem)), 2
    while (found := count(problem, descent.nesterov_path(problem, factor), best)) < best:
        best, factor = found, factor * 2
    return best


def lbfgs(problem):
    gaps = []

    def evaluate(x):
        gaps.append(problem.gap(x))
        return gaps[-1], problem.gradient(x)

    def stop(_):
        if min(gaps) < problem.tolerance:
            raise StopIteration

    options = {"ftol": 0, "gtol": 0, "maxfun": LIMIT}
    optimize.minimize(evaluate, problem.start, (), "L-BFGS-B", True, callback=stop, options=options)
    return next((i + 1 for i, gap in enumerate(gaps) if gap < problem.tolerance), LIMIT + 1)


METHODS = {
    "GeO-N": lambda p: count(p, descent.optimizer_path(p, kg.GeON(1 / p.lipschitz))),
    "Nesterov, as in the paper": lambda p: count(p, descent.nesterov_path(p)),
    "Nesterov, momentum tuned": tuned_nesterov,
    "L-BFGS (also sees the loss)": lbfgs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    problems = {
        "Bowl": [convex.anisotropic_bowl()],
        "Ridge": [convex.ridge_regression(seed=seed) for seed in seeds],
        "BPDN": [convex.smooth_bpdn(seed=seed) for seed in seeds],
    }

    def cell(method, instances):
        return ", ".join(str(n) if n <= LIMIT else f"over {LIMIT}" for n in map(method, instances))

    rows = [[name, *(cell(m, p) for p in problems.values())] for name, m in METHODS.items()]
    print(tabulate(rows, ["Gradients, for each seed", *problems], "github"))
