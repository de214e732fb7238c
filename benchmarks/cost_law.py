"""Time against size and threads, for the law O(s n^(d+1) / p) of Shah, Wieser and Bry. Draws docs/cost-law.svg."""

import os
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from asv.common import low_rank, normal
from timing import header, row, seconds

import hosvd

THREADS = [2**power for power in range(os.cpu_count().bit_length())]


def plain_jacobi(size, threads):
    a = normal((size, size))
    run = partial(hosvd.svd, a, precondition=False, threads=threads)
    assert np.allclose(run()[1], np.linalg.svd(a, compute_uv=False))
    return seconds(run, 2)


def decomposition(order, size, threads):
    run = partial(hosvd.HOSVD(8, threads=threads).fit, low_rank((size,) * order, 8, 0.01))
    assert run().relative_error < 0.0101
    return seconds(run, 3)


SERIES = [
    ("Hestenes' method, n²", 3, plain_jacobi, [256, 384, 512, 768, 1024]),
    ("HOSVD, n³", 4, partial(decomposition, 3), [100, 150, 200, 300, 400]),
    ("HOSVD, n⁴", 5, partial(decomposition, 4), [32, 48, 64, 80, 96]),
]

if __name__ == "__main__":
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    header(
        "Work", "n", "Exponent in the law", "Measured", f"Speed-up on {THREADS[-1]} threads at the largest n"
    )
    for panel, (name, power, measure, sizes) in zip(panels, SERIES, strict=True):
        times = np.array([[measure(size, threads) for size in sizes] for threads in THREADS])
        exponent = np.polyfit(np.log(sizes), np.log(times[0]), 1)[0]
        row(
            name,
            f"{sizes[0]} to {sizes[-1]}",
            power,
            f"{exponent:.1f}",
            f"{times[0, -1] / times[-1, -1]:.2f}×",
        )
        for threads, line in zip(THREADS, times, strict=True):
            panel.loglog(sizes, line, "o-", label=f"p = {threads}")
        panel.loglog(sizes, times[0, -1] * (np.array(sizes) / sizes[-1]) ** power, "k:", label=f"$n^{power}$")
        panel.set(title=name, xlabel="n", ylabel="seconds")
        panel.set_xticks(sizes, sizes)
        panel.set_xticks([], minor=True)
        panel.legend()
    plt.rcParams["svg.fonttype"] = "none"
    figure.savefig(
        Path(__file__).resolve().parents[1] / "docs/cost-law.svg", metadata={"Date": None, "Creator": None}
    )
