import pickle

import numpy as np
import pandas as pd
import pytest
import xarray
from scipy.sparse import coo_array

import hosvd
from hosvd import Scaler

COORDS = {"sample": list("abcdef"), "assay": list("uvwxyz"), "day": range(10, 14)}


@pytest.fixture
def x(rng):
    values = 7 + rng.standard_normal((6, 6, 4)) * np.geomspace(1, 1e5, 6)[:, None]
    return xarray.DataArray(np.where(rng.random(values.shape) < 0.9, values, np.nan), COORDS)


@pytest.mark.parametrize(
    ("center", "scale"),
    [(["sample"], ["assay"]), (["sample", "day"], ["assay"]), (["day"], []), ([], ["assay", "day"])],
)
def test_against_xarray(x, center, scale):
    centred = x - x.mean(center) if center else x
    expected = centred / np.sqrt((centred**2).mean(set(x.dims) - set(scale))) if scale else centred
    scaler = Scaler(center, scale).fit(x)
    xarray.testing.assert_allclose(scaler.transform(x), expected)
    xarray.testing.assert_allclose(pickle.loads(pickle.dumps(scaler)).inverse_transform(expected), x)


def test_new_samples_in_any_layout(x):
    scaler = Scaler("sample", "assay").fit(x)
    y = scaler.transform(x)
    for part in (
        lambda z: z[:2].assign_coords(sample=["new", "newer"]),
        lambda z: z.transpose("day", "sample", "assay")[::-1, :, [4, 1]],
        lambda z: z[3].T,
    ):
        xarray.testing.assert_allclose(scaler.transform(part(x)), part(y))
    np.testing.assert_array_equal(scaler.transform(x.values[3]), y[3])
    pd.testing.assert_frame_equal(scaler.transform(x[3].to_pandas()), y[3].to_pandas())


def test_hidden_values_play_no_part(x):
    seen = x.notnull().values
    expected = Scaler(0, 1).fit_transform(x.values)
    np.testing.assert_array_equal(Scaler(0, 1).fit_transform(x.fillna(np.inf).values, mask=seen), expected)
    masked = Scaler(0, 1).fit_transform(np.ma.array(x.fillna(-9).values, mask=~seen))
    np.testing.assert_array_equal(masked.filled(np.nan), expected)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_constant_and_empty_slices(rng, dtype, unit):
    x = (unit * rng.standard_normal((7, 4, 3))).astype(dtype)
    x[:, 0], x[:, 1], x[:, 2] = 0, 0.1 * unit, np.nan
    y = (scaler := Scaler(0, 1).fit(x)).transform(x)
    assert y.dtype == dtype
    assert scaler.scales.ravel()[:3].tolist() == [1, 1, 1]
    np.testing.assert_allclose(y[:, :2] / unit, 0, atol=1e-7)
    assert np.mean(np.abs(y[:, 3]) ** 2) == pytest.approx(1, rel=1e-5)
    assert np.isfinite(scaler.transform(np.ones((2, 4, 3)))).all()


