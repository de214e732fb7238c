"""The Zarr 3 codec."""

import subprocess
import sys

import numpy as np
import pytest
import xarray
import zarr

from hosvd.zarr import TuckerCodec


def size(folder):
    return sum(file.stat().st_size for file in (folder / "c").rglob("*") if file.is_file())


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "c8"])
@pytest.mark.parametrize("mode", [0, 2])
def test_the_bound_holds_however_often_a_chunk_is_appended_to(waves, dtype, mode, tmp_path):
    x = np.moveaxis(280 + 100 * waves, 0, mode).astype(dtype)
    shape, chunks = list(x.shape), list(x.shape)
    shape[mode], chunks[mode] = 0, 8
    stored = zarr.create_array(
        tmp_path, shape=shape, chunks=chunks, dtype=dtype, serializer=TuckerCodec(max_abs_error=1)
    )
    for step in np.split(x, 12, mode):
        stored.append(step, mode)
    assert 0.7 < np.abs(stored[:] - x).max() <= 1
    assert size(tmp_path) < x.size * (1 + (dtype == "c8")) / 2


def test_full_chunks_get_a_model_and_meet_an_rms_bound(waves, tmp_path):
    codec = TuckerCodec(max_rms_error=0.02)
    stored = zarr.create_array(
        tmp_path, data=waves, chunks=(12, 20, 18), shards=waves.shape, serializer=codec, compressors=None
    )
    assert 0.018 < np.sqrt(np.mean((stored[:] - waves) ** 2)) <= 0.02
    assert size(tmp_path) < waves.size / 5


@pytest.mark.parametrize("fill", [np.nan, -999.0, 1e20])
def test_xarray_gets_its_gaps_and_infinities_back(waves, fill, tmp_path):
    x = np.where(waves > 0.9, np.nan, waves)
    x[0, 0, :2] = np.inf, -np.inf
    encoding = {
        "u": {"serializer": TuckerCodec(max_abs_error=0.07), "_FillValue": fill, "chunks": (5, 20, 36)}
    }
    xarray.Dataset({"u": (("t", "y", "x"), x)}).to_zarr(tmp_path, encoding=encoding, consolidated=False)
    np.testing.assert_allclose(xarray.open_zarr(tmp_path, consolidated=False).u, x, rtol=0, atol=0.07)
    assert size(tmp_path / "u") < x.size / 2


@pytest.mark.parametrize(
    "x", [np.float64(2.5), np.arange(7) > 2, np.uint64([0, 2**64 - 1, 5]), np.full((3, 3), np.nan)]
)
def test_small_and_odd_arrays(x):
    stored = zarr.create_array({}, data=np.asarray(x), serializer=TuckerCodec(max_abs_error=0))
    np.testing.assert_array_equal(stored[...], x)


def test_a_reader_needs_no_import(tmp_path):
    zarr.create_array(tmp_path, data=np.arange(5), serializer=TuckerCodec(max_abs_error=0))
    script = "import sys, zarr; assert zarr.open_array(sys.argv[1])[3] == 3"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_refusals(waves, tmp_path):
    with pytest.raises(TypeError, match="give a bound"):
        TuckerCodec()
    with pytest.raises(ValueError, match="max_rms_error"):
        TuckerCodec(max_rms_error=-1)
    with pytest.raises(TypeError, match="numbers"):
        zarr.create_array({}, shape=3, dtype="M8[s]", serializer=TuckerCodec(max_abs_error=1))
    stored = zarr.create_array(
        tmp_path, data=waves, serializer=TuckerCodec(max_abs_error=0.1), compressors=None
    )
    content = (chunk := tmp_path / "c/0/0/0").read_bytes()
    for damaged in content[:-1], content[1:], content[:-9] + bytes(9):
        chunk.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            stored[:]


@pytest.mark.parametrize(
    ("dtype", "bound"), [("f4", 0.01), ("f4", 1e-3), ("f4", 1e-5), ("f2", 0.6), ("c8", 0.01)]
)
def test_the_bound_holds_while_the_values_of_a_growing_chunk_rise(dtype, bound, rng):
    x = (2.0 ** np.arange(12)[:, None] * (1 + rng.random((12, 2000)) / 100)).astype(dtype)
    codec = TuckerCodec(max_abs_error=bound)
    stored = zarr.create_array({}, shape=(0, 2000), chunks=x.shape, dtype=dtype, serializer=codec)
    for step in x:
        stored.append(step[None])
    assert np.abs(stored[:] - x).max() <= bound


