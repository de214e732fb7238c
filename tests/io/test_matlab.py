import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from mat_files import Classdef, Object, Structs, mat_io, save
from scipy.sparse import coo_array, csc_array, issparse

import hosvd

CUBE = np.arange(24.0).reshape(2, 3, 4)
TENSOR = Object("tensor", data=CUBE, size=CUBE.shape)
FACTORS = [np.arange(2.0 * size).reshape(size, 2) - 1 for size in (2, 3, 4)]
KTENSOR = Object("ktensor", **{"lambda": ((2,), (-3,)), "u": FACTORS})
TTENSOR = Object("ttensor", core=TENSOR, u=[np.eye(size) for size in CUBE.shape])
BY_MATLAB = Path(scipy.io.__file__).parent / "matlab/tests/data"

every_version = pytest.mark.parametrize("version", ["7", "7 with objects", "7.3"])
with_classdef = pytest.mark.parametrize("version", ["7 with objects", "7.3"])


@pytest.fixture
def version():
    return "7"


@pytest.fixture
def read(tmp_path, version):
    def read(variables, variable=None):
        save(tmp_path / "x.mat", variables, version)
        return hosvd.read_tensor(tmp_path / "x.mat", variable=variable)

    return read


def assert_same(found, expected):
    assert isinstance(found, coo_array if issparse(expected) else np.ndarray)
    found, expected = (x.toarray() if issparse(x) else x for x in (found, expected))
    np.testing.assert_array_equal(found, expected, strict=True)


@every_version
@pytest.mark.parametrize(
    "x",
    [
        CUBE,
        CUBE * (1 + 2j),
        CUBE.astype(np.int16),
        CUBE % 3 == 0,
        csc_array(CUBE[0] * 1j),
        csc_array(CUBE[0] % 3 == 0),
        csc_array((3, 2)),
    ],
    ids=["double", "complex", "int16", "logical", "sparse complex", "sparse logical", "sparse zeros"],
)
def test_an_array_keeps_its_modes_and_class(read, x):
    found = read({"axis": np.arange(4.0), "X": x, "title": "cube", "nothing": np.empty((0, 0))})
    assert_same(found, x)
    assert issparse(x) or (found.flags.writeable and found.flags.aligned)


@pytest.mark.parametrize("compress", [False, True])
def test_files_that_scipy_writes(tmp_path, dtype, compress):
    x = (CUBE * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    variables = {"axis": np.arange(4.0), "X": x, "title": "cube", "notes": {"a": CUBE}}
    scipy.io.savemat(tmp_path / "x.mat", variables, do_compression=compress)
    assert_same(hosvd.read_tensor(tmp_path / "x.mat"), x)
    assert_same(hosvd.read_tensor(tmp_path / "x.mat", variable="notes.a"), CUBE)


@pytest.mark.parametrize("version", ["4", "5"])
@pytest.mark.parametrize("x", [CUBE[0], csc_array(CUBE[0])], ids=["dense", "sparse"])
def test_matrices_that_scipy_writes(tmp_path, version, x):
    scipy.io.savemat(tmp_path / "x.mat", {"S": x, "title": "matrix"}, format=version)
    assert_same(hosvd.read_tensor(tmp_path / "x.mat"), x)


def arrays_in(name, value):
    """The paths and the arrays in what `loadmat` gives."""
    if isinstance(value, scipy.io.matlab.MatlabOpaque):  # SciPy shows only the reference to such an object
        return
    if issparse(value) or value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names:
        for index, record in enumerate(value.ravel("F"), 1):
            for field in value.dtype.names:
                yield from arrays_in(f"{name}{f'({index})' * (value.size > 1)}.{field}", record[field])
    elif value.dtype == object:
        for index, cell in enumerate(value.ravel("F"), 1):
            yield from arrays_in(f"{name}{{{index}}}", cell)


@pytest.mark.skipif(not BY_MATLAB.is_dir(), reason="needs SciPy's test data")
def test_files_that_matlab_wrote_read_as_in_scipy():
    """These are of both byte orders, and of MATLAB's versions 4 to 8."""
    compared = 0
    for path in [*BY_MATLAB.glob("test*_[4-8]*.mat"), BY_MATLAB / "logical_sparse.mat"]:
        if path.name.startswith(("testfunc", "testhdf5")):
            continue
        variables = scipy.io.loadmat(path, spmatrix=False)
        for variable in (name for name in variables if not name.startswith("__")):
            for name, expected in arrays_in(variable, variables[variable]):
                found = hosvd.read_tensor(path, variable=name)
                assert_same(found, expected.astype(found.dtype))
                compared += 1
    assert compared > 100
    # MATLAB has stored these doubles as bytes.
    assert hosvd.read_tensor(BY_MATLAB / "test3dmatrix_7.4_GLNX86.mat").dtype == float
    assert_same(
        hosvd.read_tensor(BY_MATLAB / "testcell_7.4_GLNX86.mat", variable="testcell{3}"), np.array([[1.0, 2]])
    )
    mat_io()
    assert_same(hosvd.read_tensor(BY_MATLAB / "testhdf5_7.4_GLNX86.mat"), np.arange(9.0)[None] * np.pi / 4)


def test_octaves_sparse_logical_matrix_is_not_misread(tmp_path):
    """It has the class of a dense one. With no zeros, its row indices would pass for its values."""
    save(path := tmp_path / "x.mat", {"x": np.int32([[0, 0], [1, 1]])}, "6")
    content = bytearray(path.read_bytes())
    struct.pack_into("=I", content, 144, 0x209)  # the flags of a logical array
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"save double\(x\)"):
        hosvd.read_tensor(path)


