"""Bounds in the data's units, the data's range, and the bytes that each kind of data should take."""

import io
import zlib

import numpy as np
import pytest
import scipy.fft

import hosvd

TYPES = ["?", "u1", "i1", "i2", "u4", "i8", "u8", "f2", "f4", "f4", "f4", "f8", "f8", "c8", "c16"]


def smooth(rng, shape, slope=2.0):
    waves = 1 + sum(np.ix_(*map(np.arange, shape)))
    x = scipy.fft.idctn(rng.standard_normal(shape) / waves**slope)
    return (x - x.mean()) / (x.std() or 1)


def random_case(rng):
    order = rng.integers(1, 6)
    shape = tuple(rng.integers(1, [900, 300, 36, 14, 8][order - 1], order).tolist())
    x, dtype = smooth(rng, shape, rng.uniform(0, 4)), np.dtype(rng.choice(TYPES))
    x = [x, np.maximum(x, 0), np.sinh(2 * x.clip(-3, 3)) / 20, np.round(x), np.tanh(9 * x)][rng.integers(5)]
    x = x + rng.choice([0, 0, 30, -1000])
    if dtype.kind in "iu":
        x = x - x.min() * (dtype.kind == "u")
        x = x / max(np.abs(x).max(), 1) * float(np.iinfo(dtype).max) ** rng.choice([0.3, 0.7, 0.9999])
    elif dtype.kind in "fc" and dtype != "f2":
        x = (
            x
            * 10 ** rng.uniform(-0.8, 0.8) ** 1
            * float(np.finfo(dtype).max) ** rng.choice([0, 0, -0.8, 0.8])
        )
    x = (x > x.mean() if dtype.kind == "b" else x + 1j * np.flip(x) if dtype.kind == "c" else x).astype(dtype)
    known = rng.random(shape) > 0.2 if rng.random() < 0.3 and dtype.name not in ("int64", "uint64") else None
    spread = float(np.ptp(x.real.astype(float))) or 1.0
    names = rng.choice(["max_abs_error", "max_rms_error", "max_error"], rng.choice([1, 1, 2, 3]))
    bounds = {str(name): 10 ** -rng.uniform(0.1, rng.choice([3, 3, 18])) for name in names}
    bounds = {name: bound * (1 if name == "max_error" else spread) for name, bound in bounds.items()}
    if "max_error" in bounds and rng.random() < 0.3 and dtype.name not in ("int64", "uint64"):
        bounds["standardize"] = int(rng.integers(order))
    return x, known, bounds


@pytest.mark.parametrize("seeds", [range(120), pytest.param(range(120, 5000), marks=pytest.mark.slow)])
def test_all_bounds_hold_on_any_data(seeds):
    for seed in seeds:
        x, known, bounds = random_case(np.random.default_rng(seed))
        field = hosvd.compress(x, mask=known, threads=1, **bounds)
        back, seen = np.asarray(field), np.ones(x.shape, bool) if known is None else known
        assert np.array_equal(np.isnan(back), ~seen), seed
        if not seen.any():
            continue
        found, true = back[seen], x[seen]
        if found.dtype.kind in "iu":
            errors = np.abs(found.astype(object) - true.astype(object)).astype(float)
        else:
            errors = np.abs(found.astype(np.result_type(found, float)) - true)
        sizes = np.abs(true.astype(np.result_type(true, float)))
        unit = sizes.max() or 1
        rms = unit * np.sqrt(np.mean((errors / unit) ** 2))
        assert errors.max() <= bounds.get("max_abs_error", np.inf), seed
        assert rms <= bounds.get("max_rms_error", np.inf), seed
        assert (
            rms <= bounds.get("max_error", 1e9) * unit * np.sqrt(np.mean((sizes / unit) ** 2))
            or "max_error" not in bounds
        ), seed
        assert (field.largest_error, field.rms_error) == pytest.approx((errors.max(), rms), rel=0.01), seed
        assert true.dtype.kind == "c" or true.min() <= found.min() <= found.max() <= true.max(), seed
        assert field.compressed_bytes <= field.nbytes + (0 if known is None else 100 + x.size / 6), seed


