"""Fits inside a program that does other work too, where waiting threads compete for the cores."""

import functools
import operator
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import hosvd

from .common import Benchmark, low_rank, normal

SOLVERS = "HOSVD", "CPD"
CORES = os.cpu_count()


# Each setting yields a function that makes a list of calls in its own way, and returns their results.
@contextmanager
def in_turn_with_numpy():
    square = normal((300, 300))
    yield lambda calls: [(call(), square @ square)[0] for call in calls]


@contextmanager
def beside_a_busy_process():
    spin = "import time\nwhile time.process_time() < 600: pass"  # so it ends even if we are killed
    with subprocess.Popen([sys.executable, "-c", spin]) as busy:
        try:
            yield lambda calls: [call() for call in calls]
        finally:
            busy.kill()


@contextmanager
def in_joblib_workers():
    import joblib

    with joblib.Parallel(CORES) as parallel:
        yield lambda calls: parallel(joblib.delayed(call)() for call in calls)
    joblib.externals.loky.get_reusable_executor().shutdown()  # or the workers would outlive a benchmark


@contextmanager
def in_a_thread_pool():
    with ThreadPoolExecutor(CORES) as pool:
        yield lambda calls: list(pool.map(operator.call, calls))


SETTINGS = {
    "numpy": in_turn_with_numpy,
    "busy": beside_a_busy_process,
    "joblib": in_joblib_workers,
    "pool": in_a_thread_pool,
}


def repeated_fits(run, solver, x, count, threads):
    return run([functools.partial(getattr(hosvd, solver)(5, threads=threads).fit, x)] * count)


class Crowded(Benchmark):
    param_names = ("setting",)
    params = (list(SETTINGS),)

    def setup(self, setting):
        self.x, self.stack = low_rank((100,) * 3, 5, 0.1), ExitStack()
        self.run = self.stack.enter_context(SETTINGS[setting]())
        self.time_default_threads(setting)  # starts any workers

    def teardown(self, setting):
        self.stack.close()

    def time_default_threads(self, setting):
        for solver in SOLVERS:
            repeated_fits(self.run, solver, self.x, 6, None)
