"""HDF5 files as people write them with h5py, through the commands `compress` and `reconstruct`."""

import h5py
import numpy as np
import pytest
import xarray

import hosvd
from hosvd._cli import main

WAVE = np.sin(np.add.outer(np.arange(70), np.arange(80)) / 9)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compress():
    return main(["compress", "in.h5", "--max-error", "0", "-o", "c.npz"])


def test_groups_within_groups_may_hold_arrays_of_any_shapes():
    arrays = {"a/b/u": WAVE[:55], "a/u": WAVE[:60], "c/u": WAVE.T, "u": WAVE}
    with h5py.File("in.h5", "w") as file:
        file.update(arrays)
    assert compress() == 0
    for tree in hosvd.load("c.npz").to_xarray(), xarray.load_datatree("c.npz", engine="hosvd"):
        for name, values in arrays.items():
            np.testing.assert_array_equal(tree[name], values)


def test_references_and_soft_links_to_nothing_are_left_out_but_a_missing_file_is_refused():
    with h5py.File("in.h5", "w") as file:
        file.update(u=WAVE, v=WAVE, latest=h5py.SoftLink("/gone"))
        file.create_dataset("index", data=[file["u"].ref], dtype=h5py.ref_dtype)
    assert compress() == 0
    assert list(hosvd.load("c.npz").to_xarray()) == ["u", "v"]
    with h5py.File("in.h5", "a") as file:
        file["w"] = h5py.ExternalLink("gone.h5", "w")
    assert compress() != 0


@pytest.mark.parametrize(("out", "engine"), [("out.nc", "netcdf4"), ("out.zarr", "zarr")])
def test_types_that_the_output_lacks_are_widened(out, engine):
    attrs = {"names": ["é", "b"], "codes": np.array([b"x", b"y"]), "is_done": True, "step": np.float16(0.5)}
    with h5py.File("in.h5", "w") as file:
        file.update(half=WAVE.astype("f2"), few=WAVE[0].astype("f2"), long=WAVE.astype("g"))
        file.attrs.update(attrs)
        file["half"].attrs.update(attrs)
    assert compress() == 0
    back = xarray.load_dataset(hosvd.load("c.npz").to_dense(out=out), engine=engine)
    np.testing.assert_array_equal(back.half, WAVE.astype("f2"))
    np.testing.assert_array_equal(back.long, WAVE)
    assert back.attrs == back.half.attrs == attrs | {"codes": ["x", "y"]}
