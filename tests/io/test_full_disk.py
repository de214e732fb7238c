"""Wherever the space runs out, a writer raises and the old file stays. So does a read-only file."""

import errno
import gc
import io
import os
import stat
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray
from processes import main
from scipy.sparse import coo_array

import hosvd
from hosvd.tags import TagRecommender

CUBE = np.random.default_rng(0).standard_normal((12, 11, 10))
EXACT = hosvd.compress(CUBE, max_error=0)
SAVED = Path(__file__).parents[1] / "saved"


def by_command(line):
    """A writer that runs the command. It raises the error that the command reports."""

    def write(path):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as report:
            status = main([*line.split(), path])
        if status:
            codes = {"File too large": errno.EFBIG, "read-only": errno.EACCES}
            _, _, name, cause = report.getvalue().strip().split(": ", 3)
            raise OSError(next(codes[words] for words in codes if words in cause), cause, name)

    return write


WRITERS = {
    "dense.npy": lambda path: hosvd.write_tensor(path, CUBE),
    "fortran.npy": lambda path: hosvd.write_tensor(path, CUBE.T),
    "strided.npy": lambda path: hosvd.write_tensor(path, CUBE[:, ::2]),
    "dense.npz": lambda path: hosvd.write_tensor(path, CUBE),
    "sparse.npz": lambda path: hosvd.write_tensor(path, coo_array(CUBE)),
    "dense.tns": lambda path: hosvd.write_tensor(path, CUBE),
    "dense.tns.gz": lambda path: hosvd.write_tensor(path, CUBE),
    "sparse.tns": lambda path: hosvd.write_tensor(path, coo_array(CUBE)),
    "frostt.tns": lambda path: hosvd.write_tensor(path, CUBE, format="frostt"),
    "frostt.tns.gz": lambda path: hosvd.write_tensor(path, CUBE, format="frostt"),
    "ktensor.tns": lambda path: hosvd.write_tensor(path, hosvd.load(SAVED / "cp-1.npz")),
    "tucker.npz": lambda path: hosvd.load(SAVED / "tucker-1.npz").save(path),
    "tags.npz": lambda path: hosvd.load(SAVED / "tags-svd-1.npz").save(path),
    "compressed.npz": EXACT.save,
    "blocks.npy": lambda path: EXACT.to_dense(out=path),
    "blocks.h5": lambda path: EXACT.to_dense(out=path),
    "table.csv": by_command("tags recommend tags.npz --user 1 -k 1000 -o"),
    **{
        f"plot.{suffix}": by_command("tucker x.npy -r 1 --plot")
        for suffix in ("png", "jpg", "tiff", "webp", "svg", "svgz", "pdf", "eps")
    },
}


