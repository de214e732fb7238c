import numpy as np
import pandas as pd
import pytest
import xarray
from scipy.sparse import coo_array
from tensorly import datasets

import hosvd
from hosvd import impute


def low_rank(rng, shape, rank, offset=0.0):
    return hosvd.CP(np.ones(rank), [offset + rng.standard_normal((size, rank)) for size in shape]).to_dense()


def rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2))


def covered(filled, x, level):
    low, high = filled.interval(level)
    return (low <= x) & (x <= high)


@pytest.mark.parametrize(
    ("shape", "rank", "unit"),
    [((40, 30), 2, 1), ((40, 30), 2, 1e-200), ((15, 14, 13), 5, 1), ((8, 7, 1, 6, 5), 3, 1e-200)],
)
def test_exact_data_stays_exact(rng, shape, rank, unit):
    x, seen = low_rank(rng, shape, rank), rng.random(shape) < 0.6
    values = impute(np.where(seen, unit * x, np.nan)).to_dense()
    np.testing.assert_array_equal(values[seen], unit * x[seen])
    assert rms(values / unit - x) < 1e-4 * rms(x)


def test_every_type_is_kept(rng, dtype):
    x = low_rank(rng, (9, 8, 7), 1)
    x, seen = (x * (1 - 2j if dtype.kind == "c" else 1)).astype(dtype), rng.random(x.shape) < 0.7
    filled = impute(x, seen)
    assert filled.to_dense().dtype == filled.interval()[0].dtype == dtype
    np.testing.assert_allclose(filled, x, atol=1e-2)


@pytest.mark.parametrize("pattern", [(30, 24, 20), (30, 24, 1)], ids=["entries", "fibres"])
def test_intervals_cover_small_and_large_counts_alike(rng, pattern):
    rates = hosvd.CP([20.0] * 3, [rng.gamma(1.5, size=(size, 3)) for size in (30, 24, 20)]).to_dense()
    x, gaps = rng.poisson(rates), np.broadcast_to(rng.random(pattern) < 0.3, rates.shape)
    filled = impute(np.ma.array(x, mask=gaps))
    values, (low, high) = filled.to_dense(), filled.interval(0.8)
    assert low.min() >= 0
    assert np.all((low <= values) & (values <= high) & (gaps | (low == high)))
    assert rms((values - rates)[gaps]) < 0.5 * rms((x - rates)[gaps])
    assert filled.held_out_error == pytest.approx(rms((values - x)[gaps]) / rms(x[gaps]), rel=0.4)
    for part in rates < np.quantile(rates, 0.3), rates > np.quantile(rates, 0.7):
        assert 0.72 < covered(filled, x, 0.8)[gaps & part].mean() < 0.9


def test_intervals_cover_a_vector_of_noise(rng):
    x, seen = rng.standard_normal(3000), rng.random(3000) < 0.8
    assert 0.85 < covered(impute(x, seen), x, 0.9)[~seen].mean() < 0.95


def test_intervals_cover_where_fibres_are_long():
    x = datasets.load_covid19_serology().tensor
    gaps = np.random.default_rng(1).random(x.shape) < 0.2
    assert 0.87 < covered(impute(x, ~gaps), x, 0.9)[gaps].mean() < 0.93


def test_held_out_entries_do_not_leak_into_the_means_of_short_slices(rng):
    x = (
        3 * rng.standard_normal((400, 1, 1))
        + rng.standard_normal((400, 4, 1))
        + 0.1 * rng.random((400, 4, 6))
    )
    gaps = np.broadcast_to(rng.random((400, 4, 1)) < 0.2, x.shape)
    filled = impute(x, ~gaps)
    assert filled.held_out_error > 0.9 * rms((filled.to_dense() - x)[gaps]) / rms(x[gaps])
    assert covered(filled, x, 0.9)[gaps].mean() > 0.85


def test_variables_in_units_of_their_own(rng):
    clean = low_rank(rng, (25, 20, 4), 2)
    x, seen = clean + 0.1 * rng.standard_normal(clean.shape), rng.random(clean.shape) < 0.7
    units, offsets = np.array([1e-3, 1, 50, 1e4]), np.array([0, -300, 1e5, 0])
    filled = impute(x * units + offsets, seen)
    errors = (filled.to_dense() - offsets) / units - clean
    for variable in range(4):
        gaps = ~seen[..., variable]
        assert rms(errors[..., variable][gaps]) < 0.1
        assert 0.8 < covered(filled, x * units + offsets, 0.9)[..., variable][gaps].mean() < 0.99


@pytest.mark.parametrize("steps", [60, 700])
def test_an_empty_slice_follows_its_neighbours(rng, steps):
    x = np.sin(np.arange(steps)[:, None, None] / 5 + 6 * rng.random((5, 4)))
    seen = np.ones(x.shape, bool)
    seen[7::13] = False
    assert rms((impute(x, seen).to_dense() - x)[~seen]) < 0.15