STARTS = {
    "from rest": lambda x, t: x * t,
    "from almost nothing": lambda x, t: (2 + x) * 1e-3 * 1e3 ** (t == 0.75),
    "against a rising limit": lambda x, t: np.minimum(x, 0.017 + t),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("steps", [1, 2])
def test_the_bound_holds_if_the_first_steps_are_flat(start, steps):
    t, a, b = np.ogrid[0:0.75:4j, 0:6:70j, 0:6:80j]
    x = STARTS[start](np.sin(a + np.cos(b + 4 * t)), t)
    codec = TuckerCodec(max_abs_error=0.01)
    stored = zarr.create_array({}, shape=(0, 70, 80), chunks=x.shape, dtype=x.dtype, serializer=codec)
    for first in range(0, 4, steps):
        stored.append(x[first : first + steps])
    assert np.abs(stored[:] - x).max() <= 0.01


@pytest.mark.parametrize(("width", "dtype"), [((), "f8"), ((), "f4"), ((3,), "f8"), ((40,), "c16")])
def test_the_bound_holds_if_the_first_write_left_no_multiple_in_its_first_slice(width, dtype):
    """It clipped them to its range, which later values widen."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        phases = np.add.outer(np.linspace(0, 6, 300), np.sort(rng.random(width or 1)).reshape(width) / 100)
        x = (rng.random() + np.cos(phases / 2) + 2 * np.sin(phases / 2) ** 4).astype(dtype)
        x += 1j * np.sin(phases) if dtype == "c16" else 0
        codec = TuckerCodec(max_abs_error=0.05)
        stored = zarr.create_array({}, shape=(0, *width), chunks=x.shape, dtype=dtype, serializer=codec)
        for piece in np.split(x, [rng.integers(2, 200)]):
            stored.append(piece)
        assert np.abs(stored[:] - x).max() <= 0.05


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("order", [range(11, -1, -1), [11, 3, 0, 7, 1, 10, 5, 2, 9, 4, 8, 6]])
def test_the_bound_holds_in_whatever_order_the_steps_are_written(waves, order, fill):
    codec = TuckerCodec(max_abs_error=0.01)
    stored = zarr.create_array(
        {}, shape=waves.shape, chunks=waves.shape, dtype=waves.dtype, fill_value=fill, serializer=codec
    )
    for step in order:
        stored[step] = waves[step]
    assert np.abs(stored[:] - waves).max() <= 0.01


def random_piece(rng, shape):
    """A box, a slice or scattered entries."""
    kind = rng.integers(3)
    if kind == 0:
        return tuple(slice(*np.sort(rng.choice(size + 1, 2, replace=False))) for size in shape)
    if kind == 1:
        mode = rng.integers(len(shape))
        return (slice(None),) * mode + (int(rng.integers(shape[mode])),)
    return rng.random(shape) < rng.choice([0.01, 0.5, 0.99])


@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 700), marks=pytest.mark.slow)])
def test_the_bounds_hold_whatever_pieces_are_written_and_written_over(waves, seeds):
    layouts = {}, {"shards": waves.shape}, {"filters": zarr.codecs.TransposeCodec(order=(2, 0, 1))}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        dtype = np.dtype(rng.choice(["f2", "f4", "f8", "c8", "i2", "i8"]))
        name, bound = rng.choice(["max_abs_error", "max_rms_error"]), 10 ** rng.uniform(-3, 1.5)
        stored = zarr.create_array(
            {},
            shape=waves.shape,
            chunks=waves.shape,
            dtype=dtype,
            fill_value=rng.choice([0, -999]),
            serializer=TuckerCodec(**{name: bound}),
            **layouts[seed % 3],
        )
        x = stored[:]
        for piece in [...] * rng.integers(2) + [random_piece(rng, x.shape) for _ in range(6)]:
            new = 10 ** rng.uniform(0, 2) * waves + rng.choice([0, 0, 2000, 2**55 if dtype == "i8" else 0])
            stored[piece] = x[piece] = (new + 1j * new[::-1] if dtype.kind == "c" else new).astype(dtype)[
                piece
            ]
            errors = np.abs(stored[:].astype(np.result_type(dtype, np.int64)) - x)
            assert (errors.max() if "abs" in name else np.sqrt(np.mean(errors**2))) <= bound, seed


@pytest.mark.parametrize("bound", [{"max_abs_error": 0.02}, {"max_rms_error": 0.02}])
def test_a_small_write_leaves_the_rest_of_a_chunk_as_it_was(waves, bound, tmp_path):
    zarr.create_array(tmp_path, data=waves, serializer=TuckerCodec(**bound), compressors=None)
    stored = zarr.open_array(tmp_path)
    before, first_size = stored[:], size(tmp_path)
    for value in range(10):
        stored[3, 4, value] = value
    assert type(stored[:]) is np.ndarray
    assert np.count_nonzero(stored[:] != before) == 10
    assert size(tmp_path) < first_size + 800
