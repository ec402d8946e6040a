"""SGeO and SGeO-N on the SGeO paper's deep autoencoders (its section 5.2)."""

import argparse
import time
from pathlib import Path

import keras
import matplotlib.pyplot as plt
from tabulate import tabulate

import keras_geodesic as kg
from keras_geodesic.problems import autoencoders

OPTIMIZERS = {
    "Heavy ball": lambda rate: keras.optimizers.SGD(rate, momentum=0.9),
    "Nesterov": lambda rate: keras.optimizers.SGD(rate, momentum=0.9, nesterov=True),
    "Adam": keras.optimizers.Adam,
    "SGeO": kg.SGeO,
    "SGeO-N": kg.SGeON,
}
# Epochs, batch size, and each optimizer's peak learning rate. Heavy ball and SGeO are not
# tuned themselves: they follow their look-ahead forms, whose rates come from the race.
SETTINGS = {
    "curves": (25, 250, (0.032, 0.064, 0.002, 0.25, 0.25)),
    "mnist": (10, 500, (0.016, 0.032, 0.004, 0.25, 0.25)),
    "faces": (3, 500, (0.0005, 0.0005, 0.001, 0.25, 0.25)),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("problem", choices=SETTINGS)
parser.add_argument("--data", type=Path, help="the .npz file or its folder (default: download)")
parser.add_argument("--epochs", type=int)
parser.add_argument("--images", type=int, help="use only this many images")
parser.add_argument("--plot", type=Path, help="default: build/PROBLEM.png")
args = parser.parse_args()

problem = autoencoders.AUTOENCODERS[args.problem]
train, test = (x[: args.images] for x in autoencoders.load_images(args.problem, args.data))
epochs, batch_size, rates = SETTINGS[args.problem]
epochs = args.epochs or epochs
steps = epochs * -(-len(train) // batch_size)
warmup = min(50, steps // 5)

figure, panels = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
rows = []
for (name, make), rate in zip(OPTIMIZERS.items(), rates, strict=True):
    print(f"Training with {name}", flush=True)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=rate, warmup_steps=warmup
    )
    model = problem.model()
    model.compile(make(schedule), **problem.objective())
    callbacks = [kg.GammaLogger()] if name.startswith("SGeO") else []
    start = time.perf_counter()
    history = model.fit(
        train, train, batch_size, epochs, 0, callbacks, validation_data=(test, test)
    ).history
    last = [history.get(key, [None])[-1] for key in ("error", "val_error", "gamma")]
    rows.append([name, rate, *last, time.perf_counter() - start])
    for panel, key in zip(panels, ("error", "val_error", "gamma"), strict=True):
        if key in history:
            panel.plot(range(1, epochs + 1), history[key], f"C{len(rows) - 1}.-", label=name)
for panel, title in zip(panels, ("Training error", "Test error", "Mean γ"), strict=True):
    panel.set(xlabel="Epoch", title=title)
    panel.locator_params("x", integer=True)
if epochs > 2:  # the first epoch's mean would flatten the rest
    later = [error for line in panels[0].lines for error in line.get_ydata()[1:]]
    panels[0].set_ylim(0.95 * min(later), 1.05 * max(later))
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)

headers = ["Optimizer", "Rate", "Last epoch's error", "Test error", "γ", "Seconds"]
print(tabulate(rows, headers, "github", floatfmt=".4g"))
file = args.plot or Path(f"build/{args.problem}.png")
file.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(file)
print(f"Saved {file}")
