"""Bytes and time of `compress` beside SPERR, SZ3 and TTHRESH, and the time and memory of work on 4 GB.

    python benchmarks/compressing.py [FILE[:VARIABLE] ...]   # bytes, on these fields or on "pines"
    python benchmarks/compressing.py --time [FILE ...]       # time, against SPERR on as many threads
    python benchmarks/compressing.py --streaming             # needs 9 GB of space for temporary files

SPERR and SZ3 come from imagecodecs. TTHRESH, which bounds no single entry, is used if `tthresh` is on the path.
"""

import argparse
import io
import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
from tensorly.datasets import load_indian_pines
from timing import duration, header, row, seconds

import hosvd

# Each bound on the entries is a share of the range, and each on the RMS error a share of the standard deviation.
BOUNDS = ("max_abs_error", 1e-2), ("max_abs_error", 1e-3), ("max_rms_error", 1e-1), ("max_rms_error", 1e-2)
HEADINGS = "Each entry, 1% of the range", "0.1%", "RMS, 10% of the deviation", "1%"
THREADS = 2
SIDE, RANK = 1000, 10


def error_of(back, x, option):
    difference = back.reshape(x.shape).astype(float) - x
    return np.abs(difference).max() if option == "max_abs_error" else np.sqrt(np.mean(difference**2))


def bounds_for(x):
    return [
        (option, share * float(np.ptp(x) if "abs" in option else x.std(dtype=float)))
        for option, share in BOUNDS
    ]


def ours(x, option, bound):
    hosvd.compress(x, file := io.BytesIO(), threads=THREADS, **{option: bound})
    return file.getvalue()


def read_ours(content):
    return hosvd.load(io.BytesIO(content)).to_dense(threads=THREADS)


def sperr(x, option, bound):
    level, mode = (bound, "pwe") if "abs" in option else (20 * np.log10(float(np.ptp(x)) / bound), "psnr")
    chunks = tuple(min(size, 256) for size in x.shape[::-1]) if x.ndim == 3 and x.size > 256**3 else None
    return imagecodecs.sperr_encode(x, level, mode, chunks=chunks, numthreads=THREADS)


def read_sperr(content):
    return imagecodecs.sperr_decode(content, numthreads=THREADS)


def by_sperr(x, option, bound):
    return len(content := sperr(x, option, bound)), read_sperr(content)


def by_sz3(x, option, bound):
    content = imagecodecs.sz3_encode(x, mode="abs", abs=bound if "abs" in option else 2 * bound)
    return len(content), imagecodecs.sz3_decode(content, x.shape, x.dtype)


def by_tthresh(x, option, bound):
    with tempfile.TemporaryDirectory() as folder:
        source, packed, back = (Path(folder, name) for name in ("x.raw", "x.tthresh", "back.raw"))
        x.tofile(source)
        layout = ["-t", "float", "-s", *map(str, x.shape[::-1])]
        command = ["tthresh", "-i", source, *layout, "-r", f"{bound:.20f}", "-c", packed, "-o", back]
        subprocess.run(command, check=True, capture_output=True)
        return packed.stat().st_size, np.fromfile(back, x.dtype)


def peer_bytes(peer, x, option, bound):
    """No peer meets an RMS error closely, so each is aimed again, and its bytes are interpolated at that error."""
    if "abs" in option:
        size, back = peer(x, option, bound)
        assert error_of(back, x, option) <= 1.01 * bound
        return size
    aim, found = bound, {}
    for _ in range(8):
        size, back = peer(x, option, aim)
        found[error := error_of(back, x, option)] = size
        if any(0.85 * bound < each <= bound for each in found) and any(
            bound <= each < 1.2 * bound for each in found
        ):
            break
        aim *= bound / error * (0.97 if error > bound else 1.03)
    errors = sorted(found)
    return np.exp(np.interp(np.log(bound), np.log(errors), np.log([found[error] for error in errors])))


def compare_bytes(name, x):
    cells = []
    for option, bound in bounds_for(x):
        content = ours(x, option, bound)
        assert error_of(read_ours(content), x, option) <= bound
        peers = {"SPERR": by_sperr, "SZ3": by_sz3}
        if "rms" in option and x.ndim > 2 and shutil.which("tthresh"):
            peers["TTHRESH"] = by_tthresh
        sizes = {peer: peer_bytes(code, x, option, bound) for peer, code in peers.items()}
        best = min(sizes, key=sizes.get)
        cells.append(f"{len(content) / 1000:,.1f} kB, **{len(content) / sizes[best]:.2f}** of {best}")
    row(name, *cells)


