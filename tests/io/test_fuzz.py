"""A damaged file gives a well-formed tensor or a ValueError that names the file: no crash, no other error."""

import random

import numpy as np
import pytest
import scipy.io
from mat_files import Classdef, Object, save
from scipy.sparse import coo_array, csc_array, issparse, save_npz

import hosvd

CUBE = np.arange(12.0).reshape(2, 3, 2) % 5
WORDS = (
    b"0 -1 1.5 1e999 nan 1j # matrix 2147483648 9223372036854775807 18446744073709551616 \0 \r \xff".split(
        b" "
    )
)
NESTED = {
    "s": {
        "axis": np.arange(3),
        "c": ["text", Object("tensor", data=CUBE, size=CUBE.shape), csc_array(CUBE[0])],
    }
}
SPTENSOR = {"S": Object("sptensor", subs=((1, 1, 1), (2, 3, 2)), vals=((2,), (5,)), size=(2, 3, 2))}
WRITERS = {
    "frostt.tns": lambda path: hosvd.write_tensor(path, CUBE, format="frostt"),
    "frostt.tns.gz": lambda path: hosvd.write_tensor(path, CUBE, format="frostt"),
    "sptensor.tns": lambda path: hosvd.write_tensor(path, coo_array(CUBE * 1j)),
    "tensor.tns": lambda path: hosvd.write_tensor(path, CUBE),
    "tensor.tns.gz": lambda path: hosvd.write_tensor(path, CUBE),
    "ktensor.tns": lambda path: path.write_text(
        "ktensor\n2\n1 2\n1\n3\nmatrix\n2\n1 1\n5\nmatrix\n2\n2 1\n1\n2\n"
    ),
    "dense.npy": lambda path: hosvd.write_tensor(path, CUBE),
    "coo.npz": lambda path: hosvd.write_tensor(path, coo_array(CUBE)),
    "csc.npz": lambda path: save_npz(path, csc_array(CUBE[0]), compressed=False),
    "complex.mat": lambda path: scipy.io.savemat(path, {"X": CUBE * 1j, "n": 3}),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"X": csc_array(CUBE[0]), "n": 3}),
    "compressed.mat": lambda path: scipy.io.savemat(path, {"X": CUBE}, do_compression=True),
    "nested.mat": lambda path: save(path, NESTED, "6"),
    "sptensor.mat": lambda path: save(path, SPTENSOR, "6"),
    "classdef.mat": lambda path: save(path, {"X": Classdef("dataset", data=CUBE)}, "6"),
    "version4.mat": lambda path: scipy.io.savemat(path, {"X": CUBE[0]}, format="4"),
}


def damage(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(content) + 1), chance.randrange(len(content) + 1)
        match chance.randrange(6):
            case 0 | 1:
                content[at : at + 1] = chance.randbytes(1)
            case 2:
                content[at : at + 1] = chance.choice(WORDS)
            case 3:
                del content[at : at + chance.randint(1, 8)]
            case 4:
                content[at:at] = content[other : other + chance.randint(1, 16)]
            case 5:
                del content[max(at, other) :]
    return content


@pytest.mark.filterwarnings(
    "ignore:::scipy", "ignore:::numpy", "ignore::SyntaxWarning", "ignore::DeprecationWarning"
)
@pytest.mark.parametrize("count", [150, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WRITERS)
def test_damaged_files(tmp_path, name, count):
    WRITERS[name](tmp_path / name)
    check_damaged(tmp_path / name, count)


@pytest.mark.parametrize("count", [6, pytest.param(600, marks=pytest.mark.slow)])
def test_damaged_hdf5(tmp_path, count):
    """Fewer, since each starts a process."""
    save(tmp_path / "x.mat", NESTED, "7.3")
    check_damaged(tmp_path / "x.mat", count)


def check_damaged(path, count):
    name = path.name
    content, chance, messages = path.read_bytes(), random.Random(name), []
    for _ in range(count):
        path.write_bytes(damage(content, chance))
        try:
            x = hosvd.read_tensor(path)
        except ValueError as error:
            messages.append(str(error))
            continue
        if issparse(x):
            for indices, size in zip(x.coords, x.shape, strict=True):
                assert ((indices >= 0) & (indices < size)).all()
        del x  # Windows cannot write over a mapped file
    assert count // 10 < len(messages)
    assert [message for message in messages if name not in message] == []
