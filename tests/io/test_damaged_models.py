"""A damaged model file gives one ValueError that names it, and never a model that is wrong or fails later."""

import copy
import io
import json
import random
import re
import struct
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from processes import main

import hosvd

SAVED = sorted((Path(__file__).parents[1] / "saved").glob("*.npz"))
WRONG_VALUES = [None, True, -7, 10**30, 1.5, float("inf"), "text", [], [None], [[1]], [99], {}, {"a": 1}]
WRONG_ARRAYS = {
    "a scalar": lambda x: np.array(1, x.dtype),
    "one mode more": lambda x: x[..., None],
    "flat": lambda x: x.ravel(),
    "empty": lambda x: np.atleast_1d(x)[:0],
    "narrower": lambda x: np.atleast_1d(x)[..., :-1],
    "text": lambda x: x.astype(str),
    "dates": lambda x: np.zeros(x.shape, "M8[s]"),
    "records": lambda x: np.zeros(x.shape, "f4,f4"),
    "objects": lambda x: x.astype(object),
    "complex": lambda x: x.astype(complex),
    "half precision": lambda x: np.ones(x.shape, "f2"),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "integers": lambda x: np.ones(x.shape, int),
}

# These files share their checks with a later one of the same kind.
REPEATS = {
    "cp-1",
    "distributed-cp-1",
    "tucker-1",
    "tags-svd-1",
    "tags-pitf-1",
    "tags-popular-1",
    "tags-blend-2",
}
every_model = pytest.mark.parametrize(
    "saved", [pytest.param(p, id=p.stem, marks=[pytest.mark.slow] * (p.stem in REPEATS)) for p in SAVED]
)
# The quick run tries every fourth kind of damage at each place, starting one further at the next place.
thoroughness = pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.slow)])
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def load_or_none(path):
    try:
        return hosvd.load(path)
    except ValueError as error:
        message = str(error)
    assert path.name in message
    assert "damaged" in message or "upgrade hosvd" in message
    return None


def contents(model, path):
    model.save(path)
    with np.load(path) as members:
        return {name: (x.dtype, x.shape, x.tobytes()) for name, x in members.items()}


def use(model, path):
    repr(model)
    assert main(["info", path]) == 0
    if isinstance(model, hosvd.CompressedDataset):
        model.to_xarray().load()
    elif isinstance(model, hosvd.Compressed):
        assert model.to_dense().shape == model.shape
    elif isinstance(model, hosvd.CP | hosvd.Tucker):
        assert model.to_dense().shape == model.shape
        repr(getattr(model, "report", None))
    elif isinstance(model, hosvd.CoupledCP | hosvd.PARAFAC2Model):
        model.to_dense()
    else:
        model.recommend({mode: model.labels[mode][0] for mode in model.modes if mode != model.target})
        model.search([model.labels[model.target][0]], of=model.modes[1])


def parts(saved):
    with np.load(saved) as members:
        arrays = dict(members)
    return json.loads(arrays.pop("hosvd").tobytes()), arrays


