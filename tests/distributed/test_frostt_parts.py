import gzip
from argparse import Namespace

import numpy as np
import pytest
import wire

import hosvd
from hosvd._cli import build_parser, decompose, main
from hosvd._io import parts
from hosvd._io.parts import is_plain_frostt, own_box, read_part
from hosvd.distributed._comm import session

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


def read_on(processes, path, index_base=None, shape=None):
    def job(_):
        with session.open_communicator(None) as comm:
            return own_box(comm, read_part(comm, path, index_base, shape))

    return [block for block in wire.run(processes, job)[0] if block]


@pytest.mark.parametrize("processes", [2, 5])
@pytest.mark.parametrize("name", TEXTS)
def test_the_parts_make_up_what_one_process_reads(name, processes, tmp_path):
    (path := tmp_path / "x.tns").write_bytes(TEXTS[name].encode())
    assert is_plain_frostt(path)
    expected = hosvd.read_tensor(path).toarray()
    found = np.full(expected.shape, np.nan, complex)
    for block in read_on(processes, path):
        assert block.shape == expected.shape
        found[
            tuple(slice(at, at + size) for at, size in zip(block.offset, block.array.shape, strict=True))
        ] = block.array.toarray()
    np.testing.assert_array_equal(found, expected)


def test_each_byte_is_parsed_by_one_process(tmp_path, monkeypatch):
    (path := tmp_path / "x.tns").write_text(TEXTS["plain"])
    ranges, text_between = set(), parts._text_between
    monkeypatch.setattr(parts, "_text_between", lambda *place: ranges.add(place[1:]) or text_between(*place))
    assert {block.shape for block in read_on(4, path, (1, 0, 1), (8, 8, 20))} == {(8, 8, 20)}
    sizes = [stop - start for start, stop in ranges]
    assert sum(sizes) == path.stat().st_size > 3.9 * max(sizes)


@pytest.mark.parametrize(
    ("ending", "warns"),
    [("4 5 9 0\n" + "# end\n" * 200, True), ("4 5 9 0\n1 1 1 nan\n", False), ("3 3 3 0\n", False)],
)
def test_the_command_reads_observed_entries_in_parts(ending, warns, tmp_path, monkeypatch, capsys):
    """Zeros and repeats are observations, but a zero on the last line may only mark the shape."""
    lines = [f"{1 + i % 3} {1 + i // 3 % 3} {1 + i // 9 % 3} {i % 7}\n" for i in range(60)]
    (path := tmp_path / "x.tns").write_text("".join(lines) + ending)
    found, fit = [], hosvd.DistributedCPD.fit
    monkeypatch.setattr(hosvd.DistributedCPD, "fit", lambda *call: found.append(call[1]) or fit(*call))
    command = (
        f"cp {path} -r 1 --absent missing --missing --clusters 1 --starts 1 -o {tmp_path / 'model'}".split()
    )
    assert main(command) == 0
    alone, expected = found.pop(), hosvd.load(tmp_path / "model")
    assert ("mark the shape" in capsys.readouterr().err) == warns

    monkeypatch.setattr(decompose, "open_communicator", lambda _: session.open_communicator(None))
    wire.run(3, lambda _: decompose.cp(build_parser().parse_args(command, Namespace(comm=None))))
    assert ("mark the shape" in capsys.readouterr().err) == warns
    counts = [block.array.nnz for block in found]
    assert sum(counts) == alone.nnz > 2 * max(counts)
    np.testing.assert_allclose(hosvd.load(tmp_path / "model").to_dense(), expected.to_dense(), rtol=1e-6)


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


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"1 1 1 1\n", mtime=0),
        b"sptensor\n3\n",
        b"",
        "1 1 1 1".encode("utf-16"),
        b"\x93NUMPY\x01\x00",
    ],
)
def test_other_files_are_not_split(content, tmp_path):
    (path := tmp_path / "x.tns").write_bytes(content)
    assert not is_plain_frostt(path)