@every_version
@pytest.mark.filterwarnings("error")
def test_fields_keep_their_classes_beside_each_other(read):
    fields = {"complex": CUBE * 1j, "whole": CUBE.astype(np.int16), "logical": CUBE > 3}
    for name, x in fields.items():
        assert_same(read({"s": fields}, f"s.{name}"), x)


@with_classdef
def test_the_properties_of_objects_can_be_named(read):
    inner = Classdef("Experiment", name="a", cube=CUBE)
    assert_same(read({"X": Classdef("Study", first=inner)}, "X.first.cube"), CUBE)


@every_version
@pytest.mark.parametrize("path", [None, "study.runs{2}(2).X"])
def test_a_tensor_deep_in_structs_and_cells(read, path):
    runs = ["first", Structs([{"X": CUBE[0], "n": 1}, {"X": CUBE, "n": 2}])]
    variables = {"study": {"runs": runs, "title": "text"}, "y": np.eye(5, 3)}
    assert_same(read(variables, path), CUBE)


@pytest.mark.parametrize(
    ("variables", "path"),
    [
        ({"X": CUBE, "backup": {"X": 2 * CUBE}}, None),
        ({"X": TENSOR, "fitted": KTENSOR, "tucker": TTENSOR}, None),
        ({"a": {"X": CUBE, "y": CUBE[0]}, "b": {"X": 2 * CUBE}}, "a"),
        ({"c": [2 * CUBE, CUBE]}, "c{2}"),
        ({"c": [CUBE], "empty": np.empty((0, 3, 3, 3)), "axis": np.ones((1, 1, 9))}, None),
        ({"T": TTENSOR}, "T.core"),
        ({"X": Object("dataset", data=[CUBE, CUBE[:1]])}, "X.data{1}"),
    ],
)
def test_which_array_is_taken(read, variables, path):
    assert_same(read(variables, path), CUBE)


def test_a_lone_matrix_in_a_struct(read):
    assert_same(read({"s": {"A": CUBE[0], "axis": (1, 2, 3)}, "n": 3}), CUBE[0])


@pytest.mark.parametrize(
    ("variables", "path", "message"),
    [
        ({"s": {"n": 1, "a": CUBE, "b": CUBE}}, None, r"\('s.a', 's.b', 's.n'\), got None"),
        ({"s": {"a": CUBE}}, "s.b", r"\('s.a'\), got 's.b'"),
        ({"s": {"a": CUBE}}, "s.a.b", r"\('s.a'\), got 's.a.b'"),
        ({"s": {"a": CUBE, "t": "text"}}, "s.t", r"\('s.a'\), got 's.t'"),
        ({"X": TENSOR, "W": CUBE > 3}, None, "'X', 'W'"),
        ({"c": [CUBE[0]] * 30}, None, r"'c\{20\}' and 10 more"),
        ({"subs": np.ones((5, 3)), "vals": np.ones(5)}, None, "'subs', 'vals'"),
        ({"s": {"subs": np.ones((5, 3)), "vals": np.ones(5)}}, None, "'s.subs', 's.vals'"),
        ({"T": TTENSOR}, None, r"no numeric array; .* not searched \('T'\)"),
        ({"T": TTENSOR, "labels": CUBE[0]}, None, r"\('labels'\).* not searched"),
    ],
)
def test_nothing_is_guessed(read, variables, path, message):
    with pytest.raises(ValueError, match=message):
        read(variables, path)


@every_version
def test_tensor_toolbox_objects(read):
    assert_same(read({"X": Object("tensor", data=CUBE[0], size=(3, 4, 1))}), CUBE[0][:, :, None])
    sparse = Object("sptensor", subs=((1, 1, 1), (2, 3, 2)), vals=((2,), (0.5,)), size=(3, 3, 4))
    assert_same(read({"X": sparse}), coo_array(([2, 0.5], ([0, 1], [0, 2], [0, 1])), shape=(3, 3, 4)))
    model = read({"M": KTENSOR, "scores": CUBE[0]})
    np.testing.assert_allclose(model.to_dense(), np.einsum("r,ir,jr,kr", [2, -3], *FACTORS), atol=1e-12)


def test_an_sptensor_without_entries(read):
    x = read({"X": Object("sptensor", subs=np.empty((0, 0)), vals=np.empty((0, 0)), size=(2**40, 3, 4))})
    assert (x.shape, x.nnz) == ((2**40, 3, 4), 0)


