"""The promises of `compress`: its error, its bytes and its types."""

import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import xarray
from oracles import relative
from tensorly.datasets import load_indian_pines

import hosvd


def true_error(field, x):
    wide = np.result_type(x, float)
    return relative(np.asarray(field).astype(wide), x.astype(wide))


@pytest.mark.parametrize("max_error", [0.9, 0.03, 1e-4, 1e-6, 1e-11, 1e-14, 0])
def test_the_error_is_met_and_reported(waves, dtype, max_error, tmp_path):
    x = (waves + 1j * waves[::-1] if dtype.kind == "c" else waves).astype(dtype)
    made = hosvd.compress(x, tmp_path / "x.npz", max_error=max_error)
    field = hosvd.load(tmp_path / "x.npz")
    back = np.asarray(field)
    assert (back.dtype, back.shape) == (field.dtype, field.shape) == (x.dtype, x.shape)
    assert true_error(field, x) == pytest.approx(field.relative_error, rel=1e-4, abs=1e-300)
    assert field.relative_error == made.relative_error <= max_error
    assert field.largest_error == pytest.approx(np.abs(back - x).max(), rel=1e-4)
    if 1e-6 <= max_error <= 0.03:
        assert field.relative_error > 0.85 * max_error


def test_fewer_bytes_than_tthresh_on_a_real_cube(tmp_path):
    """TTHRESH writes 61,410 bytes for this error."""
    x = load_indian_pines().tensor.astype(np.float32)
    assert true_error(hosvd.compress(x, tmp_path / "x.npz", max_error=0.03), x) <= 0.03
    assert (tmp_path / "x.npz").stat().st_size < 39_000


@pytest.mark.parametrize("shape", [(400, 8, 6), (100, 100), (3000, 3), (20, 21, 22)])
def test_noise_costs_about_its_entropy(shape, rng):
    """Uniform rounding of Gaussian noise to 0.1% takes 10.2 bits."""
    field = hosvd.compress(rng.standard_normal(shape).astype(np.float32), max_error=1e-3)
    assert 8 * field.compressed_bytes / field.size < 11


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4"])
def test_what_does_not_compress_does_not_grow(dtype, rng):
    x = rng.integers(0, 100, (30, 20, 10, 4), np.uint8).view(dtype)
    field = hosvd.compress(x, max_error=1e-9)
    assert field.compressed_bytes <= x.nbytes
    assert true_error(field, x) <= 1e-9


def test_a_few_spikes_are_stored_exactly(rng):
    x = np.where(rng.random((30, 40, 50)) < 0.002, 7.5, 0)
    field = hosvd.compress(x, max_error=0.01)
    assert field.relative_error == 0
    assert field.compressed_bytes < 2000


@pytest.mark.parametrize("max_error", [0.05, 2e-3])
@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i4", "i8", "u8", "f2", ">f4", "?"])
def test_types_are_kept_and_never_wrap_round(waves, dtype, max_error):
    dtype = np.dtype(dtype)
    x = waves > 0 if dtype.kind == "b" else np.clip(0.5 + waves, 0, 1)  # it rests at both ends of the range
    if dtype.kind in "iuf":
        x = x * float((np.finfo if dtype.kind == "f" else np.iinfo)(dtype).max) * (1 - 2e-16)
    x = x.astype(dtype)
    field = hosvd.compress(x, max_error=max_error)
    assert np.asarray(field).dtype == dtype.newbyteorder("=")
    assert true_error(field, x) == pytest.approx(field.relative_error, rel=1e-4)
    assert field.relative_error <= max_error
    assert field.compressed_bytes < 0.7 * x.nbytes


@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1e-250), ("f8", 1e250), ("f4", 1e-30), ("f4", 1e38)])
@pytest.mark.parametrize("standardize", [None, 0])
def test_scale_changes_nothing(waves, dtype, scale, standardize):
    x, options = (waves * scale).astype(dtype), {"max_error": 0.01, "standardize": standardize}
    field = hosvd.compress(x, **options)
    assert relative(np.asarray(field).astype(float) / scale, waves) <= 0.01
    assert field.compressed_bytes == pytest.approx(hosvd.compress(waves, **options).compressed_bytes, rel=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1, 1), (2, 3), (3, 1, 40, 1), (3,) * 7])
