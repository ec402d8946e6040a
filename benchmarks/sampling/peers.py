"""`sample` beside NumPyro, nutpie and TFP. Run it again to resume."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.sampling import posteriordb

DENSITIES = ("banana", "rotated_banana", "sine_ridge", "cubic_ridge", "exponential_ridge", "funnel")
SAMPLERS = (
    "Ours",
    "NumPyro dense",
    "NumPyro diagonal",
    "nutpie low-rank",
    "nutpie diagonal",
    "TFP",
)


def work(folder, name, sampler, seeds, journal):
    """Each run compiles afresh, and adds a line to the journal."""
    import jax

    from benchmarks.sampling import samplers
    from benchmarks.sampling.effective import effective_size
    from keras_geodesic.problems import posteriors

    target = getattr(posteriors, name)() if name in DENSITIES else posteriordb.load(folder, name)
    for seed in seeds:
        jax.clear_caches()
        draws, gradients, seconds, drawing = samplers.SAMPLERS[sampler](target, seed)
        if name in DENSITIES:
            ratios = (draws.var((0, 1)) / target.variances)[np.isfinite(target.variances)]
            errors = {"variances": ratios.round(4).tolist()}
        else:
            draws = target.reported(draws)
            errors = {
                "mean": np.abs((draws.mean((0, 1)) - target.means) / target.sds).max(),
                "sd": np.abs(draws.std((0, 1)) / target.sds - 1).max(),
            }
        size = effective_size(draws)
        # Peers are charged only for the draws that they need, and ours for all of its draws.
        needed = seconds + drawing * (1000 / size - 1) if drawing else seconds * max(1, 1000 / size)
        result = {"ess": size, "gradients": gradients, "seconds": needed} | errors
        with journal.open("a") as file:
            print(json.dumps([[name, sampler, seed], result]), file=file)


def read(journal):
    return {tuple(key): run for key, run in map(json.loads, journal.read_text().splitlines())}


def error(runs):
    if "sd" in runs[0]:
        return "{:.2f} sd, {:.0%}".format(*(max(run[k] for run in runs) for k in ("mean", "sd")))
    ratios = np.array([run["variances"] for run in runs])
    return f"{np.abs(ratios.mean(0) - 1).max():.0%} ({np.abs(ratios - 1).max():.0%})"


def median(figure):
    return lambda runs: f"{float(f'{np.median([figure(run) for run in runs]):.3g}'):g}"


TABLES = {
    "Error": error,
    "ESS per 1,000 gradients": median(lambda run: 1000 * run["ess"] / run["gradients"]),
    "Seconds to an ESS of 1,000": median(lambda run: run["seconds"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of posteriordb files")
    parser.add_argument("--targets", nargs="+", choices=[*DENSITIES, *posteriordb.FILES])
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--journal", type=Path, default="build/sampling.jsonl")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = args.targets or [*DENSITIES, *(posteriordb.FILES if args.data else ())]
    args.journal.parent.mkdir(parents=True, exist_ok=True)
    args.journal.touch()
    for sampler in args.samplers:
        done = read(args.journal)
        left = {n: [s for s in range(args.seeds) if (n, sampler, s) not in done] for n in names}
        if args.worker:
            for name, seeds in left.items():
                work(args.data, name, sampler, seeds, args.journal)
        elif any(left.values()):  # in a process of its own, so that no sampler warms up another
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:]]
            subprocess.run([*command, "--worker", "--samplers", sampler], check=True)
    done = read(args.journal)
    for title, cell in () if args.worker else TABLES.items():
        runs = [
            [[r for k, r in done.items() if k[:2] == (n, s)] for s in args.samplers] for n in names
        ]
        rows = [[name, *map(cell, row)] for name, row in zip(names, runs, strict=True)]
        print(tabulate(rows, [title, *args.samplers], "github", disable_numparse=True), end="\n\n")
