"""Measurements that each need a process of their own, for its peak memory."""

import multiprocessing
import resource
import time
import traceback


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


class Clock:
    """A process's own seconds, which stop while others have their turns."""

    def __init__(self, pipe):
        self.pipe, self.waited = pipe, 0.0

    def now(self):
        return time.perf_counter() - self.waited

    def give_way(self):
        start = time.perf_counter()
        self.pipe.send((False, None))
        self.pipe.recv()
        self.waited += time.perf_counter() - start


def in_turns(functions):
    """Each function's result, by name. They take turns, so a change in speed reaches them all.

    Each is given a `Clock`, in a fork that has this process's imports. No tensor may exist yet.
    """

    def work(function, pipe):
        pipe.recv()
        try:
            pipe.send((True, function(Clock(pipe))))
        except Exception:
            pipe.send((True, RuntimeError(traceback.format_exc())))

    context, running, results = multiprocessing.get_context("fork"), {}, {}
    for name, function in functions.items():
        ours, theirs = context.Pipe()
        process = context.Process(target=work, args=(function, theirs), daemon=True)
        process.start()
        theirs.close()
        running[name] = ours, process
    while running:
        for name, (pipe, process) in list(running.items()):
            pipe.send(None)
            finished, results[name] = pipe.recv()
            if isinstance(results[name], Exception):
                raise results[name]
            if finished:
                process.join()
                del running[name]
    return results
