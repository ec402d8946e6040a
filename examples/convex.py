"""GeO and GeO-N on the SGeO paper's three strongly convex problems (its figures 1 to 3)."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import convex, descent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--limit", type=int, default=6000, help="the most iterations to run")
parser.add_argument("--plot", type=Path, default="build/convex.png")
args = parser.parse_args()

problems = {
    "Anisotropic bowl": convex.anisotropic_bowl(),
    "Ridge regression": convex.ridge_regression(),
    "Smooth BPDN": convex.smooth_bpdn(),
}
figure, panels = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
table = {}
for panel, (title, problem) in zip(panels, problems.items(), strict=True):
    rate = 1 / problem.lipschitz
    momentum = descent.textbook_momentum(rate, problem.convexity)
    paths = {
        "Gradient descent": descent.momentum_path(problem, rate, 0.0),
        "Heavy ball": descent.momentum_path(problem, rate, momentum),
        "Nesterov": descent.nesterov_path(problem),
        "Fletcher-Reeves": descent.fletcher_reeves_path(problem, rate),
        "GeO": descent.optimizer_path(problem, kg.GeO(rate)),
        "GeO-N": descent.optimizer_path(problem, kg.GeON(rate)),
    }
    for name, path in paths.items():
        _, gaps = descent.descend(path, problem.gap, problem.tolerance, args.limit)
        converged = gaps[-1] < problem.tolerance
        table.setdefault(name, [name]).append(len(gaps) if converged else f"over {args.limit}")
        panel.semilogy(gaps, label=name)
    panel.set(title=title, xlabel="Iterations", ylabel="f − f*", ylim=(problem.tolerance, 1e4))
figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=6)

print(tabulate(table.values(), ["Iterations", *problems], "github"))
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
