"""Times `read_tensor` on text files against other readers, and checks that all read the same values."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyttb
from scipy.sparse import coo_array
from timing import duration, header, row, seconds

import hosvd

SHAPE, ENTRIES, DENSE_SHAPE = (40_000, 30_000, 100_000), 4_000_000, (150, 150, 150)


def with_pandas(path, header_lines):
    return pd.read_csv(path, sep=" ", header=None, skiprows=header_lines).iloc[:, -1].to_numpy()


def with_genten(path, is_sparse):
    import pygenten

    return pygenten.import_sptensor(path, 1) if is_sparse else pygenten.import_tensor(path)


# Each gives the values in the file's order. pandas and NumPy give only a table, and check no index.
SPARSE_READERS = {
    "hosvd": lambda path: hosvd.read_tensor(path).data,
    "pandas.read_csv": lambda path: with_pandas(path, 4),
    "numpy.loadtxt": lambda path: np.loadtxt(path, skiprows=4)[:, -1],
    "pyttb": lambda path: pyttb.import_data(path).vals.ravel(),
    "GenTen": lambda path: np.array(with_genten(path, True).vals).ravel(),
}
DENSE_READERS = {
    "hosvd": lambda path: hosvd.read_tensor(path).ravel("F"),
    "pandas.read_csv": lambda path: with_pandas(path, 3),
    "numpy.loadtxt": lambda path: np.loadtxt(path, skiprows=3),
    "pyttb": lambda path: pyttb.import_data(path).data.ravel("F"),
    "GenTen": lambda path: np.array(with_genten(path, False).data).ravel("F"),
}
READERS = {"sparse": SPARSE_READERS, "dense": DENSE_READERS}


def time_reader(kind, name, path):
    read = READERS[kind][name]
    np.testing.assert_allclose(read(path), np.load(f"{path}.npy"), rtol=0 if name == "hosvd" else 1e-12)
    print("\nseconds", seconds(lambda: read(path), 2))


def time_apart(kind, name, path):
    """In a process of its own, since GenTen brings another OpenMP and BLAS."""
    run = subprocess.run([sys.executable, __file__, kind, name, path], capture_output=True, text=True)
    if "\nseconds " not in run.stdout:
        sys.exit(run.stderr)
    return float(run.stdout.partition("\nseconds ")[2].split()[0])


def main():
    rng = np.random.default_rng(0)
    counts = coo_array((np.ones(ENTRIES), tuple(rng.integers(n, size=ENTRIES) for n in SHAPE)), shape=SHAPE)
    counts.sum_duplicates()
    dense = rng.standard_normal(DENSE_SHAPE)
    names = [name for name in SPARSE_READERS if name != "GenTen" or find_spec("pygenten")]
    header("File", *names)
    for kind, x, values in ("sparse", counts, counts.data), ("dense", dense, dense.ravel("F")):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "x.tns")
            hosvd.write_tensor(path, x)
            np.save(f"{path}.npy", values)
            title = f"{kind}, {len(values):,} values, {path.stat().st_size / 1e6:.0f} MB"
            row(title, *(duration(time_apart(kind, name, path)) for name in names))


if __name__ == "__main__":
    time_reader(*sys.argv[1:]) if sys.argv[1:] else main()
