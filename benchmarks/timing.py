"""Side-by-side timing."""

import statistics
import time


def seconds_per_call(functions, rounds=9, seconds=0.15):
    """Each function's median. They take turns, so a change in the machine's speed reaches all.

    Args:
        functions: By name. Each takes a number of calls to make, and waits for them.
        seconds: About how long the slowest one's turn should last.
    """

    def timed(function, calls):
        start = time.perf_counter()
        function(calls)
        return (time.perf_counter() - start) / calls

    for function in functions.values():
        function(3)  # compile
    calls = max(2, round(seconds / max(timed(f, 3) for f in functions.values())))
    turns = [[timed(f, calls) for f in functions.values()] for _ in range(rounds)]
    return dict(zip(functions, map(statistics.median, zip(*turns, strict=True)), strict=True))
