"""Measures the distributed and out-of-core solvers against their targets, and checks each result.

    python benchmarks/distributed.py [paper] [scaling] [streaming] [--folder FOLDER]

`scaling` needs mpi4py and `mpiexec`, `streaming` needs h5py and zarr, and both need Linux, for the peak memory.
They write up to 4 GB to a temporary folder. The exit status is 1 if a target is missed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import hosvd

PAPER = {"clusters": 9, "overlap": 10, "grid": (4, 4)}
NOISE = 0.1
RANK = 10
SCALING_SHAPE = (500, 500, 520)
STREAMING_SHAPE = (800, 800, 800)
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
SCALED = {
    "DistributedCPD": lambda comm: hosvd.DistributedCPD(RANK, comm=comm, threads=1),
    "DistributedCPD, 20 ALS sweeps": lambda comm: hosvd.DistributedCPD(
        RANK,
        method="als",
        init=(None, planted_factors(SCALING_SHAPE)),
        max_iter=20,
        tol=0,
        comm=comm,
        threads=1,
    ),
    "DistributedCPD, 2 clusters of 2 x 2": lambda comm: hosvd.DistributedCPD(
        RANK, clusters=2, overlap=10, grid=(2, 2), comm=comm, threads=1
    ),
    "DistributedHOSVD": lambda comm: hosvd.DistributedHOSVD(RANK, comm=comm, threads=1),
}


def verdict(text, met):
    print(f"{'ok    ' if met else 'MISSED'} {text}", flush=True)
    return met


def six_sources(seed):
    rng = np.random.default_rng(seed)
    t = np.arange(100) / 100
    w = 2 * np.pi * t
    waves = [np.sin(3 * w), np.sign(np.sin(5 * w + 0.1)), 2 * (7 * t % 1) - 1, np.cos(11 * w)]
    waves += [np.exp(-3 * t) * np.sin(17 * w), np.sin(20 * w * t + 1)]
    factors = [*rng.standard_normal((2, 20, 6)), np.column_stack(waves)]
    clean = np.einsum("ir,jr,kr->ijk", *factors)
    return factors, clean, clean + NOISE * np.sqrt(np.mean(clean**2)) * rng.standard_normal(clean.shape)


def paper(folder):
    recovered, stitched, ratios, seconds, rounds = 0, 0, [], [], set()
    for seed in range(100):
        factors, clean, noisy = six_sources(seed)
        models = []
        for x, polish in (clean, True), (clean, False), (noisy, True):
            start = time.perf_counter()
            models.append(hosvd.DistributedCPD(6, polish=polish, **PAPER).fit(x))
            seconds.append(time.perf_counter() - start)
            rounds.add(models[-1].report.rounds)
        # A mean over six components this high leaves none below 0.999.
        found = [hosvd.factor_match_score(model, (None, factors)) > 1 - 1e-3 / 6 for model in models[:2]]
        recovered, stitched = recovered + found[0], stitched + found[1]
        errors = [np.linalg.norm(model.to_dense() - clean) for model in (models[2], hosvd.CPD(6).fit(noisy))]
        ratios.append(errors[0] / errors[1])
    return [
        verdict(f"rounds for A, B and C: {rounds}", rounds == {(1, 1, 2)}),
        verdict(
            f"six sources for {recovered} of 100 seeds, {stitched} unpolished", recovered == stitched == 100
        ),
        verdict(f"error at 20 dB over a central fit's: at most {max(ratios):.4f}", max(ratios) <= 1.1),
        verdict(f"a fit: median {np.median(seconds):.3f} s, longest {max(seconds):.3f} s", max(seconds) <= 2),
    ]


def planted_factors(shape):
    return [np.random.default_rng(mode).standard_normal((size, RANK)) for mode, size in enumerate(shape)]


def fill(array, step):
    """With a tensor of rank `RANK`, and noise of `NOISE` times its norm."""
    first, second, third = planted_factors(array.shape)
    rng = np.random.default_rng(9)
    for start in range(0, len(first), step):
        slab = (first[start : start + step, None] * second) @ third.T
        slab += (rng.random(slab.shape) - 0.5) * (NOISE * (12 * RANK) ** 0.5)
        array[start : start + step] = slab


def memory(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def timed_fit(solver, x):
    warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
    start = time.perf_counter()
    model = solver.fit(x)
    figures = {"seconds": time.perf_counter() - start, "peak": memory("VmHWM")}
    assert abs(model.relative_error / NOISE - 1) < 0.03, model
    for found, planted in zip(model.factors, planted_factors(x.shape), strict=True):
        inside = found @ np.linalg.lstsq(found, planted)[0]
        assert np.linalg.norm(inside - planted) < 0.01 * np.linalg.norm(planted)
    return figures


def child(command, *arguments):
    output = subprocess.check_output([*command, sys.executable, __file__, "--job", *arguments], timeout=600)
    return json.loads(output)


def scaling_job(path, name):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    seconds = []
    for _ in range(5):
        comm.Barrier()
        figures = timed_fit(SCALED[name](comm), np.load(path, mmap_mode="r"))
        seconds.append(comm.allreduce(figures["seconds"], MPI.MAX))
    peak = comm.allreduce(figures["peak"], MPI.MAX)
    if comm.rank == 0:
        print(json.dumps({"seconds": min(seconds), "peak": peak}))


def scaling(folder):
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", float, SCALING_SHAPE)
    fill(x, 20)
    x.flush()
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    options = {"method": "als", "init": (None, planted_factors(x.shape)), "max_iter": 10, "tol": 0}
    solvers = [hosvd.CPD(RANK, threads=threads, **options) for threads in (1, 2)]
    one, two = (min(timed_fit(solver, np.asarray(x))["seconds"] for _ in range(3)) for solver in solvers)
    print(f"       what a second core gives here: central ALS is {one / two:.2f}x as fast on 2 threads")
    results = []
    for name in SCALED:
        runs = [child([mpiexec, *LOOPBACK, "-n", count], "scaling", x.filename, name) for count in "12"]
        one, two, held = runs[0]["seconds"], runs[1]["seconds"], runs[1]["peak"] / (x.nbytes / 2)
        text = (
            f"{name} on {x.nbytes / 1e9:.2f} GB: {one:.2f} s on 1 process, {two:.2f} s on 2, {one / two:.2f}x"
        )
        results.append(
            verdict(f"{text}; a process's peak is {held:.2f}x its share", one / two >= 1.6 and held < 1.5)
        )
    return results


def open_stored(path, kind, create=False):
    import h5py
    import zarr

    if kind == "Zarr":
        if create:
            return zarr.create_array(path, shape=STREAMING_SHAPE, chunks=(100, 100, 100), dtype=float)
        return zarr.open_array(path, mode="r")
    return (
        h5py.File(path, "w").create_dataset("x", STREAMING_SHAPE, float) if create else h5py.File(path)["x"]
    )


def streaming_job(path, kind, solver):
    print(json.dumps(timed_fit(getattr(hosvd, solver)(RANK), open_stored(path, kind))))


def streaming(folder):
    results = []
    for kind, solvers in ("HDF5", ["HOSVD", "CPD"]), ("Zarr", ["HOSVD"]):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = str(Path(scratch) / "x")
            fill(open_stored(path, kind, create=True), 100)
            for solver in solvers:
                seconds, peak = child([], "streaming", path, kind, solver).values()
                text = f"{solver} of {8 * np.prod(STREAMING_SHAPE) / 1e9:.1f} GB in {kind}: {seconds:.1f} s"
                results.append(verdict(f"{text}, peak {peak / 1e6:.0f} MB", peak < 1e9))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["paper", "scaling", "streaming"])
    parser.add_argument("--folder", help="where to put the temporary data")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        {"scaling": scaling_job, "streaming": streaming_job}[options.job[0]](*options.job[1:])
        sys.exit()
    met = []
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            met += {"paper": paper, "scaling": scaling, "streaming": streaming}[part](Path(name))
    sys.exit(not all(met))
