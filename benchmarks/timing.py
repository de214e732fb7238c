"""Timing two pieces of work side by side, and printing the outcome as a row of a Markdown table."""

import time


def seconds(run, repeats=5):
    """The best of several runs, each after a pause in which other pools' idle threads stop spinning."""
    best = float("inf")
    for _ in range(repeats):
        time.sleep(0.15)
        start = time.perf_counter()
        run()
        best = min(best, time.perf_counter() - start)
    return best


def seconds_per_sweep(run, repeats=3):
    """Without the set-up: the difference between runs of 12 sweeps and of 2."""
    return (seconds(lambda: run(12), repeats) - seconds(lambda: run(2), repeats)) / 10


def header(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def duration(time_taken):
    return f"{time_taken:.2f} s" if time_taken >= 1 else f"{1000 * time_taken:.3g} ms"


def compare(work, ours, peers):
    """A row for our time against the fastest of `peers`, a dict of times by name."""
    fastest = min(peers, key=peers.get)
    row(work, duration(ours), f"{fastest}, {duration(peers[fastest])}", f"{peers[fastest] / ours:.1f}×")