def write(path, header, arrays):
    np.savez(path, hosvd=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


@every_model
@pytest.mark.parametrize("count", [24, pytest.param(5000, marks=pytest.mark.slow)])
def test_cut_off_or_with_a_flipped_bit(path, saved, count):
    """Bits that change nothing, such as those of a date, may pass."""
    whole, chance = saved.read_bytes(), random.Random(saved.name)
    expected, directory = contents(hosvd.load(saved), path), whole.index(b"PK\1\2")
    for turn in range(count):
        content = bytearray(whole)
        content[chance.randrange(directory * (turn % 2), len(whole))] ^= 1 << chance.randrange(8)
        path.write_bytes(content)
        if (model := load_or_none(path)) is not None:
            assert contents(model, path) == expected
        path.write_bytes(whole[: chance.randrange(len(whole))])
        assert load_or_none(path) is None


def test_a_damaged_type_in_a_large_array(path):
    """Half of the bytes would be read, and the checksum at their end never reached."""
    hosvd.CP(np.ones(1), (np.ones((5000, 1)), np.ones((5000, 1)))).save(path)
    path.write_bytes(path.read_bytes().replace(b"(5000, 1)", b"(3000, 1)", 1))
    assert load_or_none(path) is None


def test_a_directory_that_swallows_its_last_record(path):
    content = bytearray(SAVED[0].with_name("tags-blend-1.npz").read_bytes())
    last = content.rindex(b"PK\1\2")
    struct.pack_into("<H", content, content.rindex(b"PK\1\2", 0, last) + 32, 128)  # its comment's length
    path.write_bytes(content)
    assert load_or_none(path) is None


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("claimed", [0, 8 * 10**15])
def test_a_huge_shape_is_damage_and_no_lack_of_memory(path, method, claimed):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    path.write_bytes(SAVED[0].read_bytes())
    with zipfile.ZipFile(path, "a") as members:
        members.writestr("more.npy", header.getvalue(), method)
        members.getinfo("more.npy").file_size += claimed
    assert load_or_none(path) is None


def test_counts_that_are_not_finite(path):
    header, arrays = parts(SAVED[0].with_stem("tags-hosvd-1"))
    write(path, header, arrays | {"counts": arrays["counts"] + np.inf})
    assert load_or_none(path) is None


def test_sizes_that_take_no_bytes_in_the_file_take_no_memory(path):
    header, arrays = parts(SAVED[0].with_stem("tags-blend-1"))
    write(path, header, arrays | {"coords": np.empty((10**15, 0), int)})
    assert load_or_none(path) is None
    header["fields"]["labels"][0]["dtype"] = "S99999999"
    write(path, header, arrays)
    tracemalloc.start()
    load_or_none(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize(
    ("offset", "value"),
    [(6, 255), (8, 1), (8, 32), (10, 8), (10, 9), (10, 12), (10, 14), (10, 99)],
    ids=["zip version", "password", "patch", "deflate", "deflate64", "bzip2", "lzma", "unknown method"],
)
def test_zip_features_that_are_claimed_falsely(path, capsys, offset, value):
    content = bytearray(SAVED[0].read_bytes())
    struct.pack_into("<H", content, content.index(b"PK\1\2") + offset, value)
    path.write_bytes(content)
    assert load_or_none(path) is None
    assert main(["info", str(path)]) == 1
    assert "is not a model saved by hosvd, or is damaged" in capsys.readouterr().err


def places(value, route=()):
    """The route to every value in a header, but only to the first item of a list."""
    keys = value if isinstance(value, dict) else range(len(value))[:1] if isinstance(value, list) else ()
    for key in keys:
        yield (*route, key)
        yield from places(value[key], (*route, key))


@every_model
@thoroughness
def test_wrong_values_in_the_header(path, saved, stride):
    header, arrays = parts(saved)
    for wrong in WRONG_VALUES:
        write(path, wrong, arrays)
        assert load_or_none(path) is None
    for turn, (*route, key) in enumerate(places(header)):
        for wrong in WRONG_VALUES[turn % stride :: stride]:
            parent = changed = copy.deepcopy(header)
            for step in route:
                parent = parent[step]
            right, parent[key] = parent[key], wrong
            write(path, changed, arrays)
            if (model := load_or_none(path)) is not None:
                if header["version"] > 2 and header["kind"].startswith("compressed"):
                    with suppress(ValueError):  # some faults show only as a part is decoded
                        use(model, path)
                    continue
                use(model, path)
                if key == "name" and header["kind"] != "tags" and wrong is not None:
                    continue  # A tensor's mode may have a name of any type.
                # Labels may be of any type, a flag may be a number, and a repair may be None.
                assert type(wrong) is type(right) or {*route, key} & {
                    "values",
                    "masked",
                    "weight",
                    "repair",
                    "traffic",
                }


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("cp-1", {"order": 2}),
        ("cp-1", {"nonnegative": [3]}),
        ("tucker-1", {"whole_modes": [0, 1]}),
        ("tucker-1", {"spectra": 1}),
        ("tags-svd-1", {"modes": ["user", "item", "word"]}),
    ],
)
def test_a_header_that_disagrees_with_the_arrays(path, name, fields):
    header, arrays = parts(SAVED[0].with_stem(name))
    write(path, header | {"fields": header["fields"] | fields}, arrays)
    assert load_or_none(path) is None


@every_model
@thoroughness
def test_wrong_arrays(path, saved, stride):
    header, arrays = parts(saved)
    # Of arrays that differ only in the number in their names, the quick run damages the last.
    chosen = arrays if stride == 1 else {re.sub(r"\d+", "", name): name for name in arrays}.values()
    for turn, name in enumerate(chosen):
        right = arrays[name]
        write(path, header, {key: x for key, x in arrays.items() if key != name})
        if (model := load_or_none(path)) is not None:
            use(model, path)
        for change in list(WRONG_ARRAYS.values())[turn % stride :: stride]:
            wrong = change(right)
            if (wrong.shape, wrong.dtype) == (right.shape, right.dtype) and np.array_equal(wrong, right):
                continue
            write(path, header, arrays | {name: wrong})
            if (model := load_or_none(path)) is not None:
                assert (wrong.ndim, wrong.dtype.kind in "biufc") == (right.ndim, True)
                use(model, path)


@every_model
def test_the_command_says_it_in_one_line(path, saved, capsys):
    whole = saved.read_bytes()
    for content in whole[:50], whole[:-1], b"XX" + whole[2:], whole[:200] + whole[201:]:
        path.write_bytes(content)
        assert main(["info", str(path)]) == 1
        out, err = capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        assert "is not a model saved by hosvd, or is damaged" in err
