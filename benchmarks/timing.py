"""Timing two pieces of work side by side, and printing the outcome as a row of a Markdown table."""

import time


def seconds(run, repeats=5):
    """The best of several runs, or of all that fit in a twentieth of a second.

    They follow one another at once, as in a user's loop. One pause before them lets the other side's threads stop
    spinning, so that neither side pays for the other.
    """
    time.sleep(0.15)
    times, end = [], time.perf_counter() + 0.05
    while (start := time.perf_counter()) < end or len(times) < repeats:
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_per_sweep(run, repeats=3):
    """Without the set-up: the difference between runs of 12 sweeps and of 2."""
    return (seconds(lambda: run(12), repeats) - seconds(lambda: run(2), repeats)) / 10


def header(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def duration(time_taken):
    if time_taken < 1e-4:
        return f"{1e6 * time_taken:.3g} µs"
    return f"{time_taken:.2f} s" if time_taken >= 1 else f"{1000 * time_taken:.3g} ms"


def compare(work, ours, peers):
    """A row for our time against the fastest of `peers`, a dict of times by name."""
    fastest = min(peers, key=peers.get)
    row(
        work,
        duration(ours),
        f"{fastest}, {duration(peers[fastest])}",
        f"{peers[fastest] / ours:.{2 if peers[fastest] < 0.995 * ours else 1}f}×",
    )
