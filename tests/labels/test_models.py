"""Labels reach every model, and survive all that is done with one."""

import dataclasses
import datetime
import pickle
import subprocess
import sys
import tracemalloc

import cftime
import dateutil.tz
import numpy as np
import pandas as pd
import pytest
import wire
import xarray
from oracles import relative
from pandas.testing import assert_frame_equal

import hosvd
from hosvd import CPD, HOOI, HOSVD, DistributedCPD, DistributedHOSVD, Labelled, LocalBlock
from hosvd.penalties import Unimodal

SOLVERS = [HOSVD(2), HOOI(2), CPD(2), DistributedHOSVD(2), DistributedCPD(2)]


def assert_index_equal(found, expected):
    """Apart from the frequency of dates, which is not a label."""
    assert (found.dtype, found.names) == (expected.dtype, expected.names)
    assert found.equals(expected)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: type(solver).__name__)
def test_every_solver_keeps_labels_and_gives_the_plain_model(solver, x, tmp_path):
    model, plain = solver.fit(x), solver.fit(x.values)
    assert (plain.dims, plain.labels) == (None, None)
    model.save(tmp_path / "m.npz")
    for kept in model, hosvd.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model)):
        assert (type(kept), kept.dims) == (type(plain), x.dims)
        assert f"dims={x.dims}" in repr(kept)
        for mode, dim in enumerate(x.dims):
            assert_index_equal(kept.labels[dim], x.indexes[dim])
            assert_index_equal(kept.to_frame(dim).index, x.indexes[dim])
            assert_frame_equal(kept.to_frame(dim), kept.to_frame(mode - 3))
            np.testing.assert_array_equal(kept.to_frame(dim), plain.factors[mode])
    assert_frame_equal(plain.to_frame(0), model.to_frame(0).reset_index(drop=True))


