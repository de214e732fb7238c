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

from hosvd import HOOI, HOSVD, compress, read_tensor
from hosvd._arrays.ahead import read_ahead
from hosvd._arrays.libraries import as_lazy
from hosvd._operands.convert import as_operand
from hosvd._runtime.threads import thread_count, thread_scope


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


def test_a_large_tensor_starts_with_a_mode_that_shrinks_it(monkeypatch, rng):
    monkeypatch.setattr("hosvd._operands.blocked.out_of_core.REORDERED_BYTES", 0)
    x = random_cp(rng, (3, 20, 50), 3, noise=0.01)[0]
    model = HOSVD(3, sequential=True).fit(Chunked(x, (1, 1, 1)))
    np.testing.assert_allclose(model.singular_values[2], np.linalg.svd(x.reshape(-1, 50))[1])


@pytest.mark.parametrize("library", ["dask", "xarray"])
def test_the_chunks_of_other_libraries_are_followed(library, rng):
    stored = Chunked(rng.random((24, 25, 24)), (4, 5, 4))
    x = dask.array.from_array(stored, stored.chunks, meta=np.empty((0, 0, 0)))
    HOSVD(2, sequential=True).fit(x if library == "dask" else xarray.DataArray(x))
    assert stored.decodes.max() == 2


def test_reading_ahead_keeps_order_errors_and_threads():
    started = [threading.Event() for _ in range(4)]

    def read(place):
        started[place].set()
        return 6 // (2 - place), thread_count()

    with thread_scope(1):
        blocks = read_ahead(read, range(4))
        assert next(blocks) == (3, 1)
    assert started[1].wait(60)
    assert not started[2].is_set()
    assert next(blocks) == (6, 1)
    with pytest.raises(ZeroDivisionError):
        next(blocks)
    assert not any(thread.name.startswith("hosvd-reader") for thread in threading.enumerate())


def test_only_plain_runs_of_a_read_only_hdf5_file_are_mapped(tmp_path, block_bytes):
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
        assert as_lazy(file["plain"])[0:5, 0:3, 0:4].flags.writeable
    with h5py.File(tmp_path / "x.h5") as file:
        for name, dataset in file.items():
            for region in (
                np.s_[1:3, 0:3, 0:4],
                np.s_[4:5, 1:3, 0:4],
                np.s_[0:2, 0:2, 0:4],
                np.s_[0:4, 0:3, 0:4],
            ):
                np.testing.assert_array_equal(block := as_lazy(dataset)[region], dataset[region])
            assert block.flags.writeable != (name in ("plain", "steps") and sys.platform == "linux")


@pytest.mark.parametrize("opened", [False, True])
def test_blocks_end_where_the_index_of_an_hdf5_file_breaks_its_chunks(opened, tmp_path, block_bytes, rng):
    block_bytes(0)
    x = rng.random((200, 4, 5))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(1, 4, 5))
    with h5py.File(tmp_path / "x.h5") as file:
        assert as_lazy(file["x"]).breaks
        store = as_operand(file["x"] if opened else read_tensor(tmp_path / "x.h5")._array).store
        blocks = [block for _, block in store.blocks("")]
        np.testing.assert_array_equal(np.concatenate(blocks), x)
        assert all(block.flags.writeable != (sys.platform == "linux") for block in blocks)


@pytest.mark.parametrize("call", [HOSVD(2).fit, HOOI(2).fit, functools.partial(compress, max_error=0.1)])
def test_no_read_outlasts_an_interruption(call, monkeypatch, rng):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hosvd._compress.source.LARGEST_STORED_PART", 1000)
    monkeypatch.setattr("hosvd._arrays.scaling.sum_of_squares", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        call(Chunked(rng.random((20, 19, 18)), (4, 4, 4)))
    assert caught.traceback  # which still holds the frames
    assert not any(thread.name.startswith("hosvd-reader") for thread in threading.enumerate())