def test_every_processor_and_every_slice_is_within_the_bound(every_isa, first_layout, rng, tmp_path):
    x = (280 + 10 * smooth(rng, (30, 40, 50), 3)).astype("f4")
    assert "residual" in first_layout(hosvd.compress(x, tmp_path / "x.npz", max_abs_error=1))
    for _ in every_isa:
        field = hosvd.load(tmp_path / "x.npz")
        assert 0.98 < np.abs(np.stack([field[:, j] for j in range(40)], 1) - x).max() <= 1


def test_a_bound_in_the_data_s_units_does_not_depend_on_their_zero(rng):
    celsius = 10 * smooth(rng, (20, 40, 50))
    sizes = [hosvd.compress(celsius + zero, max_rms_error=0.1).compressed_bytes for zero in (0, 273.15)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.03)


@pytest.mark.parametrize("bound", [{"max_error": 0.5}, {"max_abs_error": 5}])
def test_a_constant_comes_back_exactly(bound):
    field = hosvd.compress(np.full((9, 9, 9), 273.15), **bound)
    assert np.all(np.asarray(field) == 273.15)


def test_each_standardised_slice_stays_within_its_own_range(rng):
    x = np.stack([np.maximum(smooth(rng, (40, 50)), 0), 1000 * smooth(rng, (40, 50))])
    assert hosvd.compress(x, max_error=0.1, standardize=0)[0].min() == 0


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_without_loss_every_bit_comes_back(dtype, rng):
    limits = np.finfo(dtype)
    for x in smooth(rng, (40, 50)), np.round(5 * smooth(rng, (40, 50))):
        x = x.astype(dtype)
        for special in [], [-0.0, limits.smallest_subnormal, -limits.max / 1000]:
            x[0, : len(special)] = special
            assert np.asarray(hosvd.compress(x, max_abs_error=0)).tobytes() == x.tobytes()


def test_few_levels_and_flat_regions_take_less_than_zlib(rng):
    x = smooth(rng, (40, 40, 40), 3)
    for data in np.uint8([0, 17, 200])[np.digitize(x, [-0.5, 1])], np.maximum(x, 0).astype("f4"):
        assert hosvd.compress(data, max_error=0).compressed_bytes < 0.8 * len(zlib.compress(data.tobytes()))


def test_gaps_and_floats_cost_whole_numbers_little(rng):
    x = np.rint(500 * smooth(rng, (10, 60, 70))).astype("i2")
    plain = hosvd.compress(x, max_error=0).compressed_bytes
    land = np.broadcast_to(smooth(rng, (60, 70), 3) > 0.8, x.shape)
    masked = hosvd.compress(np.ma.array(x, mask=land), max_error=0)
    assert masked.compressed_bytes < plain < 0.6 * x.nbytes
    assert masked.stored_bytes == x.nbytes
    assert hosvd.compress(x.astype("f8"), max_error=0).compressed_bytes == plain


@pytest.mark.parametrize(
    ("shape", "hidden"), [((40, 50, 45), 0), ((900, 12, 14), 0), ((200, 240), 0), ((40, 50, 45), 0.3)]
)
def test_a_low_rank_is_found_where_nothing_is_smooth(shape, hidden, rng):
    x = hosvd.Tucker(
        rng.standard_normal([5] * len(shape)), [rng.standard_normal((n, 5)) for n in shape]
    ).to_dense()
    field = hosvd.compress(x, max_error=0.01, mask=rng.random(shape) >= hidden)
    gap_bytes = 0.93 * x.size / 8 if hidden else 0  # the entropy of 30% is 0.88 bits
    assert field.compressed_bytes - gap_bytes < 2.5 * 5 * sum(shape)


def test_errors_that_gather_in_one_place_get_a_finer_model():
    i = np.arange(1, 101)
    assert (
        hosvd.compress(
            1 / (i[:, None, None] + 1.3 * i[:, None] + 0.7 * i), max_abs_error=1e-5
        ).compressed_bytes
        < 5000
    )


def test_the_bytes_do_not_depend_on_the_threads(first_layout, rng):
    x = np.rint(300 * smooth(rng, (100, 100, 110))).astype("i2")
    one, two = (hosvd.compress(x, max_error=0, threads=threads) for threads in (1, 2))
    assert first_layout(one)["bands"] == 2
    one.save(first := io.BytesIO())
    two.save(second := io.BytesIO())
    np.testing.assert_equal(*(dict(np.load(io.BytesIO(file.getvalue()))) for file in (first, second)))
    np.testing.assert_array_equal(two, x)


