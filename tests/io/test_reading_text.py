import gzip

import numpy as np
import pytest
from scipy.sparse import coo_array

import hosvd

FROSTT = "1 1 1 2.5\n2 3 1 -1\n1 2 4 1e-3\n"
SPTENSOR = "sptensor\n3\n2 3 4\n3\n" + FROSTT
EXPECTED = np.zeros((2, 3, 4))
EXPECTED[0, 0, 0], EXPECTED[1, 2, 0], EXPECTED[0, 1, 3] = 2.5, -1, 1e-3
TENSOR = "tensor\n3\n2 3 4\n" + "".join(f"{value}\n" for value in EXPECTED.ravel("F"))
KTENSOR = "ktensor\n2\n2 3\n2\n3 2\nmatrix\n2\n2 2\n1 5\n2 6\nmatrix\n2\n3 2\n1 0\n0 1\n2 2\n"

SAVED_AS = {
    "clean": str.encode,
    "windows": lambda s: s.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda s: s.replace("\n", "\r").encode(),
    "tabs": lambda s: s.replace(" ", "\t").encode(),
    "padded": lambda s: s.replace(" ", " \xa0 ").replace("\n", " \t\n  ").encode(),
    "blank lines": lambda s: ("\n" + s.replace("\n", "\n\n")).encode(),
    "latin-1 comments": lambda s: ("# café\n" + s.replace("\n", " # é 1\n#\n")).encode("latin-1"),
    "genten comments": lambda s: ("// 1 2\n" + s.replace("\n", " // a/b\n//\n")).encode(),
    "no last line end": lambda s: s.rstrip().encode(),
    "capitals": lambda s: s.upper().encode(),
    "gzipped": lambda s: gzip.compress(s.encode("utf-8-sig")),
}


@pytest.fixture(params=[7, 1 << 17], ids=["many blocks", "one block"])
def read(request, tmp_path, sizes):
    sizes(BLOCK_CHARACTERS=request.param)

    def read(content, **options):
        (tmp_path / "x").write_bytes(content.encode() if isinstance(content, str) else content)
        return hosvd.read_tensor(tmp_path / "x", **options)

    return read


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_files_as_people_save_them(read, saved_as):
    save = SAVED_AS[saved_as]
    for content in FROSTT, SPTENSOR:
        x = read(save(content))
        assert isinstance(x, coo_array)
        np.testing.assert_array_equal(x.toarray(), EXPECTED, strict=True)
    np.testing.assert_array_equal(read(save(TENSOR)), EXPECTED, strict=True)
    np.testing.assert_allclose(read(save(KTENSOR)).to_dense(), [[3, 10, 26], [6, 12, 36]])


def test_first_index_runs_fastest_in_a_tensor_and_last_in_a_matrix(read):
    assert read("tensor\n2\n2 3\n1 2 3\n4\n5 6\n").tolist() == [[1, 3, 5], [2, 4, 6]]
    assert read("matrix\n2\n2 3\n1 2 3\n4\n5 6\n").tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("saved_as", ["clean", "windows", "old mac", "blank lines", "gzipped"])
@pytest.mark.parametrize(
    "content",
    [
        pytest.param("matrix\n2 \n2 3 \n1\n4\n2\n5\n3\n6\n", id="MATLAB"),
        pytest.param("matrix \n2  \n2 3  \n1 \n4 \n2 \n5 \n3 \n6 \n", id="MATLAB, padded"),
        pytest.param("matrix\n2 \n2 3 \n1 2 3 \n4 5 6 \n", id="a factor from MATLAB's ktensor"),
        pytest.param("matrix\n2\n2 3\n1\n2\n3\n4\n5\n6\n", id="pyttb"),
        pytest.param("matrix \n2 \n2 3 \n1 \n2 \n3 \n4 \n5 \n6 \n", id="pyttb, padded"),
        pytest.param("matrix\n2 # modes\n2 3 # sizes\n1\n2\n3\n4\n5\n6\n", id="pyttb, with comments"),
        pytest.param("facmatrix indices-start-at-zero\n2\n2 3\n1 2 3\n4 5 6\n", id="GenTen"),
    ],
)
def test_a_lone_matrix_is_read_as_its_writer_meant(read, content, saved_as):
    assert read(SAVED_AS[saved_as](content)).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("word", ["facmatrix", "matrix indices-start-at-one"])
def test_gentens_words_for_a_factor(read, word):
    np.testing.assert_allclose(read(KTENSOR.replace("matrix", word)).to_dense(), [[3, 10, 26], [6, 12, 36]])


def test_one_complex_value_makes_all_complex(read):
    assert read("1 1 1\n1 2 2\n2 1 (3-4j)\n2 2 5\n").toarray().tolist() == [[1, 2], [3 - 4j, 5]]
    assert read("matrix\n2\n2 3\n1\n2\n3\n4\n1e1+2j\n6\n").tolist() == [[1, 2, 3], [4, 10 + 2j, 6]]


