"""Paths on the Levy and Goldstein-Price surfaces (figure 20 of the SGeO paper)."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import descent, surfaces

TOLERANCE = 1e-3
METHODS = {
    "Nesterov": lambda surface, rate: descent.momentum_path(surface, rate, 0.9, nesterov=True),
    "SGeO": lambda surface, rate: descent.optimizer_path(surface, kg.SGeO(rate)),
    "SGeO-N": lambda surface, rate: descent.optimizer_path(surface, kg.SGeON(rate, 0.9)),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rates", type=int, default=25, help="learning rates to try for each method")
parser.add_argument("--limit", type=int, default=1000, help="the most iterations to run")
parser.add_argument("--plot", type=Path, default="build/surfaces.png")
args = parser.parse_args()

figure, panels = plt.subplots(1, 2, figsize=(12, 5.5), layout="constrained")
cases = [
    ("Levy", surfaces.LEVY, (-10, 13), (0.01, 3)),
    ("Goldstein-Price", surfaces.GOLDSTEIN_PRICE, (-0.5, 1.7), (0.001, 0.3)),
]
rows = []
for panel, (title, surface, view, span) in zip(panels, cases, strict=True):
    grid = np.array(np.meshgrid(*[np.linspace(*view, 300)] * 2))
    panel.contourf(*grid, surface.height(grid), 30, cmap="Greys", alpha=0.6)
    for name, method in METHODS.items():
        runs = {
            rate: descent.descend(method(surface, rate), surface.gap, TOLERANCE, args.limit)
            for rate in np.geomspace(*span, args.rates)
        }
        # The best run arrives first or, if none arrives, comes closest.
        scores = {r: (max(np.nanmin(g), TOLERANCE), len(g)) for r, (_, g) in runs.items()}
        rate = min(scores, key=scores.get)
        points, gaps = runs[rate]
        arrivals = sum(gap == TOLERANCE for gap, _ in scores.values())
        rows.append([title, name, rate, len(gaps), np.nanmin(gaps), f"{arrivals} of {len(runs)}"])
        label = f"{name}: {'' if scores[rate][0] == TOLERANCE else 'not in '}{len(gaps)} steps"
        panel.plot(*np.vstack([surface.start, points]).T, ".-", label=label)
    panel.plot(*surface.minimum, "r*", markersize=14, label="Minimum")
    panel.set(title=title, xlim=view, ylim=view)
    panel.legend()

headers = ["Surface", "Method", "Best rate", "Iterations", "Least f − f*", "Rates that arrive"]
print(tabulate(rows, headers, "github", floatfmt=".2g"))
args.plot.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(args.plot)
print(f"Saved {args.plot}")
