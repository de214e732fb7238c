import os
import struct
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


@pytest.mark.parametrize("compress", [False, True])
def test_mat_tensor_is_found_beside_its_axes(tmp_path, dtype, compress):
    x = (CUBE * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    variables = {"axis": np.arange(4.0), "X": x, "title": "cube", "notes": {"a": CUBE}}
    scipy.io.savemat(tmp_path / "x.mat", variables, do_compression=compress)
    np.testing.assert_array_equal(hosvd.read_tensor(tmp_path / "x.mat"), x, strict=True)


def test_mat_tensor_is_found_beside_a_string_object(tmp_path):
    def element(kind, content):
        return struct.pack("=II", kind, len(content)) + content + bytes(-len(content) % 8)

    def array(matlab_class, *parts):
        return element(14, element(6, struct.pack("=II", matlab_class, 0)) + b"".join(parts))

    handle = array(13, element(5, struct.pack("=ii", 6, 1)), element(1, b""), element(6, bytes(24)))
    title = array(17, element(1, b"title"), element(1, b"MCOS"), element(1, b"string"), handle)
    path = tmp_path / "x.mat"
    scipy.io.savemat(path, {"X": CUBE})
    saved = path.read_bytes()
    for content in saved + title, saved[:128] + title + saved[128:]:
        path.write_bytes(content)
        np.testing.assert_array_equal(hosvd.read_tensor(path), CUBE)


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"study": {"X": CUBE}, "n": 3}, "n"),
        ({"study": {"X": CUBE}, "labels": CUBE[0]}, "labels"),
        ({"subs": np.ones((5, 3)), "vals": np.ones(5)}, "subs"),
    ],
)
def test_mat_array_that_only_describes_the_tensor_is_not_taken_for_it(tmp_path, variables, name):
    scipy.io.savemat(tmp_path / "x.mat", variables)
    with pytest.raises(ValueError, match=f"variable must name .*'{name}'"):
        hosvd.read_tensor(tmp_path / "x.mat")
    assert np.all(hosvd.read_tensor(tmp_path / "x.mat", variable=name) == variables[name])


@pytest.mark.parametrize("version", ["4", "5"])
def test_mat_sparse_matrix(tmp_path, version):
    scipy.io.savemat(tmp_path / "x.mat", {"S": scipy.sparse.csc_array(CUBE[0])}, format=version)
    np.testing.assert_array_equal(hosvd.read_tensor(tmp_path / "x.mat").toarray(), CUBE[0])


def test_files_that_hold_no_tensor_say_what_they_hold(tmp_path):
    hosvd.HOSVD(2).fit(CUBE).save(tmp_path / "model.npz")
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    np.save(tmp_path / "words.npy", np.array([["a"]]))
    scipy.io.savemat(tmp_path / "struct.mat", {"s": {"a": CUBE}})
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
        "x.h5": "h5py",
        "new.mat": "save it with -v7",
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