def test_indices_written_as_floats(read, tmp_path):
    np.savetxt(tmp_path / "saved", [[1, 1, 1, 2.5], [2, 3, 1, -1], [1, 2, 4, 1e-3]])
    np.testing.assert_array_equal(read((tmp_path / "saved").read_bytes()).toarray(), EXPECTED)


def test_counts_before_trailing_blanks_are_values(read):
    assert read("1 1 3 \n1 2 4 \n").toarray().tolist() == [[3, 4]]
    assert read("1\t1\t3\t# 1.#INF\n#INDEX\n1\t1\t4.#was #N/A").toarray().tolist() == [[7]]
    assert read("1\t1\t3\t\n1\t2\t-4\t\n").toarray().tolist() == [[3, -4]]
    assert read("1\t1\t3\t\n1\t2\t4\t\n", shape=(1, 2)).toarray().tolist() == [[3, 4]]


def test_duplicates_add_up(read):
    assert read("1 1 2\n2 1 0\n1 1 3\n").toarray().tolist() == [[5], [0]]


@pytest.mark.parametrize(
    ("content", "options", "coords", "shape"),
    [
        ("1 0 1\n2 2 1\n", {}, [[0, 1], [0, 2]], (2, 3)),
        ("1 0 1\n2 2 1\n", {"index_base": 0}, [[1, 2], [0, 2]], (3, 3)),
        ("1 1 1\n2 2 1\n", {"index_base": np.array([1, 0])}, [[0, 1], [1, 2]], (2, 3)),
        ("1 1 1\n", {"shape": (4, 5)}, [[0], [0]], (4, 5)),
        ("sptensor\n2\n3 3\n2\n1 0 1\n2 2 1\n", {}, [[1, 2], [0, 2]], (3, 3)),
        ("sptensor\n2\n3 3\n1\n1 2 1\n", {}, [[0], [1]], (3, 3)),
        ("sptensor\n2\n3 3\n1\n1 2 1\n", {"index_base": 0}, [[1], [2]], (3, 3)),
        ("sptensor indices-start-at-zero\n2\n3 3\n1\n1 2 1\n", {}, [[1], [2]], (3, 3)),
        ("sptensor\n2\n3 3\n0\n", {}, [[], []], (3, 3)),
        ("2147483648 1 1\n2147483647 0 1\n", {"index_base": 0}, [[2**31, 2**31 - 1], [1, 0]], (2**31 + 1, 2)),
        ("2147483647 1 1\n", {"index_base": 0}, [[2**31 - 1], [1]], (2**31, 2)),
    ],
)
def test_index_base_and_shape(read, content, options, coords, shape):
    x = read(content, **options)
    assert (np.array(x.coords).tolist(), x.shape) == (coords, shape)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "line 1: .*empty"),
        (
            "# counts\n1 1 1 2.0\n\n1 2 3.0\n",
            {},
            "line 4: expected 3 indices and a value, as on line 2.*cut off",
        ),
        (FROSTT + "1 1 1 1 1\n", {}, "line 4: .*got 5 fields"),
        (FROSTT + "1 1 1 x\n1 1\n", {}, "line 4: 'x' is not a number"),
        (FROSTT + "1 1 1 1//2\n", {}, "line 4: '1//2' is not a number"),
        (FROSTT + "#N/A 1 1 2\n", {}, "line 4: '#N/A' stands where a number should"),
        ("1 1 1 #DIV/0!\n2 2 2 #REF!\n", {}, "line 1: '#DIV/0!' stands"),
        (FROSTT + "1 1 1 -1.#IND00\n", {}, "line 4: '-1.#IND00' stands"),
        ("tensor\n2\n1 2\n1\n1.#INF\n", {}, "line 5: '1.#INF' stands"),
        ("# counts\n1\t1\t1\t\r\n2\t3\t4\t\r\n", {}, "line 2: .*3 indices with blank values"),
        ("1 1 1 \n1 1 4 \n", {}, "line 1: .*3 indices with blank values"),
        (FROSTT + "1 1 1 2,5\n", {}, "line 4: '2,5' .*a point in decimals"),
        (FROSTT + "1 1.5 1 2\n1 1\n", {}, "line 4: indices must be whole"),
        (FROSTT + "1 -1 1 2\n", {}, "line 4: indices must be whole"),
        (FROSTT + "1 nan 1 2\n", {}, "line 4: indices must be whole"),
        (FROSTT + "1 99999999999999999999 1 2\n", {}, "line 4: indices must be whole"),
        (FROSTT + "\n# zero\n1 0 1 2\n", {"index_base": 1}, r"line 6: index 0 in column 2 is outside 1\.\.3"),
        (FROSTT, {"shape": (2, 2, 4)}, r"line 2: index 3 in column 2 is outside 1\.\.2"),
        (FROSTT, {"shape": ()}, "does not fit the 3 modes"),
        (FROSTT, {"index_base": (1, 1)}, r"index_base=\(1, 1\) does not fit the 3 modes"),
        (FROSTT, {"index_base": 2}, "index_base must be at most 1"),
        ("i j k value\n" + FROSTT, {}, "line 1: .i. is not a number.*or the word sptensor"),
        ("3\n2 3 4\n" + FROSTT, {}, "line 1: expected 2 to 64 indices"),
        (FROSTT.replace(" ", ","), {}, "line 1: .*spaces or tabs"),
        (FROSTT.encode("utf-16"), {}, "line 1: .*save it as UTF-8"),
        (SPTENSOR, {"shape": (2, 3, 5)}, r"holds a tensor of shape \(2, 3, 4\)"),
        (SPTENSOR[:-11], {}, "line 6: .*cut off after 2 of 3"),
        (SPTENSOR + "\n1 1 1 1\n", {}, "line 9: .*more entries than the 3"),
        (SPTENSOR.replace("1 2 4 ", "1 0 4 "), {}, "line 7: index 0 in column 2"),
        (SPTENSOR.replace("1 2 4 ", "1 2 5 "), {}, r"line 7: index 5 in column 3 is outside 1\.\.4"),
        ("sptensor indices-start-at-one\n2\n3 3\n1\n0 2 1\n", {}, "line 5: index 0"),
        ("sptensor indices-start-at-two\n", {}, "line 1: expected indices-start-at-zero or"),
        ("sptensor\n3\n2 3\n", {}, "line 3: expected the sizes"),
        ("sptensor\n3\n", {}, "line 2: the file ends before the sizes"),
        ("tensor\n2\n2 0\n", {}, "line 3: expected the sizes"),
        ("tensor dense\n", {}, "line 1: expected nothing after tensor"),
        ("tensor\n2\n2 2\n1\n2\n3\n", {}, "line 6: .*cut off after 3 of 4"),
        ("tensor\n2\n2 2\n1\n2\n3\n4\n\n5\n6\n", {}, "line 9: .*more values than the 4"),
        ("tensor\n2\n2 2\n1\n2 3 4e\n", {}, "line 5: '4e' is not a number"),
        ("tensor\n3\n100000 100000 100000\n1\n", {}, "needs 8 PB"),
        (KTENSOR[:-4], {}, "line 15: .*cut off after 4 of 6"),
        (KTENSOR.replace("2 2\n1 5", "2 3\n1 5"), {}, r"line 8: expected a factor of shape \(2, 2\)"),
        (KTENSOR + "matrix\n2\n", {}, "line 18: .*more factors than the 2"),
        (KTENSOR.replace("1 5", "nan 5"), {}, "factor 0 of .*x"),
        (KTENSOR.replace("1 5", "1e308 5"), {}, "too large for double precision"),
    ],
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_cut_off_gzip_names_the_line(read):
    stored = gzip.compress(b"1 1 1 1.0\n" * 3000, compresslevel=0)
    with pytest.raises(ValueError, match="line 2001: the gzipped file is cut off"):
        read(stored[: stored.index(b"1 1 1") + 20_005])