@pytest.mark.parametrize("standardize", [None, -1])
def test_odd_shapes_and_constants(shape, standardize, rng):
    for x in rng.standard_normal(shape), np.zeros(shape), np.full(shape, 0.1), np.full(shape, 1e-320):
        field = hosvd.compress(x, max_error=0.1, standardize=standardize)
        peak = np.abs(x).max() or 1
        assert np.linalg.norm(np.asarray(field) / peak - x / peak) <= 0.1 * np.linalg.norm(x / peak)


def test_the_data_is_not_changed_and_any_layout_is_taken(waves):
    for x in np.asfortranarray(waves), waves[::-1, ::2].transpose(1, 2, 0), np.ma.masked_less(waves, -0.9):
        before = x.copy()
        back = np.asarray(hosvd.compress(x, max_error=0.01))
        assert np.sqrt(np.sum((back - x) ** 2) / np.sum(x**2)) <= 0.01
        np.testing.assert_array_equal(np.asarray(x), np.asarray(before))


def test_every_instruction_set_reads_the_same_values(waves, every_isa, tmp_path):
    x = waves.astype(np.float32)
    expected = np.asarray(hosvd.compress(x, tmp_path / "x.npz", max_error=1e-4))
    for _ in every_isa:
        field = hosvd.load(tmp_path / "x.npz")
        assert relative(field.to_dense(threads=1), expected) < 1e-6
        assert true_error(field, x) <= 1e-4


@pytest.fixture
def weather(waves):
    """Time, variable and space: a wind, a pressure, a trace gas and a constant."""
    return np.stack([10 * waves, 101_325 + 120 * waves[::-1], 1e-6 + 1e-7 * waves**2, 0 * waves + 0.1], 1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("in_parts", [False, True])
def test_variables_of_different_scales_all_survive(weather, dtype, in_parts, request):
    if in_parts:
        request.getfixturevalue("small_parts")
    x = weather.astype(dtype) * (1 + 2j if dtype == "c16" else 1)
    field = hosvd.compress(x, max_error=2e-3, standardize=1)
    wide = x.astype(np.result_type(x, float))
    errors = [np.sqrt(np.mean(np.abs(field[:, v] - wide[:, v]) ** 2)) / wide[:, v].std() for v in range(3)]
    np.testing.assert_allclose(field.slice_errors, [*errors, 0], rtol=1e-2)
    assert 1.6e-3 < field.relative_error == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-2)
    assert field.relative_error <= 2e-3
    np.testing.assert_array_equal(field[:, 3], x[:, 3])


def test_standardising_keeps_the_bound_on_the_data_itself(waves, rng):
    """The large variable is the hard one, and would take most of the standardised error."""
    x = np.stack([1000 * rng.standard_normal(waves.shape), *[waves] * 5])
    assert true_error(hosvd.compress(x, max_error=0.02, standardize=0), x) <= 0.02


def test_names_and_labels_are_kept(weather, tmp_path):
    x = xarray.DataArray(weather, {"variable": ["u", "p", "gas", "one"]}, ["time", "variable", "y", "x"])
    hosvd.compress(x.chunk(time=5), tmp_path / "x.npz", max_error=1e-3, standardize="variable")
    field = hosvd.load(tmp_path / "x.npz")
    assert (field.dims, field.standardized) == (x.dims, 1)
    assert hosvd.HOSVD(2).fit(field).dims == x.dims
    back = field.to_xarray()
    xarray.testing.assert_identical(back.coords.to_dataset(), x.coords.to_dataset())
    part = {"variable": ["gas", "p"], "time": 3, "x": [5, 1, 1]}
    assert not back.sel(part).variable._in_memory
    xarray.testing.assert_allclose(back.sel(part), x.sel(part), rtol=1e-3)
    xarray.testing.assert_allclose(back.chunk(y=7)[::-2].compute(), back[::-2], rtol=1e-12)
    np.testing.assert_array_equal(xarray.DataArray(field, dims=x.dims), np.asarray(field))


