"""What Tucker and CP models both do."""

import copy
import json
import pickle

import numpy as np
import pytest
import tensorly
from oracles import normal, random_cp, relative

import hosvd
from hosvd import CP, CPD, HOOI, HOSVD

X = random_cp(np.random.default_rng(0), (7, 6, 5, 4), 3, complex)[0]


@pytest.fixture(
    scope="module", params=[HOSVD(3), HOOI((3, None, 3, None)), CPD(3)], ids=["tucker", "whole", "cp"]
)
def model(request):
    return request.param.fit(X)


def assert_same(found, expected):
    assert type(found) is type(expected)
    np.testing.assert_equal(vars(found), vars(expected))
    assert not found[0].flags.writeable


def test_it_unpacks_as_in_tensorly(model):
    first, factors = model
    assert (len(model), model.shape) == (2, X.shape)
    assert model[0] is first
    with pytest.raises(TypeError, match="to_dense"):
        model[0, :, 1]
    assert model[1] is model[-1] is factors is model.factors
    rebuild = tensorly.cp_to_tensor if isinstance(model, CP) else tensorly.tucker_to_tensor
    assert relative(rebuild(model), X) < 1e-12


def test_it_is_immutable_but_what_it_returns_is_not(model):
    for array in model[0], *model[1], model.history:
        assert not array.flags.writeable
    with pytest.raises(AttributeError):
        model.relative_error = 0
    model.to_dense()[...] = 0
    assert relative(model.to_dense(), X) < 1e-12


@pytest.mark.parametrize(
    "index",
    [
        np.s_[3],
        np.s_[3, :, 1:4],
        np.s_[..., -1],
        np.s_[::-2, None, 1, ..., 2:],
        np.s_[1, 2, 3, 0],
        np.s_[np.int8(-1), 2:2],
        np.s_[[4, 1, 4], :, [0, 2, 1]],
        np.s_[0, :, [1, -2]],
        np.s_[:, [True, False] * 3],
        np.s_[[]],
        np.ix_([1, 2], [0], [3, 1], [2, 2]),
        ([0, 6, 3], [1, 5, 1], [4, 0, 2], 3),
        X.real > 2,
        np.s_[-1, np.uint8(5), np.int64(-5), 2],
        (np.array([-7, 6], np.int8), np.array([[5], [0]], np.uint64), -1, 0),
        tuple(np.indices(X.shape)[:, ::-1].reshape(4, -1)),
        tuple(np.random.default_rng(0).integers(-4, 4, (4, 200))),
        ([], [], [], []),
    ],
    ids=lambda index: "".join(repr(index).split())[:40],
)
def test_any_index_is_numpys(model, index):
    found = model.to_dense(index)
    assert found.shape == X[index].shape
    np.testing.assert_allclose(found, X[index], atol=1e-11)


@pytest.mark.parametrize(
    "index",
    [
        7,
        np.s_[0, -7],
        np.s_[0, 0, 0, 0, 0],
        1.5,
        np.s_[..., ...],
        [True],
        "a",
        (7, 0, 0, 0),
        (True, 0, 0, 0),
        ([0, -8], 0, 0, 0),
        (np.array([2**64 - 1], np.uint64), 0, 0, 0),
    ],
)
def test_bad_indices(model, index):
    with pytest.raises(IndexError):
        model.to_dense(index)


@pytest.mark.parametrize("kind", ["tucker", "cp"])
def test_a_vast_model_gives_slices_but_refuses_the_whole(kind):
    factors = (np.eye(3_000_000, 1),) * 3
    vast = CP(np.ones(1), factors) if kind == "cp" else hosvd.Tucker(np.ones((1, 1, 1)), factors)
    assert vast.to_dense(np.s_[0, :2, :3]).tolist() == [[1, 0, 0], [0, 0, 0]]
    assert vast.to_dense((np.arange(10**5),) * 3).sum() == 1
    with pytest.raises(MemoryError, match="216 EB"):
        vast.to_dense()


@pytest.mark.parametrize("mode", [0, 2, -2])
def test_project_finds_the_rows_of_mixed_slices(model, mode, rng):
    mixing = normal(rng, (2, X.shape[mode]))
    new = np.moveaxis(np.tensordot(mixing, X, (1, mode)), 0, mode)
    expected = mixing @ model.factors[mode]
    seen = rng.random(new.shape) < 0.7
    assert relative(model.project(new, mode=mode), expected) < 1e-10
    assert relative(model.project(new * 1e200, mode) / 1e200, expected) < 1e-10
    assert relative(model.project(np.where(seen, new, np.nan), mode, mask=seen), expected) < 1e-10
    assert (
        relative(model.project(np.ma.array(new * seen, mask=~seen).take(1, mode), mode), expected[1]) < 1e-10
    )


