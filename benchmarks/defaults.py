"""Held-out loss with no arguments and no schedule: WhitenedSGeO() beside Adam()."""

import keras
import numpy as np
from tabulate import tabulate

import keras_geodesic as kg
from benchmarks import zoo

STEPS = (200, 2000)
SEEDS = (11, 12, 13)  # none was used to choose a default

if __name__ == "__main__":
    rows = []
    for name in zoo.ZOO:
        ours, adams = (
            np.median([zoo.held_out_losses(name, make(), STEPS, seed) for seed in SEEDS], axis=0)
            for make in (kg.WhitenedSGeO, keras.optimizers.Adam)
        )
        rows.append([name, *np.column_stack([ours, adams]).ravel()])
    headers = [f"{who}, {steps} steps" for steps in STEPS for who in ("Ours", "Adam")]
    print(tabulate(rows, ["Model", *headers], "github", floatfmt=".3g"))