@pytest.mark.parametrize("standardize", [None, 0])
@pytest.mark.parametrize("dtype", ["f4", "i2", "c16"])
@pytest.mark.parametrize("max_error", [0.01, 0])
def test_gaps_do_not_count_and_read_as_nan(waves, dtype, standardize, max_error, rng):
    x, known = (3000 * waves).astype(dtype), rng.random(waves.shape) > 0.05
    known[:, :8, :9] = known[5] = False
    field = hosvd.compress(
        np.where(known, x, -9999), max_error=max_error, mask=known, standardize=standardize
    )
    back = np.asarray(field)
    assert field.has_gaps
    assert back.dtype == np.result_type(x, np.float32)
    np.testing.assert_array_equal(np.isnan(back), ~known)
    assert 0.8 * max_error <= relative(back[known], x[known].astype(back.dtype)) <= max_error
    assert not max_error or field.compressed_bytes < x.size / 2


def test_nothing_but_gaps():
    field = hosvd.compress(np.ma.masked_all((4, 50)), max_error=0.1)
    assert np.isnan(field).all()


@pytest.mark.usefixtures("small_parts")
def test_parts_hold_whole_chunks_and_share_the_error(waves):
    class Chunked:
        shape, dtype, chunks, reads = waves.shape, waves.dtype, (1, 20, 36), np.zeros(12)

        def __getitem__(self, region):
            self.reads[region[0]] += 1
            return x[region]

    x = waves * (np.arange(12) > 3)[:, None, None]
    field = hosvd.compress(Chunked(), max_error=1e-3)
    assert field.chunks == (4, 20, 36)
    assert set(Chunked.reads) == {2}
    assert 0.95e-3 < true_error(field, x) <= 1e-3


@pytest.mark.parametrize("in_parts", [False, True])
def test_nan_is_refused_with_its_index(waves, in_parts, request, tmp_path):
    if in_parts:
        request.getfixturevalue("small_parts")
    waves[9, 17, 30] = np.nan
    with pytest.raises(ValueError, match=r"NaN at index \(9, 17, 30\).*mask="):
        hosvd.compress(waves, tmp_path / "x.npz", max_error=0.1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (np.ones((3, 4)), {"max_error": 1}, ValueError, "max_error"),
        (np.ones((3, 4)), {"max_error": "0.1"}, TypeError, "max_error"),
        (np.ones((3, 4)), {"standardize": 2}, ValueError, "standardize"),
        (np.ones((3, 4)), {"standardize": True}, TypeError, "standardize"),
        (np.ones((3, 4)), {"standardize": "time"}, TypeError, "no names"),
        (np.ones((3, 4)), {"mask": np.ones(4, bool)}, ValueError, "mask has shape"),
        (np.ones((3, 4)), {"path": "no/folder/x.npz"}, FileNotFoundError, "folder"),
        (np.float64(3), {}, ValueError, "modes"),
        (np.ones((3, 4)), {"max_error": None}, TypeError, "give a bound"),
        (np.ones((3, 4)), {"max_abs_error": -1}, ValueError, "max_abs_error"),
        (np.ones((3, 4)), {"max_rms_error": {"u": 1}}, TypeError, "max_rms_error"),
        (np.ones((3, 4)), {"max_error": None, "max_abs_error": 1, "standardize": 0}, TypeError, "max_error"),
        (np.ones((3, 4)), {"path": io.StringIO()}, TypeError, "binary mode"),
        (np.ones((3, 0)), {}, ValueError, "empty"),
        (np.array([["a"]]), {}, TypeError, "numbers"),
        (scipy.sparse.eye_array(3), {}, TypeError, "dense"),
        ("x.npy", {}, TypeError, "read_tensor"),
    ],
)
def test_bad_input(x, options, error, message):
    with pytest.raises(error, match=message):
        hosvd.compress(x, **{"max_error": 0.1} | options)