def test_integers_with_gaps_that_floats_would_round_are_refused():
    x = np.ma.array(2**60 + np.arange(20), mask=np.arange(20) == 3)
    with pytest.raises(ValueError, match=r"beyond 2\*\*53, too long to have gaps"):
        hosvd.compress(x, max_abs_error=1)
    assert hosvd.compress(x, max_error=1e-6)[0] == pytest.approx(2**60, rel=1e-5)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((300, 200), "f8"), ((300, 200), "i4"), ((500, 400), "f4"), ((500, 400), "c16")]
)
def test_noise_in_a_matrix_of_low_rank_costs_only_its_entropy(rng, shape, dtype):
    signal = rng.standard_normal((shape[0], 4)) @ rng.standard_normal((4, shape[1]))
    noise = rng.standard_normal((*shape, 2)) @ [1, 1j if dtype == "c16" else 0]
    x = 1000 * signal + 100 * (noise if dtype == "c16" else noise.real)
    x = x.astype(dtype)
    field, stricter = hosvd.compress(x, max_rms_error=10), hosvd.compress(x, max_abs_error=10)
    assert np.sqrt(np.mean(np.abs(field.to_dense() - x) ** 2)) <= 10
    assert field.compressed_bytes < 0.9 * stricter.compressed_bytes
    both = hosvd.compress(x, max_abs_error=10, max_rms_error=10)
    assert both.compressed_bytes <= 1.01 * stricter.compressed_bytes


@pytest.mark.parametrize("scale", [1e-42, 1e-29, 1, 1e36])
def test_the_error_of_a_large_array_in_single_precision_is_measured_at_any_scale(rng, scale):
    x = (smooth(rng, (64, 64, 64)) * scale).astype(np.float32)
    field = hosvd.compress(x, max_error=0.05)
    error = np.linalg.norm(field.to_dense().astype(float) - x) / np.linalg.norm(x.astype(float))
    assert error <= 0.05
    assert field.relative_error == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("order", [33, 64])
@pytest.mark.parametrize("hidden", [0, 0.1])
@pytest.mark.parametrize("bound", [0, 0.05])
def test_as_many_modes_as_numpy_allows(rng, order, hidden, bound):
    x = smooth(rng, (9, 10, 11)).reshape(9, *[1] * (order - 3), 10, 11)
    known = rng.random(x.shape) >= hidden
    hosvd.compress(x, file := io.BytesIO(), mask=known, max_abs_error=bound)
    back = hosvd.load(io.BytesIO(file.getvalue())).to_dense()
    np.testing.assert_allclose(back.squeeze(), np.where(known, x, np.nan).squeeze(), rtol=0, atol=bound)


def test_complex_numbers_need_a_mode_to_spare():
    with pytest.raises(ValueError, match="64 modes: squeeze it"):
        hosvd.compress(np.ones([1] * 64, complex), max_error=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_few_scattered_gaps_cost_little_more_than_their_places(seed):
    rng = np.random.default_rng(seed)
    t, u, v = np.ogrid[0:1:115j, 0:1:9j, 0:1:297j]
    x = sum(np.sin(a * t + b * u + c * v + np.cos(5 * v + a)) for a, b, c in rng.uniform(0, 12, (3, 3)))
    known = rng.random(x.shape) > 0.01
    places, whole, holed = (
        hosvd.compress(values, mask=mask, max_rms_error=0.005).compressed_bytes
        for values, mask in [(0 * x, known), (x, None), (x, known)]
    )
    assert holed < places + 2 * whole


def test_gaps_add_no_more_than_their_places_to_rough_data():
    rng = np.random.default_rng(0)
    t, u, v = np.ogrid[0:1:40j, 0:1:9j, 0:1:60j]
    x = np.round(4 * np.sin(3 * t + 9 * u + 2 * v)) + 0.3 * rng.standard_normal((40, 9, 60))
    known = rng.random(x.shape) > 0.3
    places, whole, holed = (
        hosvd.compress(values, mask=mask, max_rms_error=0.1).compressed_bytes
        for values, mask in [(0 * x, known), (x, None), (x, known)]
    )
    assert holed < places + 0.8 * whole