def test_predictions_return_to_the_units_of_a_table(x):
    table = x.to_dataframe("v").dropna().reset_index()
    data = hosvd.from_table(table, x.dims, "v", absent="missing")
    scaler = Scaler("sample", "assay").fit(data)
    scaled = scaler.transform(data)
    np.testing.assert_allclose(scaler.inverse_transform(scaled).data.entries.data, table["v"])
    model = hosvd.CPD(1, tol=1e-2).fit(scaled)
    expected = model.to_dense() * scaler.scales + scaler.means
    np.testing.assert_allclose(scaler.inverse_transform(model), expected)
    np.testing.assert_allclose(
        scaler.inverse_transform(model.predict(table), table=table), expected[x.notnull()]
    )
    with pytest.raises(ValueError, match="no mean or scale for this label of 'assay'"):
        scaler.inverse_transform(np.ones(1), table={"assay": "q", "day": 10})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: Scaler().fit(x), "give the mode"),
        (lambda x: Scaler("subject").fit(x), "one of the modes"),
        (lambda x: Scaler(0).transform(x), "call fit"),
        (lambda x: Scaler(0).fit(x, x.notnull()), "as mask="),
        (lambda x: Scaler(1).fit(x.values).transform(x.values[:2]), "2 indices in mode 0"),
        (lambda x: Scaler(0).fit(x.values).transform(x), "has labels"),
        (lambda x: Scaler(0).fit(x[:, :3]).transform(x), "lacks 3 of the 6 labels"),
        (lambda x: Scaler(0).fit(x).transform(x[:, 0]), "fitted to the shape"),
    ],
)
def test_the_cause_is_named(x, call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(x)


def test_a_frame_of_nullable_columns_keeps_its_gaps():
    frame = pd.DataFrame({"a": [1, None, 3], "b": [0.5, 1.5, None]}).convert_dtypes()
    np.testing.assert_array_equal(Scaler(0).fit_transform(frame), [[-1, -0.5], [np.nan, 0.5], [1, np.nan]])


def test_predictions_find_their_rows_after_sorting(x):
    scaler = Scaler("sample", "assay").fit(x := x.fillna(7))
    table = x.to_dataframe("v").reset_index()
    predicted = hosvd.HOSVD().fit(scaler.transform(x)).predict(table).sort_values()
    pd.testing.assert_series_equal(
        scaler.inverse_transform(predicted, table=table).sort_index(), table["v"], check_names=False
    )


@pytest.mark.parametrize(("center", "scale"), [(0, 1), ([0, 2], 1), (2, None), (None, [1, 2])])
def test_listed_entries_are_scaled_as_the_array_is(x, dtype, center, scale):
    x = x.values.astype(dtype)
    x[:, 2, 1] = x[:, 4] = np.nan
    coords = np.nonzero(~np.isnan(x))
    listed = hosvd.Observed(coo_array((x[coords], coords), shape=x.shape))
    scaler, expected = Scaler(center, scale).fit(listed), Scaler(center, scale).fit(x)
    np.testing.assert_allclose(scaler.means, expected.means)
    np.testing.assert_allclose(scaler.scales, expected.scales)
    found = scaler.transform(listed).entries
    np.testing.assert_allclose(found.data, expected.transform(x)[coords], rtol=1e-6, strict=True)
    np.testing.assert_array_equal(listed.entries.data, x[coords])


def test_memory_follows_the_entries_and_repeats_count():
    entries = coo_array(([1, 1, 4, 9], ([0, 0, 5, 5], [1, 1, 1, 2], [3, 3, 7, 7])), shape=(10**9, 3, 10**9))
    scaled = Scaler([0, 2], 1).fit_transform(hosvd.Observed(entries))
    np.testing.assert_allclose(scaled.entries.data, np.array([-1, -1, 2, 0]) / 2**0.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("gap", [1.0, np.nan])
def test_values_near_the_largest_number(listed, gap):
    small = np.array([[1.7, 1], [1.7, 2], [1.6, 3], [-1.7, gap]])
    x = small * [1e308, 1e-300]
    seen = np.nonzero(~np.isnan(x))
    given = hosvd.Observed(coo_array((x[seen], seen))) if listed else x
    scaler = Scaler(0, 1).fit(given)
    scaled = scaler.transform(given)
    for found, expected in (scaled, Scaler(0, 1).fit_transform(small)), (scaler.inverse_transform(scaled), x):
        np.testing.assert_allclose(found.entries.data if listed else found[seen], expected[seen], 1e-12)
    with pytest.raises(ValueError, match="too large"):
        Scaler(0).fit_transform(given)


def test_a_slice_that_is_far_smaller_than_its_mean():
    np.testing.assert_allclose(Scaler(1, 1).fit_transform([[1e-200, 2], [1e-200, 2]]), [[-1, 1], [-1, 1]])


def test_too_many_means_of_an_observed_are_refused():
    entries = coo_array(([1, 2], ([0, 5], [1, 1], [3, 7])), shape=(10**9, 3, 10**9))
    with pytest.raises(MemoryError, match="center across more modes"):
        Scaler(1).fit(hosvd.Observed(entries))


def test_a_restored_prediction_that_is_too_large_is_refused():
    scaler = Scaler(scale="b").fit(hosvd.Labelled([[1e300], [2e300]], {"a": [1, 2], "b": ["x"]}))
    with pytest.raises(ValueError, match="too large"):
        scaler.inverse_transform(np.array([1e10]), table={"a": [1], "b": ["x"]})
