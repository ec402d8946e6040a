"""The tables of costs and of losses."""

import json
from collections import defaultdict

import numpy as np
from tabulate import tabulate

from benchmarks.usage.models import MODELS

COSTS = {"step": "Step", "compile": "Compiling", "memory": "Memory", "save and load": "Saving"}
LEAST = {"compile": 1.0}
"""Compiling for less than a second counts as a second, which keeps noise out of the ratios."""


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def tables(rows):
    return "\n\n".join(table(rows) for table in (costs, losses))


def costs(rows):
    """Over the models: the median ratio to Adam's cost, and the worst."""
    found = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        (backend, interface, model), adam = row["case"], row["results"]["Adam"]
        for name, result in row["results"].items():
            if result and name in ("WhitenedSGeO", "SGeON", "SGLD", "AdaGeo"):
                for cost in COSTS.keys() & result.keys():
                    ours, adams = (max(r[cost], LEAST.get(cost, 0)) for r in (result, adam))
                    found[name, backend, interface][cost][model] = ours / adams

    def summary(ratios):
        if not ratios:
            return ""
        worst = max(ratios, key=ratios.get)
        return f"{np.median(list(ratios.values())):.1f} ({ratios[worst]:.1f}, {worst})"

    body = [[*key, *(summary(found[key][cost]) for cost in COSTS)] for key in sorted(found)]
    return tabulate(body, ["Optimizer", "Back end", "Interface", *COSTS.values()], "github")


def losses(rows):
    found = defaultdict(dict)
    for row in rows:
        (*setting, model), results = row["case"], row["results"]
        if setting == ["tensorflow", "fit, XLA"]:
            found[model] |= {"Model": model, "Start": results["Adam"]["first"]}
            found[model] |= {name: result and result["last"] for name, result in results.items()}
    body = [found[model] for model in MODELS if model in found]
    return tabulate(body, "keys", "github", floatfmt=".2f", missingval="refused")
