"""Arrays on disk, with blocks made small enough that little tensors have many."""

import tracemalloc

import dask.array
import h5py
import numpy as np
import pytest
import zarr
from oracles import hilbert, random_cp, relative, spectrum, tolerance, with_noise

from hosvd import CPD, HOOI, HOSVD, DistributedCPD, DistributedHOSVD


@pytest.fixture
def small_blocks(block_bytes):
    block_bytes(1024)


class OnDisk:
    """Has a shape, a type and slices, and no more."""

    def __init__(self, x):
        self.x, self.shape, self.dtype, self.reads = x, x.shape, x.dtype, []

    def __getitem__(self, key):
        self.reads.append(self.x[key].size)
        return self.x[key].copy()


@pytest.fixture(params=["map", "Fortran map", "HDF5", "chunked HDF5", "Zarr"])
def store(request, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:

        def stored(x):
            if request.param == "Zarr":
                return zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(7, 6, 8))
            if "HDF5" in request.param:
                return file.create_dataset(
                    "x", data=x, chunks=(4, 5, 3) if "chunked" in request.param else None
                )
            np.save(tmp_path / "x.npy", np.asarray(x, order="F" if "Fortran" in request.param else "C"))
            return np.load(tmp_path / "x.npy", mmap_mode="r")

        yield stored


@pytest.mark.usefixtures("small_blocks")
def test_every_kind_of_file(store, rng):
    x = np.round(1000 * random_cp(rng, (13, 11, 15), 3)[0]).astype(">i4")
    stored = store(x)
    for solver in HOSVD(3), CPD(3), DistributedHOSVD(3), DistributedCPD(3, clusters=2, grid=(2, 1)):
        assert relative(solver.fit(stored).to_dense(), solver.fit(x).to_dense()) < 1e-8


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("shape", [(18, 19, 20), (2, 60, 50), (500, 3, 4), (7, 8, 9, 10), (90, 70)])
@pytest.mark.parametrize(
    "solver",
    [HOSVD(2), HOSVD(max_error=0.02, sequential=True), HOOI(2), CPD(2)],
    ids=lambda s: type(s).__name__,
)
def test_solvers_give_the_model_that_they_do_in_memory(solver, shape, dtype, rng):
    x = random_cp(rng, shape, 2, dtype, noise=0.01)[0]
    model, expected = solver.fit(stored := OnDisk(x)), solver.fit(x)
    assert (model.dtype, model.rank) == (dtype, expected.rank)
    assert relative(model.to_dense(), expected.to_dense()) < max(1e-7, tolerance(dtype, 1000))
    assert model.relative_error == pytest.approx(expected.relative_error, rel=1e-4)
    assert max(stored.reads) <= x.size / 8


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_tiny_singular_values_and_errors_keep_their_accuracy(scale):
    x = hilbert(24) * scale
    model = HOSVD((None, 24, 24), max_error=1e-12).fit(OnDisk(x))
    values = np.linalg.svd(x.reshape(24, -1) / scale, compute_uv=False)
    np.testing.assert_allclose(model.singular_values[1] / scale, values, rtol=0, atol=1e-14 * values[0])
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), abs=1e-14)
    assert model.relative_error <= 1e-12


@pytest.mark.usefixtures("small_blocks")
def test_cpd_reads_a_stack_of_frames_only_in_whole_frames(rng):
    x = random_cp(rng, (96, 10, 11), 2)[0]
    stored = OnDisk(x)
    stored.chunks = 1, 10, 11
    assert relative(CPD(2).fit(stored).to_dense(), x) < 1e-12
    assert all(size % 110 == 0 for size in stored.reads)


def test_a_long_mode_and_the_memory_that_it_takes(rng):
    x = random_cp(rng, (2100, 44, 45), 3, noise=0.01)[0]
    tracemalloc.start()
    model = HOSVD(3).fit(OnDisk(x))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert relative(model.to_dense(), HOSVD(3).fit(x).to_dense()) < 1e-7
    assert peak < x.nbytes / 2


@pytest.mark.usefixtures("small_blocks")
def test_zeros_progress_and_new_slices(rng, capsys):
    assert HOSVD(2, progress=True).fit(OnDisk(np.zeros((200, 3, 4)))).relative_error == 0
    assert "block" in capsys.readouterr().err
    x = random_cp(rng, (30, 9, 10), 2)[0]
    for model in CPD(2).fit(x * 1j), HOSVD(2).fit(x):
        assert relative(model.project(OnDisk(x)), model.project(x)) < 1e-12


@pytest.mark.usefixtures("small_blocks")
def test_the_first_bad_value_is_named(store):
    x = np.ones((13, 11, 15))
    x[5, 10, 14], x[6, 0, 0] = np.nan, np.inf
    with pytest.raises(ValueError, match=r"NaN at index \(5, 10, 14\)"):
        HOSVD(2).fit(store(x))


