"""Indexing a compressed array, writing it and models out, and files that are damaged."""

import copy
import gzip
import io
import json
import pickle
import tracemalloc

import dask.array
import h5py
import numpy as np
import pytest
import scipy.fft
import zarr

import hosvd

INDEXES = [
    ...,
    np.s_[3, :, 10:20],
    np.s_[::-5, 19:2:-3],
    np.s_[..., -1],
    np.s_[1, 2, 3],
    np.s_[None, [11, 0, 11], :, 30:],
    np.s_[[0, 11, 5], [19, 1, 9], [0, 35, 35]],
    np.s_[:, np.arange(20) % 3 == 0],
    np.s_[5:5],
]


@pytest.fixture(params=["one part", "parts", "exact parts", "residuals"])
def field(request, waves):
    if request.param != "one part":
        request.getfixturevalue("small_parts")
    if request.param == "residuals":
        return hosvd.compress(waves, max_abs_error=0.004)
    max_error = 0 if "exact" in request.param else 0.01
    return hosvd.compress(np.ma.masked_less(waves, -0.99), max_error=max_error, standardize=1)


def test_any_index_gives_what_numpy_would(field, tmp_path):
    whole = np.asarray(field)
    for index in INDEXES:
        expected = whole[index]
        np.testing.assert_allclose(field[index], expected, atol=1e-13, strict=True)
        np.testing.assert_allclose(field.to_dense(index, out=np.empty(expected.shape)), expected, atol=1e-13)
        np.testing.assert_allclose(
            np.load(field.to_dense(index, out=tmp_path / "x.npy")), expected, atol=1e-13
        )
    with pytest.raises(IndexError, match="out of bounds"):
        field[12]


def test_dask_pickles_and_copies(field):
    whole = np.asarray(field)
    np.testing.assert_allclose(dask.array.from_array(field, chunks=(5, 9, 36)).compute(), whole, atol=1e-13)
    for twin in pickle.loads(pickle.dumps(field)), copy.deepcopy(field):
        np.testing.assert_array_equal(twin, whole)


@pytest.mark.parametrize("max_error", [0, 0.01])
def test_changing_a_result_changes_nothing_else(max_error, rng):
    field = hosvd.compress(rng.standard_normal((60, 60)), max_error=max_error)
    before = np.array(field).copy()
    field[...][...] = 0
    field[3:5][...] = 0
    np.testing.assert_array_equal(field, before)


@pytest.mark.usefixtures("small_parts")
def test_a_slice_decodes_only_its_parts_and_few_are_kept(sizes, rng):
    x = rng.random((40, 50, 50))
    field = hosvd.compress(x, max_error=0)
    tracemalloc.start()
    field[0, 0, 0]
    peak = tracemalloc.get_traced_memory()[1]
    sizes(DECODED_BYTES=1)
    np.asarray(field)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert peak < x.nbytes / 3
    assert kept < x.nbytes / 8


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".zarr"])
def test_files_are_written_replaced_and_read_again(suffix, waves, tmp_path):
    sources = [hosvd.CPD(1).fit(waves[:3] + 2)]
    for source in *sources, hosvd.compress(np.ma.masked_less(waves, 0), max_error=0.1):
        back = hosvd.read_tensor(source.to_dense(out=tmp_path / f"x{suffix}"))
        np.testing.assert_allclose(np.array(back), source.to_dense(), atol=1e-13)
        assert np.ma.is_masked(back[...]) == (suffix != ".npy" and source not in sources)
        del back
    assert [path.name for path in tmp_path.iterdir()] == [f"x{suffix}"]


def test_a_model_is_written_in_little_memory(tmp_path, rng):
    model = hosvd.Tucker(rng.random((2, 2, 2)), [rng.random((size, 2)) for size in (100, 200, 200)])
    with h5py.File(tmp_path / "x.h5", "w") as file:
        out = file.create_dataset("x", model.shape, np.float32, chunks=(10, 50, 50))
        tracemalloc.start()
        assert model.to_dense(out=out) is out
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_allclose(out[::9], model.to_dense(np.s_[::9]), rtol=1e-6)
    assert peak < 10e6


def test_other_data_is_never_replaced(waves, tmp_path):
    model = hosvd.HOSVD(1).fit(waves)
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["u"] = [1]
    zarr.open_group(tmp_path / "run.zarr").create_array("u", shape=1, dtype=int)
    for name in "run.h5", "run.zarr":
        with pytest.raises(ValueError, match="would be lost"):
            model.to_dense(out=tmp_path / name)
        assert hosvd.read_tensor(tmp_path / name, variable="u").shape == (1,)


def test_attributes_and_stray_files_are_never_replaced(waves, tmp_path):
    model = hosvd.HOSVD(1).fit(waves)
    for name, owner in ("root.h5", "/"), ("array.h5", "x"):
        with h5py.File(model.to_dense(out=tmp_path / name), "r+") as file:
            file[owner].attrs["units"] = "K"
    zarr.open_array(model.to_dense(out=tmp_path / "units.zarr")).attrs["units"] = "K"
    (model.to_dense(out=tmp_path / "notes.zarr") / "notes.txt").touch()
    for name in "root.h5", "array.h5", "units.zarr", "notes.zarr":
        with pytest.raises(ValueError, match="would be lost"):
            model.to_dense(out=tmp_path / name)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.empty((2, 3)), ValueError, "out has shape"),
        (np.empty((3, 2), int), TypeError, "cannot hold"),
        ([], TypeError, "out must be"),
        ("x.csv", ValueError, "cannot tell the format"),
    ],
)
def test_bad_outputs(out, error, message):
    with pytest.raises(error, match=message):
        hosvd.HOSVD(1).fit(np.ones((3, 2))).to_dense(out=out)


