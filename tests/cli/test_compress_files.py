"""Files with what xarray alone would change, refuse or leave out, through `compress` and `reconstruct`."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import hosvd

WAVE = np.sin(np.add.outer(np.arange(70), np.arange(80)) / 9)
COUNTS = (100 * WAVE).astype("i2")
GRID, ROWS = ("y", "x"), np.arange(70)


def add(group, name, values, dims=GRID, kind=None, **attributes):
    variable = group.createVariable(name, kind or values.dtype, dims, fill_value=attributes.pop("fill", None))
    variable[...] = values
    variable.setncatts(attributes)


def new_file(name="in.nc"):
    file = netCDF4.Dataset(name, "w")
    file.createDimension("y", 70)
    file.createDimension("x", 80)
    add(file, "wave", WAVE)
    return file


def contents(path):
    def walk(group):
        yield group.path, repr(vars(group))
        for name, each in group.variables.items():
            values = np.asarray(each[...])
            attributes = sorted(vars(each).items())
            yield (group.path, name), repr((each.dimensions, values.dtype, attributes, values.tolist()))
        for inner in group.groups.values():
            yield from walk(inner)

    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        return dict(walk(file))


def add_text(file):
    file.createDimension("letters", 10)
    add(file, "names", np.full(70, b"ab", "S10").view("S1").reshape(70, 10), ("y", "letters"))
    add(file, "crs", np.array(b"c"), ())
    add(file, "grade", np.full(70, b"A"), ("y",))


def add_records(file):
    kind = file.createCompoundType(np.dtype([("mass", "f4"), ("count", "i2", (2,))]), "sample")
    add(file, "samples", np.ones(70, kind.dtype), ("y",), kind, units="g")
    file.createVariable("casts", file.createVLType("i4", "cast"), ("y",))[0] = np.arange(3, dtype="i4")


ADDITIONS = {
    "long identifiers": lambda file: add(file, "v", np.where(ROWS, 2**60 + ROWS, -1), ("y",), fill=-1),
    "a long field": lambda file: add(file, "v", np.where(WAVE > 0, 2**60 + COUNTS.astype("i8"), -1), fill=-1),
    "fine packing": lambda file: add(
        file, "v", 2**30 + ROWS.astype("i4"), ("y",), scale_factor=np.float32(0.1)
    ),
    "two marks": lambda file: add(file, "v", ROWS, ("y",), fill=3, missing_value=4),
    "codes": lambda file: add(file, "v", COUNTS, fill=7, valid_max=np.int16(50), flag_values=np.int16(99)),
    "unsigned": lambda file: add(file, "v", COUNTS.astype("i1"), _Unsigned="true"),
    "packed unsigned": lambda file: add(file, "v", COUNTS, _Unsigned="true", scale_factor=0.5),
    "a mark in words": lambda file: add(file, "v", WAVE, missing_value="none"),
    "digits": lambda file: add(file, "v", WAVE, least_significant_digit=1),
    "text": add_text,
    "records": add_records,
}


@pytest.mark.filterwarnings("ignore:WARNING. missing_value", "ignore:.*multiple fill values")
@pytest.mark.parametrize("addition", ADDITIONS)
def test_a_bound_of_zero_gives_back_what_was_stored(run, addition):
    with new_file() as file:
        ADDITIONS[addition](file)
    assert not run("compress in.nc --max-abs-error 0 -o c.npz").err
    assert not run("reconstruct c.npz -o out.nc").err
    assert contents("out.nc") == contents("in.nc")
    np.testing.assert_array_equal(xarray.load_dataset("c.npz", engine="hosvd").wave, WAVE)


def test_a_whole_number_as_the_scale_does_not_overflow(run):
    with new_file() as file:
        add(file, "v", COUNTS, scale_factor=np.int16(1000))
    run("compress in.nc --max-abs-error 0 -o c.npz")
    run("reconstruct c.npz -o out.nc")
    np.testing.assert_array_equal(xarray.load_dataset("out.nc").v, 1000.0 * COUNTS)


def test_groups(run):
    with new_file() as file:
        add(file, "y", ROWS.astype("i2"), ("y",), scale_factor=0.5)
        file.createGroup("empty").note = "kept"
        add(file.createGroup("sea/deep"), "salt", 35 + WAVE, units="psu")
    summary = run("compress in.nc --max-abs-error 0 --max-abs-error sea/deep/salt=0.1 -o c.npz").summary
    assert "error of sea/deep/salt" in summary
    tree, packed = xarray.load_datatree("in.nc"), hosvd.load("c.npz")
    salt = packed["sea/deep/salt"]
    assert 0 < np.abs(salt - (35 + WAVE)).max() <= 0.1
    assert salt.labels["y"].tolist() == (ROWS / 2).tolist()
    np.testing.assert_array_equal(xarray.load_dataset("c.npz", group="sea/deep").salt, salt)
    assert hosvd.compress(tree, max_error=0).to_xarray().identical(tree)
    tree["sea/deep/salt"].values[:] = salt
    for out, engine in 2 * [("out.nc", "netcdf4"), ("out.zarr", "zarr")]:
        assert run(f"reconstruct c.npz -o {out}").status == 0
        assert xarray.load_datatree(out, engine=engine).identical(tree)
    assert xarray.load_datatree("c.npz", engine="hosvd").identical(tree)

    assert run("compress out.zarr --variable sea/deep/salt --max-error 0 -o one.npz").status == 0
    assert hosvd.load("one.npz").to_xarray().identical(tree["sea/deep/salt"])
    for out in "out.nc", "out.zarr":
        assert run(f"reconstruct one.npz -o {out}").failed_with("'wave'")


def test_plain_hdf5_keeps_every_array_and_has_no_default_fill(run):
    arrays = {
        "frame": np.where(WAVE > 0, 65535, 9).astype("u2"),
        "run/half": WAVE.astype("f2"),
        "run/z": 1j * WAVE,
    }
    with h5py.File("in.h5", "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="lzf")
        file["run/steps"], file["run/who"], file["run"].attrs["dt"] = np.arange(3), "me", 0.5
    assert not run("compress in.h5 --max-error 0 -o c.npz").err
    packed = hosvd.load("c.npz")
    for name, values in arrays.items():
        np.testing.assert_array_equal(np.asarray(packed[name]), values, strict=True)
    group = xarray.load_dataset("c.npz", group="run")
    assert (group.steps.values.tolist(), group.who.item(), group.dt) == ([0, 1, 2], "me", 0.5)


def test_a_file_that_a_link_leads_to_is_not_replaced(run):
    with h5py.File("inner.h5", "w") as inner, h5py.File("outer.h5", "w") as outer:
        inner["u"], outer["v"], outer["linked"] = WAVE, WAVE, h5py.ExternalLink("inner.h5", "/")
    assert run("compress outer.h5 --max-error 0 -o inner.h5").failed_with("would be lost")


@pytest.mark.parametrize("attributes", [{"_ARRAY_DIMENSIONS": GRID}, {}])
def test_zeros_of_zarr_2_are_data(run, attributes):
    group = zarr.open_group("in.zarr", mode="w", zarr_format=2)
    for name in "a", "b":
        group.create_array(name, data=COUNTS, fill_value=0, attributes=attributes)
    assert not run("compress in.zarr --max-error 0 -o c.npz").err
    np.testing.assert_array_equal(np.asarray(hosvd.load("c.npz")["b"]), COUNTS, strict=True)


def test_a_damaged_chunk_gets_one_error(run):
    xarray.Dataset({"wave": (GRID, WAVE)}).to_zarr("in.zarr", consolidated=False)
    with open("in.zarr/wave/c/0/0", "wb") as chunk:
        chunk.write(b"damaged")
    assert run("compress in.zarr --max-error 0.1 -o c.npz").failed_with("damaged")