def test_masks_are_honoured_or_refused(block_bytes, rng):
    block_bytes(8000)
    x = random_cp(rng, (10, 11, 12), 2)[0]
    seen = rng.random(x.shape) < 0.9
    start = CPD(2, starts=1).fit(OnDisk(x * seen), mask=seen)
    assert relative(start.to_dense(), x) < 1e-6
    filled = np.ma.array(np.where(seen, x, -9999.0), mask=~seen)
    slices = [dask.array.from_array(part) for part in filled]
    for lazy in OnDisk(filled), dask.array.from_array(filled, chunks=7), slices, list(map(OnDisk, filled)):
        for solver in CPD(2, init=start), *(DistributedCPD(2, init=start, grid=g) for g in (None, (2, 1))):
            assert relative(solver.fit(lazy).to_dense(), x) < 1e-6
        for solver in HOSVD(2), DistributedHOSVD(2):
            with pytest.raises(ValueError, match="masked values"):
                solver.fit(lazy)
    assert relative(CPD(2).fit(x * seen, mask=dask.array.from_array(seen)).to_dense(), x) < 1e-6


def test_a_fit_with_gaps_on_disk_finds_its_start_on_a_sample(block_bytes, rng):
    block_bytes(1 << 19)
    x = random_cp(rng, (60, 60, 60), 2)[0]
    seen = rng.random(x.shape) < 0.8
    stored = OnDisk(with_noise(rng, x, 0.1))
    assert relative(CPD(2).fit(stored, mask=seen).to_dense(), x) < 0.01
    assert sum(stored.reads) < 60 * x.size


def test_a_list_of_memory_maps_is_streamed(tmp_path, rng):
    x = random_cp(rng, (40, 300, 400), 2)[0]
    for index, part in enumerate(x):
        np.save(tmp_path / f"{index}.npy", part)
    maps = [np.load(tmp_path / f"{index}.npy", mmap_mode="r") for index in range(len(x))]
    tracemalloc.start()
    model = HOSVD(2, threads=1).fit(maps)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert relative(model.to_dense(), x) < 1e-12
    assert relative(model.project(maps[:2]), model.factors[0][:2]) < 1e-12


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("mode", ["c", "r+"])
def test_changes_to_a_map_are_used_and_kept(mode, tmp_path, rng):
    x = random_cp(rng, (10, 11, 12), 2)[0]
    np.save(tmp_path / "x.npy", np.zeros_like(x))
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    mapped[:] = x
    assert relative(HOSVD(2).fit(mapped[1:]).to_dense(), x[1:]) < 1e-12
    np.testing.assert_array_equal(mapped, x)


@pytest.mark.parametrize("seed", range(40))
def test_blocks_of_any_size_and_chunks_count_each_entry_once(seed, block_bytes):
    rng = np.random.default_rng(seed)
    shape, limit = rng.integers(1, 10, rng.integers(2, 5)), rng.integers(1, 200)
    block_bytes(8 * limit)
    stored = OnDisk(x := rng.standard_normal(shape))
    stored.chunks = tuple(rng.integers(1, shape + 1).tolist())
    for mode, values in enumerate(HOSVD(1).fit(stored).singular_values):
        assert relative(values, spectrum(x, mode)) < 1e-12
    assert max(stored.reads) <= max(2 * limit, x.size / 8, 4 * np.prod(stored.chunks), x.size / shape.max())


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("shape", [(30, 31, 32), (400, 9, 10)])
@pytest.mark.parametrize("options", [{"rank": 3}, {"max_error": 0.03, "sequential": True}])
def test_a_sketch_is_a_sum_over_blocks(shape, options, dtype, rng):
    x = random_cp(rng, shape, 3, dtype, noise=0.01)[0]
    solver = HOSVD(**options, method="sketch")
    model = solver.fit(stored := OnDisk(x))
    assert len(model.singular_values[0]) == 3
    assert relative(model.to_dense(), solver.fit(x).to_dense()) < max(1e-7, tolerance(dtype, 1000))
    assert max(stored.reads) <= x.size / 8


def test_the_default_sketches_only_to_save_passes(rng):
    def passes(x, method):
        HOSVD(3, sequential=True, method=method).fit(stored := OnDisk(x))
        return sum(stored.reads) / x.size

    cube, long = (random_cp(rng, shape, 3, noise=0.01)[0] for shape in [(130, 130, 130), (2000, 30, 30)])
    assert passes(cube, "auto") == passes(cube, "exact") == 2
    assert passes(long, "auto") == 3 < passes(long, "exact")
