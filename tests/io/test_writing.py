import gzip
import os

import numpy as np
import pytest
import pyttb
import scipy
import sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.sparse import coo_array, csr_matrix

import hosvd

CUBE = np.arange(24.0).reshape(2, 3, 4) / 7
PADDED = coo_array(([1.5, -2.0], ([0, 2], [1, 0], [3, 3])), shape=(5, 2, 9))
SPARSE_FILES = [("x.tns", None), ("x.txt.gz", None), ("x.tns", "frostt"), ("x.gz", "frostt"), ("x.npz", None)]


def round_trip(path, x, **options):
    hosvd.write_tensor(path, x, **options)
    return hosvd.read_tensor(path)


@given(
    x=arrays.arrays(
        st.sampled_from(["f4", "f8", "c8", "c16"]), arrays.array_shapes(min_dims=2, max_dims=4, max_side=3)
    ),
    name=st.sampled_from(["x.tns", "x.tns.gz", "x.npy", "x.npz"]),
)
def test_dense_values_come_back_exactly(tmp_path_factory, x, name):
    back = round_trip(tmp_path_factory.mktemp("dense") / name, x)
    expected = x.astype(np.result_type(x, np.float64)) if "tns" in name else x
    for part in np.real, np.imag:
        np.testing.assert_array_equal(part(back), part(expected), strict=True)
        assert (np.signbit(part(back)) == np.signbit(part(expected)))[~np.isnan(x)].all()


@pytest.mark.parametrize(("name", "format"), SPARSE_FILES)
def test_sparse_values_and_trailing_empty_slices_come_back(tmp_path, dtype, name, format):
    x = (PADDED * (0.1 - 0.3j if dtype.kind == "c" else 0.1)).astype(dtype)
    back = round_trip(tmp_path / name, x, format=format)
    assert isinstance(back, coo_array)
    assert back.shape == x.shape
    np.testing.assert_array_equal(back.toarray(), x.toarray())


@pytest.mark.parametrize(("name", "format"), SPARSE_FILES)
@pytest.mark.parametrize("count", [0, 1])
def test_huge_and_empty_tensors(tmp_path, name, format, count):
    coords = tuple(np.array([index][:count], np.int64) for index in (2**31 - 1, 2**40, 0))
    x = coo_array((np.ones(count), coords), shape=(2**31, 2**41, 2**30))
    back = round_trip(tmp_path / name, x, format=format)
    assert back.shape == x.shape
    assert [indices[back.data != 0].tolist() for indices in back.coords] == [c.tolist() for c in coords]


def test_large_arrays_in_any_layout(tmp_path, rng):
    x = rng.standard_normal((50, 60, 70))[::-1, :, ::2].transpose(1, 0, 2)
    np.testing.assert_array_equal(round_trip(tmp_path / "x.tns", x), x)
    np.testing.assert_array_equal(round_trip(tmp_path / "x.tns", x, format="frostt").toarray(), x)


def test_other_inputs(tmp_path):
    coords = np.array(PADDED.coords)
    for x, expected in [
        (sparse.COO(coords, PADDED.data, PADDED.shape), PADDED.toarray()),
        (pyttb.sptensor(coords.T.copy(), PADDED.data[:, None], PADDED.shape), PADDED.toarray()),
        (csr_matrix(CUBE[0] > 1), CUBE[0] > 1),
    ]:
        np.testing.assert_array_equal(round_trip(tmp_path / "x.tns", x).toarray(), expected)
    for x, expected in [(pyttb.tensor(CUBE), CUBE), ([[True, False]], [[1, 0]]), (np.ma.array(CUBE), CUBE)]:
        np.testing.assert_array_equal(round_trip(tmp_path / "x.tns", x), expected)


def test_pyttb_reads_what_we_write_and_the_reverse(tmp_path, rng):
    path = str(tmp_path / "x.tns")
    # pyttb does not add duplicates up, so they must not reach the file.
    twice = coo_array((np.tile(PADDED.data, 2), tuple(np.tile(PADDED.coords, 2))), shape=PADDED.shape)
    model = hosvd.CPD(2).fit(np.einsum("ir,jr,kr->ijk", *(rng.standard_normal((n, 2)) for n in (4, 5, 3))))
    for x, dense in [(CUBE, CUBE), (twice, 2 * PADDED.toarray()), (model, model.to_dense())]:
        hosvd.write_tensor(path, x)
        theirs = pyttb.import_data(path)
        np.testing.assert_allclose(theirs.full().data, dense, rtol=1e-12)
        pyttb.export_data(theirs, path)
        back = hosvd.read_tensor(path)
        assert type(back) is type(x)
        back = back.to_dense() if x is model else back.toarray() if x is twice else back
        np.testing.assert_allclose(back, dense, rtol=1e-12)
    assert twice.nnz == 4


def test_text_is_as_genten_needs_it(tmp_path):
    """GenTen counts from 0 unless it is told otherwise, and refuses a negative weight."""
    hosvd.write_tensor(tmp_path / "x.tns", PADDED)
    lines = ["sptensor indices-start-at-one", "3", "5 2 9", "2", "1 2 4 1.5", "3 1 4 -2.0"]
    assert (tmp_path / "x.tns").read_text().splitlines() == lines
    model = hosvd.CP(np.array([3.0, -2]), (np.eye(2), np.eye(2)))
    np.testing.assert_allclose(round_trip(tmp_path / "x.tns", model).to_dense(), [[3, 0], [0, -2]])
    assert (tmp_path / "x.tns").read_text().splitlines()[4] == "3.0 2.0"