DAYS = pd.date_range("2020-03-28", periods=3)
INDEXES = {
    "text": pd.Index(["007", "NA", 'é\n"=']),
    "integers": pd.Index([3, -1, 2**62]),
    "floats": pd.Index([0.1, np.nan, np.inf], dtype="float32"),
    "booleans": pd.Index([True, False, True]),
    "dates": pd.DatetimeIndex([DAYS[0] + pd.Timedelta(1, "ns"), pd.NaT, DAYS[2]]),
    "ancient dates": pd.Index(np.array(["0800-12-25", "1066-10-14", "3000-01-01"], "datetime64[s]")),
    "zoned dates": DAYS.tz_localize("Europe/Rome"),
    "fixed offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
    "durations": pd.to_timedelta([-1, 0, 90], unit="s"),
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "categories": pd.CategoricalIndex(["low", "high", "mid"], ["low", "mid", "high", "unused"], ordered=True),
    "bins": pd.CategoricalIndex(pd.cut([10, 30, 70], [0, 18, 65, 120])),
    "repeats": pd.Index(["a", "b", "a"]),
    "levels": pd.MultiIndex.from_arrays([["x", "x", "y"], DAYS.tz_localize("UTC")], names=["site", "when"]),
    "nullable": pd.Index([1, None, 2**60 + 1], dtype="Int64"),
    "mixed": pd.Index([1, "one", datetime.timedelta(1)], dtype=object),
    "360 days": pd.Index([cftime.Datetime360Day(2000, 2, day) for day in (28, 29, 30)]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_labels_of_every_type_are_saved_and_aligned(kind, rng, tmp_path):
    index, values = INDEXES[kind], rng.random((3, 4))
    HOSVD().fit(Labelled(values, {"rows": index, "columns": None})).save(tmp_path / "m.npz")
    model = hosvd.load(tmp_path / "m.npz")
    assert_index_equal(model.labels["rows"], index if kind == "levels" else index.rename("rows"))
    backwards = Labelled(values[::-1], {"rows": index[::-1], "columns": None})
    if index.is_unique:
        assert relative(model.project(backwards, "columns").to_numpy(), model.factors[1]) < 1e-12


def test_a_time_zone_without_a_name_keeps_its_instants(rng, tmp_path):
    index = DAYS.tz_localize(dateutil.tz.tzoffset("ship", 5400))
    HOSVD().fit(pd.DataFrame(rng.random((3, 2)), index)).save(tmp_path / "m.npz")
    assert list(hosvd.load(tmp_path / "m.npz").labels["dim_0"]) == list(index)


def test_a_stacked_dimension_and_one_without_coordinates(x, tmp_path):
    stacked = x.drop_vars("wavelength").stack(run=["sample", "day"])
    CPD(2).fit(stacked).save(tmp_path / "m.npz")
    model = hosvd.load(tmp_path / "m.npz")
    assert_index_equal(model.to_frame("run").index, stacked.indexes["run"])
    assert list(model.labels["wavelength"]) == list(range(7))
    swapped = stacked.reorder_levels(run=["day", "sample"]).isel(run=slice(None, None, -1))
    assert relative(model.project(swapped, "wavelength").to_numpy(), model.factors[0]) < 1e-9


def test_names_need_not_be_text_and_a_name_wins_over_a_position(x, tmp_path):
    odd = xarray.DataArray(x.values, dims=[2, ("a", 1), 0])
    CPD(2, nonnegative=[0, ("a", 1)]).fit(odd).save(tmp_path / "m.npz")
    model = hosvd.load(tmp_path / "m.npz")
    assert (model.dims, model.nonnegative) == (odd.dims, (1, 2))
    np.testing.assert_array_equal(model.to_frame(2), model.factors[0])


def test_labels_that_need_pickle_can_be_pickled_but_not_saved(tmp_path):
    model = HOSVD().fit(Labelled(np.eye(2), {"rule": None, "b": [range(1), range(2)]}))
    assert list(pickle.loads(pickle.dumps(model)).labels["b"]) == [range(1), range(2)]
    with pytest.raises(TypeError, match=r"type range .*astype\(str\)"):
        model.save(tmp_path / "m.npz")


def test_a_file_opens_without_pandas_and_loses_nothing(rng, tmp_path):
    kinds = ["text", "integers", "zoned dates", "periods", "categories", "levels"]
    model = CPD(1).fit(Labelled(np.ones((3,) * len(kinds)), {kind: INDEXES[kind] for kind in kinds}))
    model.save(tmp_path / "m.npz")
    script = """
import sys
sys.modules.update(pandas=None, xarray=None)
import numpy as np, hosvd
model = hosvd.load("m.npz")
assert list(model.labels["categories"]) == ["low", "high", "mid"] and model.labels["integers"][2] == 2**62
assert model.labels["zoned dates"][0] == np.datetime64("2020-03-27T23")
assert model.project(np.ones(model.shape), "text").shape == (3, 1)
model.save("again.npz")
model.to_frame("text")
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr.strip().endswith("install hosvd with its extra [tables]"), result.stderr
    for kind in kinds:
        assert_index_equal(hosvd.load(tmp_path / "again.npz").labels[kind], model.labels[kind])


def test_what_the_user_gets_is_a_copy(x):
    model = CPD(2).fit(x)
    model.labels["sample"].name = "other"
    frame = model.to_frame("sample")
    frame.iloc[0] = 7
    assert model.to_frame("sample").index.name == "sample"
    assert model.factors[0].max() < 1


def test_modes_by_name_give_the_same_as_by_position(x):
    known = CPD(2).fit(x).factors[2]
    named = CPD(2, nonnegative="sample", fixed={"day": known}, penalties={"wavelength": Unimodal()}, tol=1e-3)
    numbered = CPD(2, nonnegative=0, fixed={2: known}, penalties={1: Unimodal()}, tol=1e-3)
    np.testing.assert_array_equal(named.fit(x).to_dense(), numbered.fit(x.values).to_dense())
    assert DistributedCPD(2, mode="day", clusters=2).fit(x).report.mode == 2


@pytest.mark.parametrize("kind", [HOSVD, HOOI, DistributedHOSVD])
def test_ranks_by_mode(kind, x):
    model = kind({"day": 1, 0: 2}).fit(x)
    assert (model.rank, model.whole_modes) == ((2, 7, 1), (1,))
    assert kind({-1: 1, 0: 2}).fit(x.values).rank == (2, 7, 1)
    cut = model.truncate({"wavelength": 2})
    assert (cut.rank, cut.dims, list(cut.labels["sample"])) == ((2, 2, 1), x.dims, list("abcdef"))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, mode: CPD(2, nonnegative=[mode]).fit(x),
        lambda x, mode: CPD(2, fixed={mode: np.ones((6, 2))}).fit(x),
        lambda x, mode: CPD(2, penalties={mode: Unimodal()}).fit(x),
        lambda x, mode: HOOI({mode: 2}).fit(x),
        lambda x, mode: DistributedCPD(2, mode=mode).fit(x),
        lambda x, mode: HOSVD(2).fit(x).truncate({mode: 1}),
        lambda x, mode: HOSVD(2).fit(x).project(x, mode),
        lambda x, mode: HOSVD(2).fit(x).to_frame(mode),
    ],
)
def test_an_unknown_name_is_refused(use, x):
    with pytest.raises(ValueError, match=r"one of the modes \('sample', 'wavelength', 'day'\).*'time'"):
        use(x, "time")
    with pytest.raises(TypeError, match="'day': the data has no names"):
        use(x.values, "day")


def test_a_mode_named_twice_is_refused(x):
    for solver in HOSVD({"day": 1, 2: 2}), CPD(2, fixed={"day": np.ones((6, 2)), -1: np.ones((6, 2))}):
        with pytest.raises(ValueError, match="names a mode twice"):
            solver.fit(x)


def test_solvers_compare_and_copy_their_labels(x):
    model = CPD(2).fit(x)
    frame = model.to_frame("sample")
    solver = CPD(2, init=model, fixed={"sample": frame})
    assert solver == dataclasses.replace(solver) == pickle.loads(pickle.dumps(solver))
    assert solver != CPD(2, init=tuple(model), fixed={"sample": frame})
    assert solver != CPD(2, init=model, fixed={"sample": frame.set_axis(list("fedcba"))})


def test_an_array_in_memory_is_used_where_it_is(rng):
    x = xarray.DataArray(rng.random((100, 90, 80)), {"a": range(100)}, ["a", "b", "c"])
    solver = HOSVD(2, threads=1)
    expected = solver.fit(x.values)
    tracemalloc.start()
    model = solver.fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert np.array_equal(model.core, expected.core)


class Store(xarray.backends.BackendArray):
    """An array as xarray's readers of files hold one. It notes the size of each read."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.reads = array, array.shape, array.dtype, []

    def __getitem__(self, key):
        values = xarray.core.indexing.NumpyIndexingAdapter(self.array)
        part = values.oindex[xarray.core.indexing.OuterIndexer(key.tuple)]
        self.reads.append(part.size)
        return part


@pytest.mark.parametrize("backing", ["file", "dask"])
def test_an_array_on_disk_is_read_by_its_chunks(backing, x, scramble, block_bytes):
    block_bytes(x.nbytes // 4)

    def stored(array):
        store = Store(array.values)
        lazy = xarray.core.indexing.LazilyIndexedArray(store)
        found = xarray.DataArray(xarray.Variable(array.dims, lazy), array.coords)
        found.encoding["preferred_chunks"] = dict.fromkeys(x.dims, 2) if backing == "file" else {}
        return found.chunk(2) if backing == "dask" else found, store.reads

    lazy, reads = stored(x)
    model = HOSVD(2).fit(lazy)
    assert relative(model.to_dense(), x.values) < 1e-12
    turned, turned_reads = stored(scramble(x))
    assert relative(model.project(turned, "day").sort_index().to_numpy(), model.factors[2]) < 1e-9
    assert max(reads + turned_reads) < x.size
    assert all(size % 4 == 0 for size in reads)  # whole chunks, of 8 entries or, at the last wavelength, 4


def test_the_pieces_of_processes_join_their_labels(x):
    def joined(last):
        blocks = LocalBlock(last, (0, 3, 0), x.shape), LocalBlock(x[:, :3], (0, 0, 0), x.shape)
        return wire.run(2, lambda process: DistributedHOSVD(2).fit(blocks[process]))[0][0]

    for model in joined(x[:, 3:]), DistributedHOSVD(2).fit(LocalBlock(x, (0, 0, 0), x.shape)):
        assert model.dims == x.dims
        assert all(model.labels[dim].equals(x.get_index(dim)) for dim in x.dims)
    with pytest.raises(ValueError, match="other labels for 'sample' on process 1"):
        joined(x[::-1, 3:])
    for last in x.values[:, 3:], x[:, 3:].T:
        with pytest.raises(ValueError, match="same names, in the same order"):
            joined(last)


def test_bad_containers_are_refused(x):
    with pytest.raises(TypeError, match=r"Dataset holds several arrays, \['v'\]"):
        CPD(2).fit(x.to_dataset(name="v"))
    with pytest.raises(ValueError, match="'b' has 3 labels, but data has 2"):
        Labelled(np.eye(2), {"a": None, "b": [1, 2, 3]})
    with pytest.raises(ValueError, match="a name of its own"):
        CPD(1).fit(pd.DataFrame(np.eye(2)).rename_axis(index="dim_1"))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.jsonl", "t.xlsx"])
def test_labels_that_differ_in_spaces_or_accents_stay_apart_in_a_file(name, tmp_path):
    sites = ["a", "a ", " a", "\xe9", "e\u0301"]
    table = pd.DataFrame({"site": sites * 2, "year": np.repeat([1, 2], 5), "v": np.arange(10.0)})
    writers = {
        "t.csv": table.to_csv,
        "t.parquet": table.to_parquet,
        "t.jsonl": lambda path: table.to_json(path, orient="records", lines=True),
        "t.xlsx": table.to_excel,
    }
    writers[name](tmp_path / name)
    model = HOSVD().fit(hosvd.from_table(table, ["site", "year"], "v"))
    np.testing.assert_allclose(model.predict(tmp_path / name), table["v"], atol=1e-12)
    with pytest.raises(ValueError, match="has no site 'a  '"):
        model.predict({"site": "a  ", "year": 1})


@pytest.mark.parametrize(("own", "asked"), [(np.float32, float), (float, np.float32), (np.float32, str)])
def test_floating_labels_are_found_in_any_precision(own, asked):
    waves = np.array([0.1, 0.7], own)
    pairs = pd.MultiIndex.from_arrays([["a", "b"], waves], names=["site", "depth"])
    model = HOSVD().fit(Labelled([[1, 2], [3, 4]], {"wave": waves, "place": pairs}))
    row = {"wave": asked(0.7), "site": "a", "depth": asked(0.1)}
    for table in row, [row]:
        np.testing.assert_allclose(model.predict(table), [3])
