"""The race's tables and plot, from the summaries on disk."""

import json

import matplotlib.pyplot as plt
import numpy as np
from tabulate import tabulate

from benchmarks.race.entrants import OURS
from benchmarks.race.tasks import TASKS

COLOURS = {OURS: "C3", "Muon": "C0", "Adam": "C7", "SGeO-N": "C1", "K-FAC": "C2", "SOAP": "C4"}
TITLES = {"curves": "CURVES-like", "mnist": "MNIST", "faces": "FACES-like"}


def seconds(result, cost):
    """Training time with compiling apart, and included."""
    apart = result["steps"] * cost["step"]
    return apart, apart + cost["compile"]


def entrant_rows(summaries):
    for task, summary in summaries.items():
        for name, r in [*summary["results"].items(), *summary.get("long", {}).items()]:
            cost = summary["costs"][name]
            figures = [f"{r['train']:.4g}", f"{r['test']:.4g}", f"{cost['step'] * 1e3:.1f}"]
            state = f"{cost['state']:.2f}" if "state" in cost else ""
            setup = [task, name, f"{r['rate']:g}", r["steps"], r["seeds"]]
            yield [*setup, *figures, f"{cost['compile']:.1f}", state]


def mark_rows(summaries):
    for task, summary in summaries.items():
        for rival, ours in summary["marks"].items():
            result = summary["results"][rival]
            theirs = seconds(result, summary["costs"][rival])
            row = [task, rival, f"{result[summary['judged_on']]:.4g}", f"{theirs[0]:.1f}"]
            if ours is None:
                yield [*row, "not reached"]
                continue
            mine = seconds(ours, summary["costs"][OURS])
            ratios = [f"{a / b:.2f}" for a, b in zip(mine, theirs, strict=True)]
            errors = f"{ours['train']:.4g} / {ours['test']:.4g}"
            yield [*row, ours["steps"], errors, f"{mine[0]:.1f}", *ratios]


def plot(summaries, file):
    """Error against time. Ours is the schedule that reaches Muon's final error."""
    figure, panels = plt.subplots(
        1, len(summaries), figsize=(4.2 * len(summaries), 3.9), layout="constrained", squeeze=False
    )
    lines = {}
    for panel, (task, summary) in zip(panels[0], summaries.items(), strict=True):
        results = summary["results"] | {OURS: summary["marks"]["Muon"] or summary["results"][OURS]}
        for name in (name for name in COLOURS if name in results):
            apart, included = seconds(results[name], summary["costs"][name])
            curve = results[name]["curve"]
            times = np.linspace(included - apart, included, len(curve) + 1)[1:]
            (lines[name],) = panel.semilogy(
                times, curve, color=COLOURS[name], linewidth=3 if name == OURS else 1.5
            )
        panel.set(title=TITLES[task], xlabel="Seconds, compiling included", xlim=(0, None))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_major_locator(plt.LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_minor_formatter("")
    panels[0, 0].set_ylabel("Training error")
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines))
    figure.savefig(file, dpi=90)


def write(folder):
    files = {task: folder / f"{task}.json" for task in TASKS}
    summaries = {task: json.loads(f.read_text()) for task, f in files.items() if f.exists()}
    if not summaries:
        return
    marks = ["Task", "Rival", "Mark", "Its s", "Our steps", "Our train / held-out", "Our s"]
    entrants = ["Task", "Optimizer", "Rate", "Steps", "Seeds", "Train", "Held-out", "ms a step"]
    tables = [
        (mark_rows(summaries), [*marks, "Time ratio", "With compiling"]),
        (entrant_rows(summaries), [*entrants, "Compile s", "State"]),
    ]
    text = "\n\n".join(tabulate(*table, "github", disable_numparse=True) for table in tables)
    (folder / "report.md").write_text(text + "\n")
    print(text)
    if drawn := {task: summary for task, summary in summaries.items() if task in TITLES}:
        plot(drawn, folder / "race.png")
