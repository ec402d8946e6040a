"""Races WhitenedSGeO against tuned rivals through `model.fit`. Run it again to resume."""

import argparse
import dataclasses
import json
from pathlib import Path

from benchmarks.race import peers, report, timing, training
from benchmarks.race.entrants import OURS, first_rates
from benchmarks.race.search import Journal, Search
from benchmarks.race.tasks import TASKS

LONG_STEPS, PAPER_STEPS = 20_000, 1200


def race(name, args):
    task = TASKS[name]
    data = task.data(args.data)
    if args.quick:
        task = dataclasses.replace(task, steps=task.steps // 20)
    with_peers = name == "curves" and not (args.quick or args.no_peers)

    def train(entrant, *run):
        if entrant in peers.PEERS:
            result = peers.train(args.out, task, data, entrant, *run)
            return {key: result[key] for key in ("train", "test", "curve")}
        return training.train(task, data, entrant, *run)

    search = Search(Journal(args.out / f"{name}.jsonl"), train, task.judged_on)
    if args.quick:
        search.seeds = search.seeds[:1]
    rates = first_rates(name)
    budgets = dict.fromkeys(rates, task.steps) | {OURS: task.steps // 2}
    if with_peers:
        rates |= {peer: settings.first_rate for peer, settings in peers.PEERS.items()}
        budgets |= {peer: settings.steps for peer, settings in peers.PEERS.items()}
    if args.quick:
        rates = {entrant: rates[entrant] for entrant in ("Adam", "Muon", OURS)}
    else:
        rates = {e: search.tune(e, rate, budgets[e]) for e, rate in rates.items()}
    budgets[OURS] = task.steps

    adam = search.error("Adam", rates["Adam"], task.steps)
    results = {}
    for entrant, rate in rates.items():
        # One seed is enough for a rival that ends above Adam, and all that the peers can afford.
        behind = (
            entrant not in (OURS, "SGeO-N") and search.error(entrant, rate, budgets[entrant]) > adam
        )
        seeds = 1 if behind or entrant in peers.PEERS else None
        results[entrant] = search.result(entrant, rate, budgets[entrant], seeds)
    # Every rival as good as Adam sets a mark.
    errors = {e: result[task.judged_on] for e, result in results.items()}
    rivals = [e for e in rates if e not in (OURS, "SGeO-N")]
    marks = {
        e: search.shortest(OURS, rates[OURS], task.steps, errors[e])
        for e in rivals
        if errors[e] <= errors["Adam"] or e in ("Muon", *peers.PEERS)
    }
    summary = {"judged_on": task.judged_on, "results": results, "marks": marks}
    if name == "curves" and args.long:
        # Neither is tuned again. A longer run wants a lower rate, so both are halved.
        summary["long"] = {e: search.result(e, rates[e] / 2, LONG_STEPS, 1) for e in ("Muon", OURS)}
    if name == "mnist" and args.long:
        longer = {
            e: search.tune(e, rates[e], PAPER_STEPS) for e in ("Adam", "Nesterov 0.9", "SGeO-N")
        }
        summary["long"] = {e: search.result(e, rate, PAPER_STEPS, 1) for e, rate in longer.items()}
    if args.no_timing:
        return

    keras_rates = {e: rate for e, rate in rates.items() if e not in peers.PEERS}
    summary["costs"] = timing.keras_costs(task, data, keras_rates, 1 if args.quick else 5)
    for peer in peers.PEERS if with_peers else ():
        run = peers.train(args.out, task, data, peer, rates[peer], 60, 0)
        summary["costs"][peer] = timing.peer_costs(run["seconds"])
    (args.out / f"{name}.json").write_text(json.dumps(summary))


parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
parser.add_argument("--data", type=Path, help="a folder with mnist.npz and olivetti_faces.npz")
parser.add_argument("--out", type=Path, help="where results are kept (default: build/race)")
parser.add_argument("--quick", action="store_true", help="a twentieth of the steps, untuned")
parser.add_argument("--long", action="store_true", help="add longer runs on curves and mnist")
parser.add_argument("--no-peers", action="store_true", help="leave out K-FAC and SOAP")
parser.add_argument("--no-timing", action="store_true", help="only train, as on a busy machine")

if __name__ == "__main__":
    args = parser.parse_args()
    args.out = args.out or Path("build/race-quick" if args.quick else "build/race")
    for name in args.tasks:
        race(name, args)
    report.write(args.out)