@contextmanager
def room_for(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    np.save(folder / "x.npy", CUBE)
    taggings = pd.DataFrame({"user": 1, "item": 1, "tag": [f"word {n}" for n in range(1000)]})
    TagRecommender("popular").fit(taggings).save(folder / "tags.npz")
    return folder


@pytest.fixture(autouse=True)
def _quick_and_repeatable_plots(inputs, monkeypatch):
    def plain(model, ax):
        ax.set_axis_off()
        ax.plot([0, 1] * 60)  # which makes the picture larger than a small model

    monkeypatch.chdir(inputs)
    monkeypatch.setattr(hosvd.plot, "spectra", plain)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    monkeypatch.setitem(matplotlib.rcParams, "svg.hashsalt", "0")


# After a failed write, NumPy 2.0 leaves its zip file to the garbage collector, which then complains.
@pytest.mark.filterwarnings("ignore:.*ZipFile.__del__:pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("name", "steps"),
    [
        *((name, 3) for name in WRITERS if name == "plot.png" or not name.startswith("plot")),
        *(pytest.param(name, 100, marks=pytest.mark.slow) for name in WRITERS),
    ],
)
def test_a_full_disk(tmp_path, name, steps):
    path = tmp_path / name
    WRITERS[name](path)
    size = path.stat().st_size
    path.write_bytes(b"old")
    for room in {*range(0, size, 1 + size // steps), *range(size - steps, size), max(size - 100, 0)}:
        with pytest.raises(OSError, match=name) as caught, room_for(room):
            WRITERS[name](path)
        assert caught.value.errno == errno.EFBIG
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    with room_for(size):
        WRITERS[name](path)
    assert path.stat().st_size == size
    if name.endswith(".npz"):
        del caught
        gc.collect()


@pytest.mark.parametrize("name", ["x.nc", "x.zarr"])
@pytest.mark.parametrize("room", [0, 3000, 30_000])
def test_a_full_disk_under_xarray_keeps_the_old_file(tmp_path, name, room, rng):
    old, new = (hosvd.compress(xarray.DataArray(x), max_error=0) for x in (CUBE, rng.random((40, 40, 40))))
    path = old.to_dense(out=tmp_path / name)
    with pytest.raises(OSError, match=name), room_for(room):
        new.to_dense(out=path)
    np.testing.assert_array_equal(hosvd.read_tensor(path), CUBE)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("room", [0, 2000])
def test_a_full_disk_under_zarr_leaves_no_folder(tmp_path, room, rng):
    path = EXACT.to_dense(out=tmp_path / "x.zarr")
    many_chunks = hosvd.CP(np.ones(1), [rng.random((size, 1)) for size in (100, 100, 200)])
    with pytest.raises(OSError, match=r"too large.*x\.zarr"), room_for(room):
        many_chunks.to_dense(out=path)
    np.testing.assert_array_equal(hosvd.read_tensor(path), CUBE)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_command_leaves_no_new_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", CUBE)
    with room_for(10):
        assert main(["tucker", "x.npy", "-r", "1", "--factors", "new"]) == 1
    assert os.listdir() == ["x.npy"]
    assert "File too large" in capsys.readouterr().err


def test_a_failure_that_shows_only_when_the_file_is_synced(tmp_path, monkeypatch):
    def over_quota(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "x.npy").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", over_quota)
    with pytest.raises(OSError, match=r"No space.*x\.npy"):
        hosvd.write_tensor(tmp_path / "x.npy", CUBE)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        hosvd.write_tensor(tmp_path / "pipe", CUBE[:2, :2], format="npy")
        np.testing.assert_array_equal(np.load(io.BytesIO(reader.read())), CUBE[:2, :2])


def test_a_plot_that_does_not_fit_leaves_the_old_model_too(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", CUBE)
    command = ["tucker", "x.npy", "-r", "1", "-o", "m.npz", "--plot", "p.svg"]
    assert main(command) == 0
    size = os.path.getsize("p.svg")
    assert os.path.getsize("m.npz") < size - 1
    for name in "m.npz", "p.svg":
        Path(name).write_bytes(b"old")
    with room_for(size - 1):
        assert main(command) == 1
    assert capsys.readouterr().err == "hosvd: error: p.svg: File too large\n"
    assert Path("m.npz").read_bytes() == Path("p.svg").read_bytes() == b"old"


def test_a_table_that_does_not_fit_in_unbuffered_output(tmp_path):
    command = [sys.executable, "-uB", "-m", "hosvd", "tags", "recommend", SAVED / "tags-popular-1.npz"]
    with open(tmp_path / "out.csv", "wb") as out, room_for(30):
        done = subprocess.run([*command, "--user", "u1"], stdout=out, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "File too large" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "name", ["dense.npy", "dense.tns.gz", "tucker.npz", "tags.npz", "table.csv", "plot.svg"]
)
def test_a_read_only_file_is_kept(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=f"read-only.*{name}"):
        WRITERS[name](path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and permission bits")
def test_a_link_leads_to_the_file_whose_permissions_count(tmp_path):
    path, link = tmp_path / "x.npy", tmp_path / "link.npy"
    path.write_bytes(b"old")
    link.symlink_to(path)
    path.chmod(0o440)
    with pytest.raises(PermissionError, match="read-only"):
        hosvd.write_tensor(link, CUBE)
    path.chmod(0o640)
    hosvd.write_tensor(link, CUBE)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)
    np.testing.assert_array_equal(np.load(path), CUBE)


@pytest.mark.parametrize(
    "command",
    ["tucker absent -o", "cp absent -r 2 --plot", "tags fit absent -o", "tags search absent jazz -o"],
)
def test_the_command_refuses_a_read_only_output_before_it_reads(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    Path("kept.png").touch(0o444)
    assert main([*command.split(), "kept.png"]) == 1
    assert capsys.readouterr().err.startswith("hosvd: error: kept.png: the file is read-only")