@pytest.mark.parametrize("subs", [(0, 1, 1), (3, 1, 1), (1.5, 1, 1), (np.nan, 1, 1), (1, 1)])
def test_an_sptensor_with_wrong_subscripts(read, subs):
    with pytest.raises(ValueError, match=r"x\.mat.*damaged"):
        read({"X": Object("sptensor", subs=subs, vals=1, size=(2, 2, 2))})


def test_the_toolboxs_own_file(data):
    x, amino = hosvd.read_tensor(data / "amino/toolbox_object.mat"), np.load(data / "amino/amino.npy")
    assert np.linalg.norm(x - amino) < 1e-3 * np.linalg.norm(amino)


@pytest.mark.parametrize(
    ("version", "kind"), [("7", Object), ("7.3", Object), ("7 with objects", Classdef), ("7.3", Classdef)]
)
def test_a_dataset_gives_its_included_slices(read, kind):
    include = [(1, 2), (1, 3), (2, 3, 4), "name", "name", "name"]
    variables = {"X": kind("dataset", name="eem", data=CUBE, include=include)}
    with pytest.warns(UserWarning, match=r"\(2, 2, 3\) of \(2, 3, 4\) .* 'X.data' has them all"):
        assert_same(read(variables), CUBE[:, ::2, 1:])


@pytest.mark.filterwarnings("error")
def test_a_whole_dataset(read):
    whole = Object("dataset", data=CUBE, include=[(1, 2), (1, 2, 3), (1, 2, 3, 4)], userdata=2 * CUBE)
    assert_same(read({"X": whole}), CUBE)
    assert_same(read({"X": Object("dataset", data=CUBE, include=[(1,)])}, "X.data"), CUBE)


def test_a_compressed_variable_is_checked_to_its_end(tmp_path):
    save(tmp_path / "x.mat", {"X": CUBE}, "7")
    content = (tmp_path / "x.mat").read_bytes()
    (tmp_path / "x.mat").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(ValueError, match="damaged"):
        hosvd.read_tensor(tmp_path / "x.mat")


def test_a_cell_array_that_claims_a_huge_size_is_refused_at_once(tmp_path):
    save(tmp_path / "x.mat", {"c": [CUBE]}, "6")
    content = bytearray((tmp_path / "x.mat").read_bytes())
    struct.pack_into("<ii", content, 160, 2**31 - 1, 2**31 - 1)
    (tmp_path / "x.mat").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        hosvd.read_tensor(tmp_path / "x.mat")


@pytest.mark.parametrize("version", ["4", "6", "7", "7 with objects", "7.3"])
def test_a_file_that_is_cut_off_gets_one_clear_error(tmp_path, version):
    path = tmp_path / "x.mat"
    if version == "4":
        scipy.io.savemat(path, {"X": CUBE[0]}, format="4")
    else:
        save(path, {"s": {"c": ["text", TENSOR]}}, version)
    content = path.read_bytes()
    for size in range(1, len(content) - 20, len(content) // 30):
        path.write_bytes(content[:size])
        try:
            assert_same(hosvd.read_tensor(path), CUBE)  # only what follows the tensor is lost
        except ValueError as error:
            assert "x.mat" in str(error)  # noqa: PT017


@with_classdef
def test_without_mat_io(monkeypatch, tmp_path, version):
    save(tmp_path / "x.mat", {"X": CUBE}, version)
    save(tmp_path / "plain.mat", {"X": TENSOR}, "7")
    monkeypatch.setitem(sys.modules, "matio", None)
    assert_same(hosvd.read_tensor(tmp_path / "plain.mat"), CUBE)
    with pytest.raises(ImportError, match=r"needs mat-io.*\[matlab\]"):
        hosvd.read_tensor(tmp_path / "x.mat")


def test_version_73_in_single_complex_numbers(tmp_path):
    save(tmp_path / "x.mat", {"n": 1}, "7.3")
    x = (CUBE * (1 + 2j)).astype(np.complex64)
    with h5py.File(tmp_path / "x.mat", "r+") as file:
        file["X"] = np.rec.fromarrays([x.T.real, x.T.imag], names="real,imag")
        file["X"].attrs["MATLAB_class"] = np.bytes_("single")
    assert_same(hosvd.read_tensor(tmp_path / "x.mat"), x)


def test_version_73_with_references_in_a_circle(tmp_path):
    save(tmp_path / "x.mat", {"c": [CUBE, 1, 2]}, "7.3")
    with h5py.File(tmp_path / "x.mat", "r+") as file:
        file["c"][0, 1] = file["c"][0, 2] = file["c"].ref
    with pytest.raises(ValueError, match="damaged"):
        hosvd.read_tensor(tmp_path / "x.mat")


def test_version_73_array_beyond_memory_is_refused_at_once(tmp_path):
    save(tmp_path / "x.mat", {}, "7.3")
    with h5py.File(tmp_path / "x.mat", "r+") as file:
        file.create_dataset("X", (10**5,) * 3, "f8", chunks=True).attrs["MATLAB_class"] = np.bytes_("double")
    with pytest.raises(ValueError, match=r"needs 8 PB.*open it with h5py"):
        hosvd.read_tensor(tmp_path / "x.mat")
