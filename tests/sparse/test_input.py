"""What every solver takes as sparse input, and what it refuses."""

import dataclasses

import numpy as np
import pytest
import pyttb
import scipy.sparse
import sparse
from oracles import normal, random_cp, relative
from scipy.sparse import coo_array

import hosvd
from hosvd import CPD, HOOI, HOSVD

SOLVERS = {"hosvd": HOSVD(2), "hooi": HOOI(2), "cpd": CPD(2), "als": CPD(2, method="als")}
NOISY = random_cp(np.random.default_rng(0), (9, 8, 7), 2, noise=0.05)[0]
DENSE = np.where(np.abs(NOISY) > 0.2, NOISY, 0)


@pytest.fixture(params=SOLVERS)
def solver(request):
    return SOLVERS[request.param]


def test_duplicates_zeros_and_any_order_of_entries(solver, rng):
    x = coo_array(DENSE)
    coords = np.hstack([x.coords, x.coords, rng.integers(7, size=(3, 40)).repeat(3, axis=1)])
    values = np.r_[x.data / 4, 3 * x.data / 4, np.tile([1.0, 0, -1], 40)]
    order = rng.permutation(len(values))
    messy = coo_array((values[order], tuple(coords[:, order])), shape=x.shape)
    assert relative(solver.fit(messy).to_dense(), solver.fit(DENSE).to_dense()) < 1e-6
    assert np.array_equal(messy.data, values[order])
    assert np.array_equal(messy.coords, coords[:, order])


def test_sorted_input_is_not_changed_either(solver):
    x = coo_array(DENSE)
    for array in x.data, *x.coords:
        array.flags.writeable = False
    solver.fit(x)
    assert np.array_equal(x.toarray(), DENSE)


@pytest.mark.parametrize("kind", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_scipy_formats(kind, family):
    x = getattr(scipy.sparse, f"{kind}_{family}")(DENSE[1])
    assert relative(HOSVD(2).fit(x).to_dense(), HOSVD(2).fit(DENSE[1]).to_dense()) < 1e-12


def test_other_libraries():
    x, expected = coo_array(DENSE), HOSVD(2).fit(DENSE).to_dense()
    theirs = sparse.COO(np.array(x.coords, np.uint8), x.data, x.shape, has_duplicates=False, sorted=True)
    for other in theirs, pyttb.sptensor(np.array(x.coords).T.copy(), x.data[:, None], x.shape):
        assert relative(HOSVD(2).fit(other).to_dense(), expected) < 1e-12
    assert HOSVD(2).fit(pyttb.sptensor(shape=(3, 4, 5))).relative_error == 0
    theirs.fill_value = 1.0
    with pytest.raises(ValueError, match="fill_value=1"):
        HOSVD(2).fit(theirs)


@pytest.mark.parametrize(
    ("given", "used"), [("?", "f8"), ("i1", "f8"), ("g", "f8"), ("f4", "f4"), ("c8", "c8"), ("c16", "c16")]
)
def test_types_and_duplicates_that_overflow_them(solver, given, used):
    model = solver.fit(coo_array((np.ones(300, given), np.ones((3, 300), int)), shape=(2, 2, 2)))
    assert model.dtype == used
    assert model.to_dense()[1, 1, 1] == pytest.approx(300)


@pytest.mark.parametrize(("kind", "scale"), [("f8", 1e-305), ("c16", 1e300), ("f4", 1e-34), ("f4", 1e35)])
def test_scale_changes_nothing(solver, kind, scale):
    model, expected = (solver.fit(coo_array((DENSE * size).astype(kind))) for size in (scale, 1))
    assert relative(model.to_dense() / scale, expected.to_dense()) < 1e-3
    assert model.relative_error == pytest.approx(expected.relative_error, rel=1e-4)


@pytest.mark.parametrize("shape", [(4, 3, 2), (1, 1), (5, 1, 1), (1, 6, 1, 4)])
@pytest.mark.parametrize("values", [[], [0.0], [1.0, -1.0], [-3.0]], ids=str)
def test_tensors_of_one_entry_or_none(solver, shape, values):
    x = coo_array((values, tuple(np.full(len(values), size - 1) for size in shape)), shape=shape)
    model = solver.fit(x)
    assert relative(model.to_dense(), x.toarray()) < 1e-12
    assert model.relative_error <= (1e-7 if sum(values) else 0)
    assert all(np.allclose(np.linalg.norm(factor, axis=0), 1) for factor in model.factors)


def test_a_shape_beyond_64_bits_takes_only_the_memory_of_its_factors(solver, peak_bytes):
    size = 100_000
    coords = np.array([[0, 0, 5], [1, 1, 7], [2, 2, size - 1], [9, 9, 3]])
    x = coo_array(([1.0, 2, 4], tuple(coords)), shape=(size,) * 4)
    model, peak = peak_bytes(lambda: solver.fit(x))
    assert peak < 2.5 * sum(factor.nbytes for factor in model.factors)
    np.testing.assert_allclose(model.to_dense(tuple(coords)), [3, 3, 4])
    with pytest.raises(ValueError, match="needs 800 EB"):
        model.to_dense()


def test_the_same_threads_give_the_same_bits_and_others_the_same_model(solver, scattered):
    x = scattered((300, 2, 400), 60_000)
    one, three, again = (dataclasses.replace(solver, threads=threads).fit(x) for threads in (1, 3, 3))
    assert all(map(np.array_equal, [three[0], *three[1]], [again[0], *again[1]]))
    assert relative(one.to_dense(), three.to_dense()) < 1e-3


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (coo_array(np.ones(4)), "at least 2 modes"),
        (coo_array((3, 0, 2)), "empty"),
        (coo_array(([np.inf, 1, np.nan], ([8, 0, 4], [0, 1, 6])), shape=(9, 9)), r"NaN at index \(4, 6\)"),
        (coo_array(([1e308, 1e308], ([1, 1], [2, 2]))), r"infinity at index \(1, 2\)"),
        (coo_array(np.full((3, 3), 3e38, "f4")), "overflows float32"),
        (coo_array(([1.0], ([0], [2**45]))), "factors? of shape .* needs .* [TP]B"),
    ],
)
def test_bad_data(solver, x, message):
    with pytest.raises(ValueError, match=message):
        solver.fit(x)


@pytest.mark.parametrize("index", [-1, 9])
def test_coordinates_changed_to_lie_outside(index):
    x = coo_array(DENSE)
    x.coords[0][3] = index
    with pytest.raises(ValueError, match=r"index|coordinates"):
        HOSVD(2).fit(x)


def test_what_is_not_supported_is_refused_by_name(rng):
    x = coo_array(DENSE)
    with pytest.raises(ValueError, match="sequential=True"):
        HOSVD(2, sequential=True).fit(x)
    with pytest.raises(ValueError, match=r"max_error=1e-07 .* at least 1e-06"):
        HOSVD(max_error=1e-7).fit(x)
    for solver in HOOI(2), CPD(2):
        with pytest.raises(ValueError, match="mask is not supported for sparse x"):
            solver.fit(x, mask=DENSE != 0)
        with pytest.raises(TypeError, match="mask must be dense"):
            solver.fit(DENSE, mask=x)
    with pytest.raises(TypeError, match="a must be dense"):
        hosvd.svd(coo_array(normal(rng, (3, 3))))
    with pytest.raises(ValueError, match="sparse"):
        hosvd.DistributedHOSVD(2, sequential=True).fit(x)