def test_an_empty_slice_gets_wider_intervals(rng):
    x = low_rank(rng, (60, 10, 8), 2) + 0.05 * rng.standard_normal((60, 10, 8))
    empty = np.arange(60) % 7 == 0
    seen = (rng.random(x.shape) < 0.85) & ~empty[:, None, None]
    inside = covered(filled := impute(x, seen), x, 0.9)
    assert inside[empty].mean() > 0.7
    assert 0.8 < inside[~empty][~seen[~empty]].mean() < 0.99
    assert rms((filled.to_dense() - x)[~empty][~seen[~empty]]) < 0.07


def test_kriging_adds_what_no_low_rank_holds(rng):
    from scipy.ndimage import gaussian_filter

    x = gaussian_filter(rng.standard_normal((24, 24, 24)), 1)
    seen = rng.random(x.shape) < 0.7
    best = hosvd.CPD(24, tol=1e-3, starts=1).fit(x, seen).to_dense()
    assert rms((impute(x, seen).to_dense() - x)[~seen]) < 0.6 * rms((best - x)[~seen])


def test_a_vector(rng):
    x, seen = np.cos(np.arange(200) / 6), rng.random(200) < 0.8
    assert rms((impute(x, seen).to_dense() - x)[~seen]) < 0.1


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        ([[np.nan, 2], [np.nan, np.nan]], [[2, 2], [2, 2]]),
        ([[0, 0, 0], [0, np.nan, 0]], np.zeros((2, 3))),
        ([[5, 5, 5], [np.nan] * 3], np.full((2, 3), 5)),
        ([-3, np.nan, -3], [-3, -3, -3]),
    ],
)
def test_next_to_nothing(x, expected):
    filled = impute(x)
    np.testing.assert_allclose(filled, expected, rtol=1e-3)
    assert covered(filled, np.array(expected), 0.95).all()


def test_labels_are_kept_and_the_mask_is_aligned(rng):
    coords = {
        "site": list("abcdefgh"),
        "day": pd.date_range("2024-01-01", periods=7),
        "height": ("site", range(8)),
    }
    x = xarray.DataArray(low_rank(rng, (8, 7), 1), coords, ["site", "day"], "flow", {"units": "m3/s"})
    seen = x.copy(data=rng.random(x.shape) < 0.8)
    filled = impute(x.where(seen, 99), seen.T[::-1])
    assert (filled.dims, filled.labels["site"].tolist()) == (x.dims, list("abcdefgh"))
    xarray.testing.assert_identical(filled.to_xarray(), x.copy(data=filled.to_dense()))
    np.testing.assert_allclose(filled.to_xarray(), x, atol=1e-2)
    frame, dataset = filled.to_frame(0.5), filled.to_xarray(0.5)
    pd.testing.assert_frame_equal(frame, dataset.drop_vars("height").to_dataframe(), check_index_type=False)
    table = x.to_dataframe()[seen.values.ravel()]
    listed = impute(hosvd.from_table(table, x.dims, "flow", absent="missing"))
    np.testing.assert_allclose(listed.to_xarray(), filled, atol=1e-9)


@pytest.mark.slow
def test_it_repeats_and_shows_progress_only_if_asked(rng, capsys):
    x = np.where(rng.random((9, 8, 7)) < 0.8, rng.standard_normal((9, 8, 7)), np.nan)
    before, first = x.copy(), impute(x)
    assert not capsys.readouterr().err
    np.testing.assert_array_equal(impute(x, progress=True), first)
    assert "kriging" in capsys.readouterr().err
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: impute([[np.nan] * 2] * 2), "no observed value"),
        (lambda: impute([[1, np.inf], [np.nan, 2]]), r"inf at index \(0, 1\)"),
        (lambda: impute(coo_array(np.eye(3))), "must be dense"),
        (lambda: impute(np.eye(3), np.ones(3, bool)), "mask has shape"),
        (lambda: impute(np.eye(3), np.full((3, 3), 0.5)), "only True"),
        (lambda: impute(np.eye(3)).interval(95), "level"),
        (lambda: impute(hosvd.Observed(coo_array(([1], ([0], [0], [0])), (10**5,) * 3))), "fit a model"),
    ],
)
def test_the_cause_is_named(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


def test_the_result_keeps_its_labels_as_an_input(rng):
    x = xarray.DataArray(low_rank(rng, (5, 5), 2), {"site": list("abcde"), "day": range(10, 15)})
    model = hosvd.CPD(2).fit(impute(x))
    assert model.dims == x.dims
    rows = model.project(impute(x[:, ::-1].T), "site")
    np.testing.assert_allclose(rows, model.to_frame("site"), atol=1e-8)