def test_files_of_other_programs(data):
    def dense(name):
        return hosvd.read_tensor(data / name).toarray()

    flights = hosvd.read_tensor(data / "flights/flights.tns")
    assert (flights.shape, flights.nnz, flights.data.sum()) == ((16, 105, 12, 20), 14_775, 336_776)
    matrix = hosvd.read_tensor(data / "toolbox-format/genten_matrix.txt")
    assert matrix.tolist() == [[0.1, 0.4], [0.2, 0.5], [0.3, 0.6]]
    assert hosvd.read_tensor(data / "toolbox-format/genten_ktensor.txt").to_dense()[0, 0, 0] == pytest.approx(
        0.021
    )
    amino = np.load(data / "amino/amino.npy")
    np.testing.assert_allclose(hosvd.read_tensor(data / "amino/amino-dense.txt.gz"), amino, atol=1e-9)
    np.testing.assert_allclose(dense("amino/amino-sparse.txt.gz"), amino, atol=1e-9)
    assert np.array_equal(dense("frostt-format/small4_zeroidx.tns"), dense("frostt-format/small4.tns"))
    assert np.array_equal(dense("toolbox-format/sptensor_0_based.tns"), dense("toolbox-format/sptensor.tns"))


@pytest.mark.parametrize("start", ["1 1 2\n1 2 ", "tensor\n2\n1 2\n2 "])
def test_brackets_hold_a_complex_number_and_never_a_negative_one(tmp_path, start):
    (path := tmp_path / "x.tns").write_text(start + "(4+1j)\n")
    assert hosvd.read_tensor(path).sum() == 6 + 1j
    path.write_text(start + "(4)\n")
    with pytest.raises(ValueError, match=r"line \d: '\(4\)' is a real number in brackets"):
        hosvd.read_tensor(path)
