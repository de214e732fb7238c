"""A damaged file gives a well-formed tensor or a ValueError that names the file: no crash, no other error, and
no memory taken for sizes that it only claims.
"""

import json
import random
import struct
import tracemalloc
import zlib

import netCDF4
import numpy as np
import pytest
import scipy.io
from scipy.sparse import coo_array, csc_array, issparse, save_npz

import hosvd

pytestmark = pytest.mark.filterwarnings(
    "ignore:::scipy", "ignore:::numpy", "ignore::SyntaxWarning", "ignore::DeprecationWarning"
)

CUBE = np.arange(12.0).reshape(2, 3, 2) % 5
WORDS = b"0 99999999 -1 1.5 1e999 nan 1j # matrix 2147483648 9223372036854775807 18446744073709551616 \0 \r \xff".split(
    b" "
)
SIZES = [0, 1, 2, 5, 14, 255, 1 << 16, 1 << 27, 1 << 30, (1 << 31) - 1, 1 << 31, (1 << 32) - 1]
MOST_MEMORY = 50e6


def write_netcdf(path, format):
    with netCDF4.Dataset(path, "w", format=format) as file:
        for name, size in zip("tyx", (None, 3, 2), strict=True):
            file.createDimension(name, size)
        file.createVariable("t", "f4", ("t",))[:] = [1, 2]
        variable = file.createVariable("u", "i2", tuple("tyx"), fill_value=4)
        variable[:], variable.scale_factor = CUBE, 0.5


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
    "dense.npz": lambda path: hosvd.write_tensor(path, CUBE),
    "version4.mat": lambda path: scipy.io.savemat(path, {"X": CUBE[0]}, format="4"),
}


def damage(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(content) + 1), chance.randrange(len(content) + 1)
        match chance.randrange(8):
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
            case 6 | 7:  # where a binary format may keep a size
                at -= at % 4
                content[at : at + 4] = struct.pack(chance.choice("<>") + "I", chance.choice(SIZES))
    return content


@pytest.mark.parametrize("count", [40, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WRITERS)
def test_damaged_files(tmp_path, name, count):
    WRITERS[name](tmp_path / name)
    check_damaged(tmp_path / name, count)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_netcdf_that_is_cut_off(tmp_path, format):
    """Other damage is not tried, since it can crash the netCDF and HDF5 libraries."""
    write_netcdf(path := tmp_path / "x.nc", format)
    content = path.read_bytes()
    for size in range(8, len(content) - 4, len(content) // 40):
        path.write_bytes(content[:size])
        assert "x.nc" in refusal(lambda: hosvd.read_tensor(path))[0]


def test_damaged_raw_binary(tmp_path):
    CUBE.tofile(tmp_path / "x.raw")
    check_damaged(tmp_path / "x.raw", 40, shape=CUBE.shape, dtype=float)


def check_damaged(path, count, **options):
    def read():
        x = hosvd.read_tensor(path, **options)
        if issparse(x):
            for indices, size in zip(x.coords, x.shape, strict=True):
                assert ((indices >= 0) & (indices < size)).all()
        elif isinstance(x, hosvd.FileArray):
            assert x[...].shape == x.shape

    content, chance, messages = path.read_bytes(), random.Random(path.name), []
    read()
    for _ in range(count):
        path.write_bytes(damage(content, chance))
        messages += refusal(read)
    assert count // 10 < len(messages)
    assert [message for message in messages if path.name not in message] == []


def refusal(read):
    """The message of the error, if there is one."""
    tracemalloc.start()
    try:
        read()
    except ValueError as error:
        assert not isinstance(error.__cause__, MemoryError)  # noqa: PT017
        return [str(error)]
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MOST_MEMORY
    return []


WAVES = np.sin(np.arange(6)[:, None, None] + np.outer(np.arange(20), np.arange(16)) / 50)
COMPRESSED = {
    "single": {"x": WAVES.astype("f4"), "max_error": 0.01},
    "double": {"x": WAVES, "max_error": 1e-7},
    "complex": {"x": np.exp(1j * WAVES).astype("c8"), "max_error": 0.01, "standardize": 1},
    "integers": {"x": (1000 * WAVES).astype("i2"), "max_error": 0.02, "standardize": 0},
    "gaps": {"x": WAVES.astype("f2"), "max_error": 0.05, "mask": WAVES < 0.9},
    "residual": {"x": WAVES + (WAVES > 0.999), "max_abs_error": 0.05},
    "rounded": {"x": np.maximum(WAVES, 0) ** 0.1, "max_abs_error": 1e-3, "mask": WAVES < 0.9},
    "exact": {"x": (3 * WAVES).astype("i1"), "max_error": 0},
}


def with_changed_number(value, chance):
    if isinstance(value, dict):
        key = chance.choice([*value, *["parts"] * 6 * ("parts" in value)])
        return value | {key: with_changed_number(value[key], chance)}
    if isinstance(value, list):
        at = chance.randrange(len(value))
        return [*value[:at], with_changed_number(value[at], chance), *value[at + 1 :]]
    if isinstance(value, str):
        return chance.choice(["bool", "uint8", "int64", "float16", "complex64", "ppp", "ccc", "wcp"])
    if isinstance(value, float):
        return value * 10.0 ** chance.choice([-300, -30, 3, 30, 36, 300])
    return chance.choice([value - 1, value + 1, 32, 64, *SIZES])


def with_right_checksum(arrays):
    header = json.loads(arrays["hosvd"].tobytes())
    header["fields"]["parts"][0]["crc"] = zlib.crc32(arrays["coded"])
    return arrays | {"hosvd": np.frombuffer(json.dumps(header).encode(), np.uint8)}


@pytest.mark.parametrize("count", [30, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", COMPRESSED)
def test_a_damaged_compressed_array_with_right_checksums(tmp_path, name, count):
    """The damage reaches the decoders. Plain bits have no redundancy, so some of it gives other values."""
    hosvd.compress(path=(path := tmp_path / "x.npz"), **COMPRESSED[name])
    with np.load(path) as members:
        arrays, chance, messages = dict(members), random.Random(name), []

    def read():
        field = hosvd.load(path)
        assert field.has_gaps or np.isfinite(field[[0, -1], [0, -1], [0, -1]]).all()
        assert not np.isinf(field).any()

    for _ in range(count):
        member = chance.choice([*arrays, "coded"])
        content = bytearray(arrays[member])
        if member == "hosvd":
            header = json.loads(content)
            content = json.dumps(header | {"fields": with_changed_number(header["fields"], chance)}).encode()
        else:
            content = (damage(content, chance) + content)[: len(content)]
        changed = np.frombuffer(content, arrays[member].dtype).reshape(-1, *arrays[member].shape[1:])
        np.savez(path, **with_right_checksum(arrays | {member: changed}))
        messages += refusal(read)
    assert count // 10 < len(messages)
    assert [message for message in messages if "damaged" not in message] == []
