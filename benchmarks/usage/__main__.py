"""Every optimizer beside Adam, on the present back end. A run resumes from its results file."""

import argparse
import json
from functools import partial
from pathlib import Path

import keras

from benchmarks.processes import in_turns
from benchmarks.usage import models, report, training

BACKEND = keras.backend.backend()
SMALL, LARGE = list(models.MODELS)[::2], list(models.MODELS)[1::2]


def plan():
    """Each model and interface, with its optimizers and number of steps."""
    everyone = list(training.OPTIMIZERS)
    # SGeO, GeO and GeO-N share SGeO-N's update, so they run only where losses are compared.
    timed = everyone[: 5 if BACKEND == "tensorflow" else 3]
    for name in SMALL + LARGE:
        steps = 72 if name in SMALL else 32
        yield name, "fit, XLA" if BACKEND == "jax" else "fit", timed, steps
        if BACKEND == "tensorflow":
            yield name, "fit, XLA", everyone, 152
            if name in SMALL:
                yield from (
                    (name, interface, timed, 40) for interface in ("eager loop", "minimize")
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("build/usage.jsonl"))
    parser.add_argument("--only", choices=training.OPTIMIZERS, help="measure just this one again")
    args = parser.parse_args()
    path = args.results
    path.parent.mkdir(exist_ok=True)
    path.touch()
    if BACKEND == "tensorflow":
        from tensorflow_probability import math  # noqa: F401 (no import is timed)
    done = [] if args.only else [row["case"] for row in report.read(path)]
    for name, interface, optimizers, steps in plan():
        optimizers = ["Adam", args.only] if args.only else optimizers
        if (case := [BACKEND, interface, name]) not in done:
            results = in_turns(
                {o: partial(training.measure, name, interface, o, steps) for o in optimizers}
            )
            with path.open("a") as file:
                print(json.dumps({"case": case, "results": results}), file=file)
    print(report.tables(report.read(path)))
