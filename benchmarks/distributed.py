"""Measures the distributed and out-of-core solvers against their targets, and checks each result.

    python benchmarks/distributed.py [paper] [traffic] [scaling] [sparse] [streaming] [--folder FOLDER]

`scaling` and `sparse` need mpi4py and `mpiexec`, and `streaming` h5py and zarr. All three need Linux, for the peak
memory. `sparse` takes 6 GB of that, and the others write up to 4 GB to a temporary folder.
The exit status is 1 if a target is missed.
"""

import argparse
import functools
import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array

import hosvd

PAPER = {"clusters": 9, "overlap": 10, "grid": (4, 4)}
NOISE = 0.1
RANK = 10
SCALING_SHAPE = (500, 500, 520)
STREAMING_SHAPE = (800, 800, 800)
LOOPBACK = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
SCALED = {"DistributedCPD": hosvd.DistributedCPD, "DistributedHOSVD": hosvd.DistributedHOSVD}
SPARSE_SHAPE, SPARSE_ENTRIES = (400_000, 200_000, 100_000), 40_000_000
SPARSE = {
    "10 ALS sweeps": functools.partial(
        hosvd.DistributedCPD, 16, method="als", init="random", max_iter=10, tol=0
    ),
    "HOSVD": functools.partial(hosvd.DistributedHOSVD, RANK),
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
    """The fits with losses lose a fifth of their messages."""
    own_path = {"method": "als", "init": "random", "polish": False, "tol": 1e-5, "max_iter": 200}
    ways = {"by default": {}, "with losses": {"drop": 0.2}}
    ways["by the paper's own path, with losses"] = own_path | {"drop": 0.2}
    recovered, ratios, sent, seconds, rounds = dict.fromkeys(ways, 0), {True: [], False: []}, [], [], set()
    warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
    for seed in range(100):
        factors, clean, noisy = six_sources(seed)
        for name, options in ways.items():
            model = hosvd.DistributedCPD(6, rng=seed, **PAPER, **options).fit(clean)
            # A mean over six components this high leaves none below 0.999.
            recovered[name] += hosvd.factor_match_score(model, (None, factors)) > 1 - 1e-3 / 6
        central = hosvd.CPD(6).fit(noisy).relative_error
        for polish in False, True:
            start = time.perf_counter()
            model = hosvd.DistributedCPD(6, polish=polish, **PAPER).fit(noisy)
            ratios[polish].append(model.relative_error / central)
            seconds.append(time.perf_counter() - start)
            sent.append(model.report.bytes / noisy.nbytes)
        rounds.add(model.report.rounds)
    worst, unpolished = max(ratios[True]), max(ratios[False])
    return [
        verdict(f"rounds for A, B and C: {rounds}", rounds == {(1, 1, 2)}),
        *(
            verdict(f"six sources {name}: {count} of 100 seeds", count == 100)
            for name, count in recovered.items()
        ),
        verdict(
            f"error at 20 dB over a central fit's: at most {worst:.5f}, {unpolished:.5f} unpolished",
            unpolished < 1.001,
        ),
        verdict(
            f"bytes sent over the tensor's: median {np.median(sent):.1f}, most {max(sent):.1f}",
            max(sent) < 47,
        ),
        verdict(f"a fit: median {np.median(seconds):.3f} s, longest {max(seconds):.3f} s", max(seconds) <= 2),
    ]


def traffic(folder):
    """Counts the bytes into the busiest process in one sweep. The processes are threads, so this needs no MPI."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import wire

    rng, results = np.random.default_rng(0), []
    warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
    scattered = coo_array(
        (rng.random(400_000), tuple(rng.integers(4000, size=(3, 400_000)))), shape=(4000,) * 3
    )
    for name, x, rank in ("sparse", scattered, 16), ("dense", rng.random((256, 256, 256), np.float32), 32):
        factors = rank * sum(x.shape) * x.dtype.itemsize
        ratios = {count: wire.busiest_in_a_sweep(count, x, rank) / factors for count in (4, 8, 16, 32, 64)}
        text = ", ".join(f"{ratio:.2f} on {count}" for count, ratio in ratios.items())
        met = max(ratios.values()) <= ratios[4]
        results.append(verdict(f"{name}: the busiest process receives, over the factors' size, {text}", met))
    return results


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


def on_processes(count, *arguments):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    return child([mpiexec, *LOOPBACK, "-n", str(count)], *arguments)


def scaling_job(path, name, threads):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    seconds = []
    for _ in range(3):
        comm.Barrier()
        figures = timed_fit(SCALED[name](RANK, comm=comm, threads=int(threads)), np.load(path, mmap_mode="r"))
        seconds.append(comm.allreduce(figures["seconds"], MPI.MAX))
    peak = comm.allreduce(figures["peak"], MPI.MAX)
    if comm.rank == 0:
        print(json.dumps({"seconds": min(seconds), "peak": peak}))


def scaling(folder):
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", float, SCALING_SHAPE)
    fill(x, 20)
    x.flush()
    results = []
    for name in SCALED:
        runs = [
            on_processes(count, "scaling", x.filename, name, threads)
            for count, threads in ((1, "1"), (1, "2"), (2, "1"))
        ]
        (one, threaded, two), held = (run["seconds"] for run in runs), runs[2]["peak"] / (x.nbytes / 2)
        text = (
            f"{name} on {x.nbytes / 1e9:.2f} GB: {one:.2f} s on 1 process, {two:.2f} s on 2, {one / two:.2f}x, where a "
            f"second thread gives {one / threaded:.2f}x; a process's peak is {held:.2f}x its share"
        )
        results.append(verdict(text, threaded / two >= 0.9 and held < 1.5))
    return results


def sparse_entries(halves):
    """These halves of the tensor along its first mode, as one block. In each mode a few indices are very popular."""
    length, count = SPARSE_SHAPE[0] // 2, SPARSE_ENTRIES // 2
    points = np.empty((3, len(halves), count), np.int32)
    for place, half in enumerate(halves):
        rng = np.random.default_rng(half)
        for indices, size in zip(points, (length, *SPARSE_SHAPE[1:]), strict=True):
            indices[place] = size * rng.random(count, np.float32) ** 3
        points[0, place] += place * length
    shape = length * len(halves), *SPARSE_SHAPE[1:]
    block = coo_array((np.ones(count * len(halves)), tuple(points.reshape(3, -1))), shape=shape)
    return hosvd.LocalBlock(block, (length * halves[0], 0, 0), SPARSE_SHAPE)


def sparse_job(name):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    block = sparse_entries([0, 1] if comm.size == 1 else [comm.rank])
    warnings.simplefilter("ignore", hosvd.ConvergenceWarning)
    seconds = []
    for _ in range(3):
        comm.Barrier()
        start = time.perf_counter()
        error = SPARSE[name](comm=comm, threads=1).fit(block).relative_error
        seconds.append(comm.allreduce(time.perf_counter() - start, MPI.MAX))
    peak = comm.allreduce(memory("VmHWM"), MPI.MAX)
    if comm.rank == 0:
        print(json.dumps({"seconds": min(seconds), "peak": peak, "error": error}))


def sparse(folder):
    results = []
    for name in SPARSE:
        one, two = (on_processes(count, "sparse", name) for count in (1, 2))
        assert abs(one["error"] - two["error"]) < 1e-7, (one, two)
        gain, held = one["seconds"] / two["seconds"], two["peak"] / one["peak"]
        text = (
            f"sparse {name}: {one['seconds']:.1f} s on 1 process, {two['seconds']:.1f} s on 2, "
            f"{gain:.2f}x; a process's peak is {held:.0%} of one's {one['peak'] / 1e9:.1f} GB"
        )
        results.append(verdict(text, gain >= 1.5 and held < 0.65))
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


PARTS = {"paper": paper, "traffic": traffic, "scaling": scaling, "sparse": sparse, "streaming": streaming}
JOBS = {"scaling": scaling_job, "sparse": sparse_job, "streaming": streaming_job}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--folder", help="where to put the temporary data")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        JOBS[options.job[0]](*options.job[1:])
        sys.exit()
    met = []
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            met += PARTS[part](Path(name))
    sys.exit(not all(met))