def there_and_back(write, read, *arguments):
    repeats, made = 3 if arguments[0].size < 1e7 else 1, []
    return np.array(
        [seconds(lambda: made.append(write(*arguments)), repeats), seconds(lambda: read(made[0]), repeats)]
    )


def compare_times(name, x):
    """Each cell has our time to compress, and our share of SPERR's time to compress and to read back."""
    cells = []
    for option, bound in bounds_for(x):
        times = there_and_back(ours, read_ours, x, option, bound)
        shares = times / there_and_back(sperr, read_sperr, x, option, bound)
        cells.append(f"{duration(times[0])}, {shares[0]:.2f} / {shares[1]:.2f}")
    row(name, *cells)


def write_cube(path, steps):
    rng = np.random.default_rng(0)
    first, second, third = rng.standard_normal((3, SIDE, RANK), np.float32)
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (steps, SIDE, SIDE), np.float32, chunks=(1, SIDE, SIDE))
        for step, weights in enumerate(first[:steps]):
            x[step] = second * weights @ third.T + 0.003 * rng.standard_normal((SIDE, SIDE), np.float32)


def read_once(x, folder):
    for start in range(0, len(x), 25):
        x[start : start + 25]


def fit(x, folder):
    assert hosvd.HOSVD(RANK, sequential=True).fit(x).relative_error <= 0.01


def compress_in_norm(x, folder):
    return hosvd.compress(x, folder / "x.npz", max_error=0.01).compressed_bytes


def compress_each_entry(x, folder):
    return hosvd.compress(x, folder / "x.npz", max_abs_error=0.001).compressed_bytes


def write_back(x, folder):
    sys.path.remove(str(Path(__file__).resolve().parent))  # dask would take our sparse.py for the library
    written = hosvd.read_tensor(hosvd.load(folder / "x.npz").to_dense(out=folder / "back.nc"))
    assert all(np.abs(written[step] - x[step]).max() <= 0.001 for step in range(0, len(x), 111))


STREAMED = {
    "Reading it once": read_once,
    "`HOSVD(10, sequential=True)`": fit,
    "`compress(max_error=0.01)`": compress_in_norm,
    "`compress(max_abs_error=0.001)`, a third of the noise": compress_each_entry,
    "Writing that back as netCDF": write_back,
}


def stream(work, folder):
    """One piece of work, in a process of its own."""
    x, sizes = h5py.File(folder / "x.h5")["x"], []
    taken = seconds(lambda: sizes.append(STREAMED[work](x, folder)), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    row(work, duration(taken), f"{peak / 1e6:.0f} MB", f"{sizes[0] / 1e6:,.1f} MB" if sizes[0] else "")


def streaming(folder, steps):
    header(f"{4e-9 * steps * SIDE**2:g} GB of HDF5", "Time", "Peak memory", "Result")
    write_cube(folder / "x.h5", steps)
    for work in STREAMED:
        process = multiprocessing.get_context("spawn").Process(target=stream, args=(work, folder))
        process.start()
        process.join()


def field(argument):
    if argument == "pines":
        return "Indian Pines", load_indian_pines().tensor
    path, _, variable = argument.partition(":")
    return variable or Path(path).stem, np.squeeze(hosvd.read_tensor(path, variable=variable or None)[...])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fields", nargs="*", default=["pines"], help="of two or three modes, without gaps")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--streaming", type=int, nargs="?", const=SIDE, metavar="STEPS", help="of 4 MB each")
    options = parser.parse_args()
    if options.streaming:
        with tempfile.TemporaryDirectory() as folder:
            streaming(Path(folder), min(options.streaming, SIDE))
        return
    header("Field", *HEADINGS)
    for name, x in map(field, options.fields):
        x = np.ascontiguousarray(x, np.float32)
        (compare_times if options.time else compare_bytes)(f"{name}, {' × '.join(map(str, x.shape))}", x)


if __name__ == "__main__":
    main()
