"""A write that is stopped leaves the old output, shows the new one to nobody else, and stores what will be read."""

import os
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest
import zarr
from processes import main

import hosvd

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and permission bits")
X = np.arange(24.0).reshape(2, 3, 4)
OLD, NEW = hosvd.compress(X, max_error=0), hosvd.compress(X + 1, max_error=0)
NAMES = ["x.npy", "x.h5", "x.zarr", "x.nc"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job inherits it as ignored
    yield
    signal.signal(signal.SIGINT, before)


def ctrl_c_in_a_finaliser(*_):
    """Python prints and drops what is raised there."""
    weakref.finalize(np.empty(0), signal.raise_signal, signal.SIGINT)


@pytest.mark.parametrize("name", NAMES)
def test_ctrl_c_is_not_lost_in_a_finaliser(name, monkeypatch):
    OLD.to_dense(out=name)
    monkeypatch.setattr(os, "fsync", ctrl_c_in_a_finaliser)
    with pytest.raises(KeyboardInterrupt):
        NEW.to_dense(out=name)
    assert os.listdir() == [name]
    np.testing.assert_array_equal(hosvd.read_tensor(name), X)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_nor_while_a_command_reads(monkeypatch):
    def slow_load(path):
        ctrl_c_in_a_finaliser()
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr(hosvd, "load", slow_load)
    assert main(["reconstruct", "m.npz", "-o", "x.npy"]) == 130


def test_ctrl_c_between_two_renames_waits_for_the_rest(monkeypatch):
    np.save("x.npy", X)
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *names: replace(*names) or signal.raise_signal(signal.SIGINT))
    assert main(["tucker", "x.npy", "-r", "1", "-o", "m.npz", "--factors", "f"]) == 130
    assert (sorted(os.listdir()), len(os.listdir("f"))) == (["f", "m.npz", "x.npy"], 4)


@posix
@pytest.mark.parametrize(
    ("name", "write"), [("SIGTERM", "model.to_dense(out='x.h5')"), ("SIGHUP", "model.save('x.h5')")]
)
def test_a_terminated_program_cleans_up_and_still_dies_of_the_signal(name, write):
    OLD.to_dense(out="x.h5")
    code = f"""import os, signal, hosvd
signal.signal(signal.{name}, signal.SIG_DFL)
model, os.fsync = hosvd.CP([1.0], [[[1.0]]] * 2), lambda _: signal.raise_signal(signal.{name})
{write}"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -getattr(signal, name)
    assert os.listdir() == ["x.h5"]
    np.testing.assert_array_equal(hosvd.read_tensor("x.h5"), X)


def test_a_programs_own_handler_decides_and_other_threads_can_write(monkeypatch):
    received = []
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    ThreadPoolExecutor().submit(OLD.to_dense, out="x.npy").result()
    monkeypatch.setattr(os, "fsync", ctrl_c_in_a_finaliser)
    np.testing.assert_array_equal(np.load(NEW.to_dense(out="x.npy")), X + 1)
    assert received == [signal.SIGINT]


@posix
@pytest.mark.parametrize("name", NAMES)
def test_permissions_are_kept_and_never_wider_meanwhile(name, tmp_path, monkeypatch):
    def access():
        return {
            (p.stat().st_mode, p.stat().st_uid, p.stat().st_gid)
            for p in (path, *filter(os.path.isfile, path.rglob("*")))
        }

    path = OLD.to_dense(out=tmp_path / name)
    for part in path, *path.rglob("*"):
        part.chmod(0o750 if part.is_dir() else 0o640)
        if os.geteuid() == 0:
            os.chown(part, 1234, 5678)
    before, modes = access(), []
    monkeypatch.setattr(os, "fsync", lambda _: modes.extend(p.stat().st_mode for p in tmp_path.glob(".*")))
    NEW.to_dense(out=path)
    assert {mode & 0o077 for mode in modes} == {0}
    assert access() == before


@posix
def test_a_read_only_store_is_kept():
    os.chmod(OLD.to_dense(out="x.zarr"), 0o555)
    with pytest.raises(PermissionError, match="read-only"):
        NEW.to_dense(out="x.zarr")


@pytest.fixture(params=["h5", "zarr"])
def dataset(request):
    if request.param == "zarr":
        yield zarr.create_array("x.zarr", shape=X.shape, dtype="f4")
    else:
        with h5py.File("x.h5", "w") as file:
            yield file.create_dataset("x", X.shape, "f4")


@pytest.mark.parametrize("attribute", ["scale_factor", "add_offset"])
def test_a_packed_dataset_is_refused_untouched(dataset, attribute):
    dataset.attrs[attribute] = 2.0
    with pytest.raises(ValueError, match=f"packed.*{attribute}"):
        OLD.to_dense(out=dataset)
    assert not dataset[...].any()


def test_gaps_are_marked_as_the_dataset_declares(dataset):
    field = hosvd.compress(np.ma.masked_less(X, 2), max_error=0)
    dataset.attrs.update({"missing_value": -9, "scale_factor": 1.0})
    assert field.to_dense(out=dataset)[0, 0].tolist() == [-9, -9, 2, 3]


def test_netcdf_packs_and_masks_by_itself():
    with netCDF4.Dataset("x.nc", "w") as file:
        dims = [file.createDimension(name, size) for name, size in zip("abc", X.shape, strict=True)]
        variable = file.createVariable("x", "f8", dims)
        variable.scale_factor = 2.0
        hosvd.compress(np.ma.masked_less(X, 2), max_error=0).to_dense(out=variable)
        assert variable[0, 0].tolist() == [None, None, 2, 3]


def test_values_too_large_for_the_dataset(dataset):
    with pytest.raises(ValueError, match="float32, for which the values are too large"):
        hosvd.compress(1e60 * X, max_error=0).to_dense(out=dataset)


@pytest.mark.parametrize(
    "attributes", [{"_Unsigned": "true"}, {"valid_range": [0, 9]}, {"valid_min": 0}, {"_FillValue": -3}]
)
def test_values_that_the_readers_of_out_would_change_are_refused(tmp_path, attributes):
    field = hosvd.compress(np.array([[1, -3], [2, 4]], "i2"), max_error=0)
    with h5py.File(tmp_path / "out.h5", "w") as file:
        out = file.create_dataset("x", (2, 2), "i2")
        out.attrs["valid_max"] = 4
        assert field.to_dense(out=out)[0, 1] == -3
        out.attrs.update(attributes)
        with pytest.raises(ValueError, match=next(iter(attributes))):
            field.to_dense(out=out)
