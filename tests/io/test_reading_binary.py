import os
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import hosvd

CUBE = np.arange(24.0).reshape(2, 3, 4)


def test_npy_is_mapped_and_read_only(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(CUBE, np.float32))
    x = hosvd.read_tensor(tmp_path / "x.npy")
    assert isinstance(x, np.memmap)
    assert not x.flags.writeable
    np.testing.assert_array_equal(x, CUBE.astype(np.float32), strict=True)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "dia"])
def test_sparse_npz_from_scipy(tmp_path, layout):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.coo_matrix(CUBE[0]).asformat(layout))
    x = hosvd.read_tensor(tmp_path / "x.npz")
    assert isinstance(x, scipy.sparse.coo_array)
    np.testing.assert_array_equal(x.toarray(), CUBE[0])


def test_npz_with_indices_out_of_range_is_refused(tmp_path):
    members = {"format": "csr", "shape": (2, 2), "data": [1.0, 2], "indices": [0, 1], "indptr": [0, 10**8, 2]}
    np.savez(tmp_path / "x.npz", **members)
    with pytest.raises(ValueError, match="damaged"):
        hosvd.read_tensor(tmp_path / "x.npz")


def test_one_of_several_arrays_must_be_named(tmp_path):
    np.savez(tmp_path / "x.npz", a=CUBE, b=2 * CUBE)
    scipy.io.savemat(tmp_path / "x.mat", {"a": CUBE, "b": 2 * CUBE})
    for path in tmp_path / "x.npz", tmp_path / "x.mat":
        np.testing.assert_array_equal(hosvd.read_tensor(path, variable="b"), 2 * CUBE)
        for variable in None, "c":
            with pytest.raises(ValueError, match=r"variable must name one of .*'a', 'b'"):
                hosvd.read_tensor(path, variable=variable)


@pytest.mark.parametrize("damage", [(b"(2000, 3)", b"(1000, 3)"), (b"<f8", b"<f4")])
def test_npz_whose_header_claims_less_than_it_holds_is_refused(tmp_path, damage):
    """Reading only what is claimed would stop short of the checksum."""
    np.savez(tmp_path / "x.npz", np.ones((2000, 3)))
    (tmp_path / "x.npz").write_bytes((tmp_path / "x.npz").read_bytes().replace(*damage))
    with pytest.raises(ValueError, match="damaged"):
        hosvd.read_tensor(tmp_path / "x.npz")


def test_files_that_hold_no_tensor_say_what_they_hold(tmp_path):
    hosvd.HOSVD(2).fit(CUBE).save(tmp_path / "model.npz")
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    np.save(tmp_path / "words.npy", np.array([["a"]]))
    scipy.io.savemat(tmp_path / "struct.mat", {"s": {"a": "text"}})
    h5py.File(tmp_path / "x.h5", "w").close()
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("x.tns", "1 1 1\n")
    (tmp_path / "octave.txt").write_text("# Created by Octave 9.2.0\n# type: matrix\n 1 2 3\n 4 5 6\n")
    messages = {
        "octave.txt": "Octave's own text format: save it with -v7",
        "x.zip": "unpack it",
        "model.npz": "hosvd.load",
        "objects.npy": "Python objects",
        "words.npy": "its type is <U1",
        "struct.mat": "no numeric array",
        "x.h5": "no numeric array",
        "new.mat": "cut off",
    }
    for name, message in messages.items():
        with pytest.raises(ValueError, match=message):
            hosvd.read_tensor(tmp_path / name)


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.tns"):
        hosvd.read_tensor(tmp_path / "absent.tns")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_is_refused_rather_than_read_in_part(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="is a pipe"):
        hosvd.read_tensor(tmp_path / "pipe")