@pytest.mark.parametrize(("bound", "is_cut"), [("max_error", False), ("max_abs_error", True)])
def test_only_a_bound_on_each_entry_needs_small_parts_on_disk(waves, tmp_path, sizes, bound, is_cut):
    sizes(LARGEST_STORED_PART=3000)
    np.save(tmp_path / "x.npy", waves)
    assert bool(hosvd.compress(hosvd.read_tensor(tmp_path / "x.npy"), **{bound: 0.01}).chunks) == is_cut


@pytest.mark.parametrize("mode", [0, 1, 3, "complex"])
def test_a_slice_of_zeros_in_a_short_mode_costs_little(mode):
    t, a, b = np.ogrid[0:3:84j, 0:6:80j, 0:6:80j]
    x = np.sin(a + t + np.cos(b + 2 * t))
    both = x + 0j if mode == "complex" else np.stack([x, 0 * x], mode)
    alone, together = (hosvd.compress(each, max_abs_error=0.01).compressed_bytes for each in (x, both))
    assert together < 3 * alone


def test_a_long_vector_takes_a_few_times_its_size_in_memory():
    t = np.linspace(0, 6, 200_000)
    x = np.sin(t + np.cos(3 * t))
    hosvd.compress(x[:5000], max_abs_error=0.01)  # imports what it needs
    tracemalloc.start()
    try:
        np.asarray(hosvd.compress(x, max_abs_error=0.01, threads=1))
        assert tracemalloc.get_traced_memory()[1] < 12 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("rank", [3, 40])
def test_a_large_matrix_of_low_rank_needs_no_more_bytes_for_noise_below_the_bound(rank, rng):
    x = rng.standard_normal((560, rank)) @ rng.standard_normal((rank, 600))
    noisy = x + 3e-3 * rng.standard_normal(x.shape)
    clean, field = (hosvd.compress(each, max_rms_error=0.01) for each in (x, noisy))
    assert np.sqrt(np.mean((field - noisy) ** 2)) <= 0.01
    assert field.compressed_bytes < 1.05 * clean.compressed_bytes


def test_a_file_gives_the_very_values_that_were_checked(tmp_path):
    x = np.multiply.outer(*(np.random.default_rng(0).random(size, np.float32) for size in (337, 10)))
    field = hosvd.compress(x, tmp_path / "x.npz", max_error=2e-4)
    assert np.array_equal(field, hosvd.load(tmp_path / "x.npz"))


def test_repeated_slices_cost_little_more_than_one(rng):
    x = np.cumsum(np.cumsum(rng.standard_normal((100, 120)), 0), 1)
    one, all_of_them = (hosvd.compress(each, max_abs_error=0.1) for each in (x, np.stack([x] * 30)))
    assert all_of_them.compressed_bytes < 1.5 * one.compressed_bytes


@pytest.mark.parametrize("shape", [(2,) * 19, (3,) * 11, (1, 2) * 16])
@pytest.mark.parametrize("bound", ["max_error", "max_abs_error"])
def test_many_short_modes_share_the_modes_of_a_small_model(shape, bound, first_layout, tmp_path):
    x = np.sin(np.linspace(0, 9, np.prod(shape)) ** 1.5).reshape(shape)
    made = hosvd.compress(x, tmp_path / "x.npz", **{bound: 0.01})
    assert len(first_layout(made)["panels"]) == 10
    assert made.compressed_bytes < 1000
    field = hosvd.load(tmp_path / "x.npz")
    assert (true_error(field, x) if bound == "max_error" else np.abs(field - x).max()) <= 0.01
    np.testing.assert_array_equal(field[0, 1, ..., 1], np.asarray(field)[0, 1, ..., 1])


def test_a_low_rank_is_checked_without_room_for_a_whole_copy(rng, sizes):
    sizes(DEFERRED_BLOCK=200_000)
    x = hosvd.CP(np.ones(3), rng.standard_normal((3, 150, 3))).to_dense()
    hosvd.compress(x[:20], max_error=1e-3)  # imports what it needs
    tracemalloc.start()
    try:
        field = hosvd.compress(x, max_error=1e-3, threads=1)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes
    finally:
        tracemalloc.stop()
    assert true_error(field, x) == pytest.approx(field.relative_error, rel=1e-6)
