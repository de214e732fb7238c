"""A damaged file gives a well-formed tensor or a ValueError that names the file: no crash, no other error."""

import random

import numpy as np
import pytest
import scipy.io
from scipy.sparse import coo_array, csc_array, issparse, save_npz

import hosvd

CUBE = np.arange(12.0).reshape(2, 3, 2) % 5
WORDS = (
    b"0 -1 1.5 1e999 nan 1j # matrix 2147483648 9223372036854775807 18446744073709551616 \0 \r \xff".split(
        b" "
    )
)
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
    path = tmp_path / name
    WRITERS[name](path)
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
