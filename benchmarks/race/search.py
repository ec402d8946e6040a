"""Tunes the entrants on one task. Every finished run is kept on disk."""

import bisect
import json
import math
import statistics

SEEDS = (0, 1, 2)
# The lengths that our schedule may take, as shares of the rivals' budget.
SHARES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2)


class Journal:
    """A JSON-lines file of results, so that an interrupted race resumes."""

    def __init__(self, path):
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        lines = path.read_text().splitlines()
        self.results = {tuple(key): result for key, result in map(json.loads, lines)}

    def get(self, key, compute):
        if key not in self.results:
            self.results[key] = result = compute()
            with self.path.open("a") as file:
                print(json.dumps([key, result]), file=file)
            print(*key, f"train {result['train']:.4g} test {result['test']:.4g}", flush=True)
        return self.results[key]


class Search:
    """Runs `train(entrant, rate, steps, seed)` through a journal."""

    def __init__(self, journal, train, judged_on, seeds=SEEDS):
        self.journal, self.train, self.judged_on, self.seeds = journal, train, judged_on, seeds

    def run(self, *key):
        return self.journal.get(key, lambda: self.train(*key))

    def tune(self, entrant, rate, steps):
        """A rate that beats both its half and its double, on the first seed."""
        for _ in range(12):
            errors = {r: self.error(entrant, r, steps) for r in (rate, rate / 2, rate * 2)}
            best = min(errors, key=errors.get)
            if best == rate and math.isfinite(errors[best]):
                return rate
            rate = best if math.isfinite(errors[best]) else rate / 8
        raise RuntimeError(f"No best learning rate for {entrant}. The last tried was {rate}.")

    def error(self, entrant, rate, steps):
        """The figure that decides the race, on the first seed."""
        return self.run(entrant, rate, steps, self.seeds[0])[self.judged_on]

    def result(self, entrant, rate, steps, seeds=None):
        """Medians over the first `seeds` seeds, or over all."""
        runs = [self.run(entrant, rate, steps, seed) for seed in self.seeds[:seeds]]
        middle = sorted(runs, key=lambda run: run[self.judged_on])[len(runs) // 2]
        medians = {s: statistics.median(run[s] for run in runs) for s in ("train", "test")}
        return medians | {
            "rate": rate,
            "steps": steps,
            "seeds": len(runs),
            "curve": middle["curve"],
        }

    def shortest(self, entrant, rate, budget, mark):
        """The result of a short schedule whose median reaches `mark`, or None.

        Bisection finds a length on the first seed. It then grows until the median passes too.
        """
        lengths = sorted({max(2, round(share * budget)) for share in SHARES})
        first = bisect.bisect(lengths, False, key=lambda n: self.error(entrant, rate, n) <= mark)
        # The whole budget is run on every seed anyway, so an unlucky first seed cannot hide it.
        tried = sorted({budget, *lengths[first:]})
        results = (self.result(entrant, rate, steps) for steps in tried)
        return next((result for result in results if result[self.judged_on] <= mark), None)
