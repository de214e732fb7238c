import gzip
import re
from pathlib import Path

import numpy as np
import pytest
import wire
from scipy.sparse import coo_array

import hosvd

LINES = [
    f"{1 + i % 7} {i % 5} {1 + i * i % 11} {i / 4}" for i in range(500)
]  # with repeats, and mode 1 from 0
TEXTS = {
    "plain": "\n".join(LINES) + "\n",
    "from Windows": "\ufeff# größe\r\n\r\n" + "\r\n".join(LINES),
    "from an old Mac": "\r".join(LINES),
    "long comments": "# x\n" * 3000 + "\n".join(LINES) + "\n# y" * 3000,
    "complex at the end": "\n".join([*LINES, "9 9 9 1+2j"]),
    "one line": "2 3 4 5",
}


def read_on(processes, path, **options):
    shares = wire.run(processes, lambda _: hosvd.read_tensor(path, comm=wire.COMM, **options))[0]
    return [share for share in shares if share is not None]


@pytest.mark.parametrize("processes", [2, 5])
@pytest.mark.parametrize("name", TEXTS)
def test_the_parts_make_up_what_one_process_reads(name, processes, tmp_path):
    (path := tmp_path / "x.tns").write_bytes(TEXTS[name].encode())
    expected = hosvd.read_tensor(path).toarray()
    found = np.full(expected.shape, np.nan, complex)
    for block in read_on(processes, path):
        assert block.shape == expected.shape
        found[
            tuple(slice(at, at + size) for at, size in zip(block.offset, block.array.shape, strict=True))
        ] = block.array.toarray()
    np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(not Path("/proc/thread-self/io").exists(), reason="needs Linux's count of the bytes read")
def test_each_process_reads_only_its_share(tmp_path, sizes):
    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path("/proc/thread-self/io").read_text())[1])

    def job(_):
        before = bytes_read()
        block = hosvd.read_tensor(path, index_base=(1, 0, 1), shape=(8, 8, 20), comm=wire.COMM)
        assert block.shape == (8, 8, 20)
        return bytes_read() - before

    sizes(BLOCK_CHARACTERS=1000)
    (path := tmp_path / "x.tns").write_text("".join(f"{line} # {'.' * 4000}\n" for line in LINES))
    wire.run(4, job)  # which also reads the modules that it imports
    assert max(wire.run(4, job)[0]) < path.stat().st_size / 3


@pytest.mark.parametrize("processes", [2, 7, pytest.param(64, marks=pytest.mark.slow)])
def test_boxes_hold_equally_many_entries_though_the_modes_are_correlated(processes, tmp_path, rng):
    count = 3000 * processes
    rows = (1e5 * rng.random(count) ** 2).astype(int)
    points = rows, rows // 2 + rng.integers(50, size=count), rng.integers(3, size=count)
    hosvd.write_tensor(tmp_path / "x.tns", coo_array((np.ones(count), points)), format="frostt")
    blocks = read_on(processes, tmp_path / "x.tns")
    assert sum(block.array.data.sum() for block in blocks) == count
    assert max(block.array.nnz for block in blocks) < 1.2 * count / processes


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("1 2 x 3", {}),
        ("1 2 3", {}),
        ("1 2 99 3", {"shape": (7, 5, 11)}),
        ("1 1 1 1", {"index_base": [1, 0]}),
    ],
)
def test_an_error_is_the_one_of_a_single_process(line, options, tmp_path):
    (path := tmp_path / "x.tns").write_text("\n".join(["# first", *LINES[:400], line, *LINES[400:]]))
    with pytest.raises(ValueError, match=r"line 402|3 modes") as alone:
        hosvd.read_tensor(path, **options)
    with pytest.raises(ValueError, match=r"line 402|3 modes") as shared:
        read_on(3, path, **options)
    assert str(shared.value) == str(alone.value)


@pytest.mark.parametrize("form", ["gzipped", "sptensor", "npy"])
def test_other_files_are_not_split(form, tmp_path):
    path = tmp_path / "x.tns"
    if form == "npy":
        hosvd.write_tensor(path, np.eye(2), format="npy")
    else:
        path.write_bytes(
            gzip.compress(b"1 1 1\n2 2 1\n") if form == "gzipped" else b"sptensor\n2\n2 2\n2\n1 1 1\n2 2 1\n"
        )
    shares = read_on(2, path)
    assert [coo_array(x).toarray().tolist() for x in shares] == [[[1, 0], [0, 1]]] * (
        2 if form == "npy" else 1
    )


@pytest.mark.parametrize("content", [b"", "1 1 1 1".encode("utf-16")])
def test_nor_are_files_that_one_process_refuses(content, tmp_path):
    (path := tmp_path / "x.tns").write_bytes(content)
    with pytest.raises(ValueError, match=r"x\.tns") as alone:
        hosvd.read_tensor(path)
    with pytest.raises(ValueError, match=re.escape(str(alone.value))):
        read_on(2, path)