def test_a_lone_slice_may_be_any_array_like(model, rng):
    class Labelled:
        def __array__(self, dtype=None, copy=None):
            return X[2]

    hidden = rng.random(X.shape[1:]) < 0.3
    spoilt = np.where(hidden, 99, X[2])
    rows = list(np.ma.array(spoilt, mask=hidden))
    for found in model.project(Labelled()), model.project(rows), model.project(spoilt, mask=~hidden):
        assert relative(found, model.factors[0][2]) < 1e-10


@pytest.mark.parametrize(
    ("new", "mode", "message"), [(X[:, 1:], 0, "new has shape"), (X, 4, "mode"), (X * np.nan, 0, "NaN")]
)
def test_bad_projections(model, new, mode, message):
    with pytest.raises(ValueError, match=message):
        model.project(new, mode)


def test_it_is_saved_pickled_and_copied_whole(model, tmp_path):
    model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for found in hosvd.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert_same(found, model)


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    def fill_the_disk(file, array, **options):
        file.write(b"half")
        raise OSError("no space left")

    (tmp_path / "model.npz").write_bytes(b"old")
    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        model.save(tmp_path / "model.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_files_that_are_no_model_are_refused(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    whole, members = path.read_bytes(), dict(np.load(path))
    header = json.loads(members["hosvd"].tobytes())

    def with_header(**changes):
        return members | {"hosvd": np.frombuffer(json.dumps(header | changes).encode(), np.uint8)}

    for content in b"", b"text", whole[: len(whole) // 2]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a model"):
            hosvd.load(path)
    for arrays, message in [
        ({"x": np.ones(3)}, "not a model"),
        (members | {"history": np.array([None])}, "not a model"),
        (members | {"factor_0": np.ones((2, 9))}, "damaged"),
        (with_header(version=99), "format version 99"),
        (with_header(kind="train"), "unknown kind"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            hosvd.load(path)


@pytest.mark.parametrize("kind", ["?", "u1", "i8", "f2", ">f4", ">f8", "g", ">c16", "O"])
def test_a_model_built_by_hand_takes_any_numbers(kind, tmp_path):
    plain = np.array([[1, 0], [1, 1], [0, 1]])
    factors, core = (
        [plain.astype(kind), plain.tolist(), plain.astype("f4")],
        np.eye(2)[:, :, None] * np.eye(2),
    )
    for model in CP(np.ones(2, kind), factors), hosvd.Tucker(core.astype(kind), factors):
        model.save(tmp_path / "m.npz")
        for each in model, hosvd.load(tmp_path / "m.npz"):
            expected = np.einsum("ir,jr,kr->ijk", plain, plain, plain)
            assert np.array_equal(each.to_dense(), expected)
            assert each.to_dense(([1], [1], [1])) == 2
            assert relative(each.project(expected, 1), plain) < 1e-12


@pytest.mark.parametrize("weights", [[2, -1], [2j, -1]])
def test_weights_of_any_sign_or_phase(weights, rng):
    factors = [normal(rng, (size, 2)) for size in (5, 4, 3)]
    model = CP(weights, factors)
    assert relative(model.to_dense(), np.einsum("r,ir,jr,kr->ijk", weights, *factors)) < 1e-14
    assert relative(model.project(model.to_dense()), factors[0]) < 1e-12


@pytest.mark.parametrize(
    ("kind", "first", "factors"),
    [
        (CP, [1, 1], []),
        (CP, [1], [np.eye(2)] * 2),
        (CP, [[1, 1]], [np.eye(2)] * 2),
        (CP, [1, 1], [np.ones(2)] * 2),
        (CP, ["a", "b"], [np.eye(2)] * 2),
        (hosvd.Tucker, np.ones((2, 2)), [np.eye(2)] * 3),
        (hosvd.Tucker, np.ones((2, 2)), [np.eye(2), np.eye(3)]),
    ],
)
def test_arrays_that_make_no_model_are_refused(kind, first, factors):
    with pytest.raises((ValueError, TypeError), match=r"shape|numbers"):
        kind(first, factors)