def test_scipy_reads_what_we_write_and_the_reverse(tmp_path):
    any_order = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"
    for x in [coo_array(CUBE[0]), PADDED][: 1 + any_order]:
        hosvd.write_tensor(tmp_path / "x.npz", x)
        np.testing.assert_array_equal(scipy.sparse.load_npz(tmp_path / "x.npz").toarray(), x.toarray())
        scipy.sparse.save_npz(tmp_path / "x.npz", x)
        np.testing.assert_array_equal(hosvd.read_tensor(tmp_path / "x.npz").toarray(), x.toarray())


def test_frostt_text_and_repeatable_gzip(tmp_path):
    for name in "a.tns.gz", "b.TNS.GZ":
        hosvd.write_tensor(tmp_path / name, PADDED, format="frostt")
    written = (tmp_path / "a.tns.gz").read_bytes()
    assert gzip.decompress(written) == b"1 2 4 1.5\n3 1 4 -2.0\n5 2 9 0.0\n"
    assert written == (tmp_path / "b.TNS.GZ").read_bytes()


@pytest.mark.skipif("sys.platform != 'win32'", reason="only Windows locks a mapped file")
def test_a_mapped_file_that_cannot_be_replaced_stays_whole(tmp_path):
    mapped = round_trip(tmp_path / "x.npy", CUBE)
    with pytest.raises(PermissionError):
        hosvd.write_tensor(tmp_path / "x.npy", np.array(mapped[::-1]))
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), CUBE)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif("sys.platform == 'win32'", reason="Windows locks a mapped file")
def test_a_mapped_file_is_written_over_only_by_a_copy(tmp_path):
    np.save(path := tmp_path / "x.npy", np.eye(2, 3))
    with pytest.raises(ValueError, match="is read from there"):
        hosvd.write_tensor(path, hosvd.read_tensor(path).T)
    hosvd.write_tensor(path, hosvd.read_tensor(path).T.copy())
    np.testing.assert_array_equal(hosvd.read_tensor(path), np.eye(3, 2))


@pytest.mark.parametrize("x", [CUBE, PADDED])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, x):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (tmp_path / "x.tns").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        hosvd.write_tensor(tmp_path / "x.tns", x)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "x", "format", "message"),
    [
        ("x.csv", CUBE, None, "cannot tell the format"),
        ("x.npy.gz", CUBE, None, "only text formats are gzipped"),
        ("x.tns", CUBE, "splatt", "format must be one of"),
        ("x.npy", PADDED, None, "sparse.*npz"),
        ("x.tns", np.ma.masked_less(CUBE, 1), None, "masked values"),
        ("x.tns", [["a"]], None, "<U1"),
        ("x.tns", np.ones(3), None, "at least 2 modes"),
        ("x.tns", np.ones((2, 0)), None, r"\(2, 0\)"),
    ],
)
def test_refusals_write_nothing(tmp_path, name, x, format, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hosvd.write_tensor(tmp_path / name, x, format=format)
    assert not list(tmp_path.iterdir())


def test_other_models_are_pointed_to_save(tmp_path):
    for name, model in [("x.tns", hosvd.HOSVD(2).fit(CUBE)), ("x.npz", hosvd.CPD(1).fit(CUBE))]:
        with pytest.raises(TypeError, match=r"model\.save"):
            hosvd.write_tensor(tmp_path / name, model)


@pytest.mark.parametrize(("name", "format"), [("x.tns", None), ("x.tns", "frostt"), ("x.npz", None)])
def test_observed_entries_keep_their_zeros_and_repeats(name, format, tmp_path):
    values, coords = [0, 4, 5, 2], ([0, 1, 1, 2], [1, 0, 0, 1], [0, 3, 3, 1])
    hosvd.write_tensor(tmp_path / name, hosvd.Observed(coo_array((values, coords))), format=format)
    found = hosvd.Observed(hosvd.read_tensor(tmp_path / name)).entries
    np.testing.assert_equal((found.shape, found.data, found.coords), ((3, 2, 4), values, coords))


def test_no_observation_is_invented_to_keep_a_shape(tmp_path):
    x = hosvd.Observed(coo_array(([1.0], ([0], [0])), shape=(2, 2)))
    with pytest.raises(ValueError, match="pass for an observation"):
        hosvd.write_tensor(tmp_path / "x.tns", x, format="frostt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_integers_keep_their_type_wherever_they_lie(name, tmp_path):
    x = 2**60 + np.arange(12).reshape(3, 4)
    np.save(tmp_path / "step.npy", x[0])
    steps = hosvd.read_tensor([tmp_path / "step.npy"] * 3)
    for given_as, values in (hosvd.compress(x, max_error=0), x), (steps, x[[0, 0, 0]]), (x.tolist(), x):
        np.testing.assert_array_equal(round_trip(tmp_path / name, given_as), values, strict=True)
