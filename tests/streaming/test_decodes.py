"""How often a HOSVD decodes each chunk of an array on disk, and that planning for it costs no accuracy."""

import functools
import math
import sys
import threading
from types import SimpleNamespace

import dask.array
import h5py
import numpy as np
import pytest
import xarray
from oracles import hilbert, random_cp, relative
from processes import threads_in_use

from hosvd import CPD, HOOI, HOSVD, compress, read_tensor


@pytest.fixture(autouse=True)
def _small_blocks(block_bytes):
    block_bytes(1024)


class Chunked:
    def __init__(self, x, chunks):
        self.x, self.shape, self.dtype, self.chunks, self.largest = x, x.shape, x.dtype, chunks, 0
        self.decodes = np.zeros([-(-size // chunk) for size, chunk in zip(x.shape, chunks, strict=True)], int)

    def __getitem__(self, region):
        self.decodes[
            tuple(slice(r.start // c, -(-r.stop // c)) for r, c in zip(region, self.chunks, strict=True))
        ] += 1
        self.largest = max(self.largest, self.x[region].size)
        return self.x[region].copy()


SLOW_CHUNKS = [
    pytest.param(chunks, marks=pytest.mark.slow) for chunks in [(1, 1, 22), (22, 3, 3), (22, 22, 22)]
]


@pytest.mark.parametrize("chunks", [(1, 22, 22), (4, 5, 4), *SLOW_CHUNKS])
@pytest.mark.parametrize("kind", ["single", "smooth", "sketched"])
@pytest.mark.parametrize(("sequential", "most"), [(True, 3), (False, 5)])
def test_the_promised_decodes(chunks, kind, sequential, most, rng):
    x = hilbert(22) if kind == "smooth" else random_cp(rng, (22, 22, 22), 3, np.dtype("f4"), noise=1e-4)[0]
    max_error = 1e-9 if kind == "smooth" else 1e-3
    solver = HOSVD(
        max_error=max_error, sequential=sequential, method="sketch" if kind == "sketched" else "auto"
    )
    model = solver.fit(stored := Chunked(x, chunks))
    assert stored.decodes.max() <= most
    assert stored.largest <= max(x.size / 8, math.prod(chunks))
    assert model.relative_error == pytest.approx(relative(model.to_dense().astype(float), x), rel=1e-2)
    assert model.relative_error <= max_error
    assert max(model.rank) <= max(solver.fit(x).rank) + 1


@pytest.mark.parametrize("sequential", [False, True])
def test_without_room_for_a_copy_the_result_is_the_same(sequential, monkeypatch, rng):
    x, solver = random_cp(rng, (30, 9, 10), 3, noise=0.1)[0], HOSVD(6, sequential=sequential)
    expected = solver.fit(Chunked(x, (1, 9, 10)))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    model = solver.fit(stored := Chunked(x, (1, 9, 10)))
    assert stored.decodes.max() > 2
    assert relative(model.to_dense(), expected.to_dense()) < 1e-10
    assert model.relative_error == pytest.approx(expected.relative_error)


def test_chunks_are_copied_once_rather_than_cut(rng):
    x = random_cp(rng, (20, 19, 18), 2, noise=0.1)[0]
    model = HOSVD(2).fit(stored := Chunked(x, (1, 19, 18)))
    assert stored.decodes.max() == 1
    np.testing.assert_allclose(model.singular_values[0], np.linalg.svd(x.reshape(20, -1), compute_uv=False))


def test_a_large_tensor_starts_with_a_mode_that_shrinks_it(sizes, rng):
    sizes(REORDERED_BYTES=0)
    x = random_cp(rng, (3, 20, 50), 3, noise=0.01)[0]
    model = HOSVD(3, sequential=True).fit(Chunked(x, (1, 1, 1)))
    np.testing.assert_allclose(model.singular_values[2], np.linalg.svd(x.reshape(-1, 50))[1])


@pytest.mark.parametrize("library", ["dask", "xarray"])
def test_the_chunks_of_other_libraries_are_followed(library, rng):
    stored = Chunked(rng.random((24, 25, 24)), (4, 5, 4))
    x = dask.array.from_array(stored, stored.chunks, meta=np.empty((0, 0, 0)))
    HOSVD(2, sequential=True).fit(x if library == "dask" else xarray.DataArray(x))
    assert stored.decodes.max() == 2


def test_reads_run_ahead_one_at_a_time_on_the_threads_allowed(rng):
    class Watched(Chunked):
        def __getitem__(self, region):
            assert reading.acquire(blocking=False)
            if threading.current_thread() is not threading.main_thread() and not ahead:
                ahead.append(threads_in_use())
            reading.release()
            return super().__getitem__(region)

    x, reading, ahead = rng.random((20, 19, 18)), threading.Lock(), []
    assert np.array_equal(HOSVD([None] * 3, threads=1).fit(Watched(x, (4, 4, 4))).core, x)
    assert ahead == [1]


@pytest.fixture
def asked_of_h5py(monkeypatch):
    """The datasets from which values have been read, and not mapped."""
    asked, read = set(), h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda x, region: asked.add(x.name[1:]) or read(x, region)
    )
    return asked


def test_only_plain_runs_of_a_read_only_hdf5_file_are_mapped(asked_of_h5py, tmp_path, block_bytes):
    block_bytes(0)
    x = np.arange(60).reshape(5, 3, 4).astype("i2")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["plain"] = x
        file.create_dataset("steps", data=x, chunks=(2, 3, 4))
        file.create_dataset("cubes", data=x, chunks=(2, 2, 2))
        file.create_dataset("shuffled", data=x, chunks=(1, 3, 4), shuffle=True)
        file.create_dataset("unwritten", x.shape, x.dtype, fillvalue=7)
        file.create_dataset("half written", x.shape, x.dtype, chunks=(1, 3, 4))[::2] = x[::2]
        backwards = file.create_dataset("backwards", x.shape, x.dtype, chunks=(1, 3, 4))
        for step in range(5)[::-1]:
            backwards[step] = x[step]
            file.flush()
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        file.create_dataset("narrow", x.shape, h5py.Datatype(narrow))[...] = -x
        np.testing.assert_array_equal(HOSVD([None] * 3).fit(file["plain"]).core, x)
        assert asked_of_h5py == {"plain"}
        contents = {name: dataset[...] for name, dataset in file.items()}
    for name, values in contents.items():
        stored = read_tensor(tmp_path / "x.h5", variable=name)
        for region in np.s_[1:3], np.s_[4:, 1:], np.s_[:2, :2], np.s_[:4]:
            asked_of_h5py.clear()
            np.testing.assert_array_equal(stored[region], values[region])
        assert bool(asked_of_h5py) != (name in ("plain", "steps") and sys.platform == "linux")


@pytest.mark.parametrize("opened", [False, True])
def test_blocks_end_where_the_index_of_an_hdf5_file_breaks_its_chunks(
    opened, asked_of_h5py, tmp_path, block_bytes, rng
):
    block_bytes(0)
    x, solver = rng.random((200, 4, 5)), CPD(1, method="als", init="random")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(1, 4, 5))
    with h5py.File(tmp_path / "x.h5") as file:
        starts = [file["x"].id.get_chunk_info(step).byte_offset for step in range(len(x))]
        assert np.ptp(np.diff(starts))
        model = solver.fit(file["x"] if opened else read_tensor(tmp_path / "x.h5"))
    assert relative(model.to_dense(), solver.fit(x).to_dense()) < 1e-10
    assert bool(asked_of_h5py) != (sys.platform == "linux")


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, OSError])
@pytest.mark.parametrize("call", [HOSVD(2).fit, HOOI(2).fit, functools.partial(compress, max_error=0.1)])
def test_no_read_outlasts_an_error_in_the_work_or_in_a_read(call, error, sizes, rng):
    class Failing(Chunked):
        def __getitem__(self, region):
            if self.decodes.sum() > 20 and error is not ValueError:
                raise error
            return super().__getitem__(region) * (
                np.nan if self.decodes.sum() > 20 and error is ValueError else 1
            )

    sizes(LARGEST_STORED_PART=1000)
    before = threading.enumerate()
    with pytest.raises(error) as caught:
        call(Failing(rng.random((20, 19, 18)), (4, 4, 4)))
    assert caught.traceback  # which still holds the frames
    assert set(threading.enumerate()) <= set(before)
