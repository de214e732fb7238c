"""Bytes and time of `compress`, and the time and memory of a streamed fit.

    python benchmarks/compressing.py [FIELD.npy ...]   # Indian Pines, and any other fields
    python benchmarks/compressing.py --streaming       # needs 4 GB of space for temporary files

With `tthresh` on the path, each field is compressed to the error that TTHRESH reached, so that the bytes compare.
"""

import argparse
import multiprocessing
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np
from tensorly.datasets import load_indian_pines
from timing import duration, header, row, seconds

import hosvd

ERRORS = 0.1, 0.03, 0.01, 0.001
SIDE, RANK = 1000, 10


def relative(approximation, x):
    return np.linalg.norm(approximation.astype(float) - x) / np.linalg.norm(x.astype(float))


def tthresh(x, error, folder):
    """The error that it reaches, and its bytes."""
    source, packed, back = (folder / name for name in ("x.raw", "x.tthresh", "back.raw"))
    x.tofile(source)
    layout = ["-t", "float" if x.itemsize == 4 else "double", "-s", *map(str, x.shape[::-1])]
    command = ["tthresh", "-i", source, *layout, "-e", str(error), "-c", packed, "-o", back]
    subprocess.run(command, check=True, capture_output=True)
    return relative(np.fromfile(back, x.dtype).reshape(x.shape), x), packed.stat().st_size


def compress(name, x, error, folder):
    path = folder / "x.npz"
    error, peer = tthresh(x, error, folder) if shutil.which("tthresh") else (error, 0)

    def there_and_back():
        hosvd.compress(x, path, max_error=error)
        return np.asarray(hosvd.load(path))

    assert relative(there_and_back(), x) <= error
    ours = seconds(there_and_back, 3)
    plain = seconds(lambda: hosvd.HOSVD(max_error=error / 5, sequential=True).fit(x), 3)
    sizes = f"{path.stat().st_size:,}", f"{peer:,}" if peer else ""
    row(name, f"{error:.2g}", *sizes, duration(ours), f"{ours / plain:.1f}×")


def write_cube(path, chunks):
    rng = np.random.default_rng(0)
    first, second, third = rng.standard_normal((3, SIDE, RANK), np.float32)
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (SIDE,) * 3, np.float32, chunks=chunks)
        for step, weights in enumerate(first):
            x[step] = second * weights @ third.T + 0.003 * rng.standard_normal((SIDE, SIDE), np.float32)


def stream(name, path):
    x = h5py.File(path)["x"]
    reading = seconds(lambda: [x[start : start + 25].size for start in range(0, SIDE, 25)], 2)
    for work, run in [
        ("`HOSVD(10, sequential=True)`", lambda: hosvd.HOSVD(RANK, sequential=True).fit(x)),
        ("`compress(max_error=0.01)`", lambda: hosvd.compress(x, max_error=0.01)),
    ]:
        taken = seconds(lambda run=run: check(run()), 2 if "HOSVD" in work else 1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        row(name, work, duration(taken), duration(reading), f"{taken / reading:.1f}×", f"{peak / 1e6:.0f} MB")


def check(result):
    assert result.relative_error <= 0.01


def streaming(folder):
    header("4 GB of HDF5", "Work", "Time", "Reading it once", "Ratio", "Peak memory so far")
    for name, chunks in ("Contiguous", None), ("A step to a chunk", (1, SIDE, SIDE)):
        write_cube(folder / "x.h5", chunks)
        process = multiprocessing.get_context("spawn").Process(target=stream, args=(name, folder / "x.h5"))
        process.start()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fields", nargs="*", type=Path)
    parser.add_argument("--streaming", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.streaming:
            streaming(Path(folder))
            return
        fields = {"Indian Pines": np.ascontiguousarray(load_indian_pines().tensor, np.float32)}
        header("Field", "Error", "Bytes", "TTHRESH's bytes", "There and back", "Over the HOSVD's time")
        for name, x in (fields | {path.stem: np.load(path) for path in options.fields}).items():
            for error in ERRORS:
                compress(name, x, error, Path(folder))


if __name__ == "__main__":
    main()