@pytest.fixture
def saved(waves, tmp_path):
    hosvd.compress(np.ma.masked_less(waves, -0.99), tmp_path / "x.npz", max_error=0.05, standardize=0)
    return tmp_path / "x.npz"


def changed_values(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for item in changed_values(value[key]):
                yield (
                    value | {key: item}
                    if isinstance(value, dict)
                    else [*value[:key], item, *value[key + 1 :]]
                )
        yield type(value)()
    elif isinstance(value, str):
        yield from ("object", value[:-1], "w" * len(value))
    else:
        yield from (None, -value - 1, value + 1, value * 10**15)


def test_a_wrong_header_with_a_right_checksum_gives_an_error_or_an_array(saved):
    with np.load(saved) as members:
        arrays = dict(members)
    header, refused = json.loads(arrays["hosvd"].tobytes()), []
    for fields in changed_values(header["fields"]):
        np.savez(
            saved, **arrays | {"hosvd": np.frombuffer(json.dumps(header | {"fields": fields}).encode(), "u1")}
        )
        try:
            assert np.asarray(hosvd.load(saved)).shape == (12, 20, 36)
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) > 80
    assert all("damaged" in message for message in refused)


def test_types_that_would_lose_values_are_refused(tmp_path):
    x = np.arange(24).reshape(2, 3, 4)
    with pytest.raises(ValueError, match=r"beyond 2\*\*53"):
        hosvd.compress(2**60 + x, tmp_path / "x.npz", max_error=0.1, standardize=0)
    with pytest.raises(TypeError, match="float16"):
        hosvd.HOSVD(2).fit(1e6 * x).to_dense(out=np.empty(x.shape, "f2"))


@pytest.mark.parametrize("shape", [(6, 601), (515, 3, 40), (1300,)])
def test_slices_of_modes_that_are_folded_into_panels(shape, first_layout, rng):
    x = scipy.fft.idctn(rng.standard_normal(shape) / (1 + sum(np.ogrid[tuple(map(slice, shape))])) ** 2)
    field = hosvd.compress(x, max_rms_error=0.003 * x.std())
    assert max(first_layout(field)["panels"]) > 1
    whole, long = np.asarray(field), int(np.argmax(shape))
    for rows in 300, np.s_[190:270], np.s_[::-97], [514, 0, 257]:
        index = (*[slice(None)] * long, rows)
        np.testing.assert_allclose(field[index], whole[index], atol=1e-14)
    points = tuple(rng.integers(size, size=9) for size in shape)
    np.testing.assert_allclose(field[points], whole[points], atol=1e-14)


class Pipe(io.RawIOBase):
    """It cannot seek, and takes only a few bytes at a time."""

    def __init__(self):
        self.content = bytearray()

    def write(self, content):
        self.content += content[:100]
        return len(content[:100])

    def read(self, size=-1):
        return bytes(self.content)


def test_file_objects(waves, tmp_path):
    for model in hosvd.compress(waves, max_abs_error=0.01), hosvd.HOSVD(2).fit(waves):
        model.save(pipe := Pipe())
        np.testing.assert_array_equal(hosvd.load(pipe).to_dense(), model.to_dense())
        with gzip.open(tmp_path / "x.gz", "wb") as file:
            model.save(file)
        with gzip.open(tmp_path / "x.gz") as file:
            back = hosvd.load(file)
        np.testing.assert_array_equal(back.to_dense(), model.to_dense())
    with pytest.raises(ValueError, match="the file is not a model"):
        hosvd.load(io.BytesIO(b"text"))
    with pytest.raises(TypeError, match="binary mode"):
        hosvd.load(io.StringIO())


@pytest.mark.usefixtures("small_parts")
def test_many_coded_bytes_stay_on_disk_and_are_checked_as_they_are_read(rng, tmp_path, sizes):
    sizes(BYTES_IN_MEMORY=5000)
    x, path = rng.random((40, 50, 50)), tmp_path / "x.npz"
    np.testing.assert_array_equal(hosvd.compress(x, path, max_error=0), x)
    assert list(tmp_path.iterdir()) == [path]
    tracemalloc.start()
    field = hosvd.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    pickled = pickle.dumps(field)
    assert len(pickled) < path.stat().st_size / 10
    np.testing.assert_array_equal(pickle.loads(pickled), x)
    with open(path, "r+b") as file:
        file.seek(-1000, 2)
        file.write(bytes(8))
    damaged = hosvd.load(path)
    np.testing.assert_array_equal(damaged[0], x[0])
    with pytest.raises(ValueError, match="checksum"):
        damaged[-1]


def test_a_few_entries_of_a_long_mode_take_little_memory(sizes):
    sizes(LARGEST_PART=100_000)
    x = np.sin(np.arange(300_000) / 5000)
    field = hosvd.compress(x, max_rms_error=1e-3)
    whole = np.asarray(field)
    tracemalloc.start()
    try:
        assert np.allclose(field[99_990:100_010:3], whole[99_990:100_010:3])
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    finally:
        tracemalloc.stop()
