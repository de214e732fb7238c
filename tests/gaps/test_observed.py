"""Lists of observed entries, weights, and masks on arrays on disk."""

import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pytest
import sparse
from oracles import random_cp, relative, tolerance
from scipy.sparse import coo_array

from hosvd import CPD, HOOI, HOSVD, DistributedCPD, NonnegativeTucker, Observed, core_consistency, rank_scan

X = random_cp(np.random.default_rng(0), (12, 11, 10), 2, noise=0.2)[0]
SEEN = np.random.default_rng(1).random(X.shape) < 0.5


def listed(x, seen):
    return Observed(coo_array((x[seen], seen.nonzero()), shape=x.shape))


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(30, 25), (12, 11, 10), (6, 5, 4, 5, 3)])
def test_exact_data_of_any_type_and_order(shape, dtype, rng):
    x, seen = random_cp(rng, shape, 2, dtype)[0], rng.random(shape) < 0.5
    for solver in CPD(2, starts=2), HOOI(2):
        model = solver.fit(listed(x, seen))
        assert model.dtype == dtype
        assert relative(model.to_dense(), x) < tolerance(dtype, 3000)


def test_a_list_with_zeros_and_a_mask_are_the_same_problem():
    x = X.round()
    expected = CPD(2, starts=2).fit(x, SEEN)
    gapped = sparse.COO(np.array(SEEN.nonzero()), x[SEEN], x.shape, fill_value=np.nan)
    for entries in listed(x, SEEN), listed(x.astype(int), SEEN), Observed(gapped):
        model = CPD(2, starts=2).fit(entries)
        assert relative(model.to_dense(), expected.to_dense()) < 1e-3
        assert model.relative_error == pytest.approx(relative(model.to_dense()[SEEN], x[SEEN]))
    assert core_consistency(model, entries) == pytest.approx(core_consistency(model, x, SEEN))
    assert rank_scan(entries, [1, 2], starts=2, folds=1).suggested_rank == 2


def test_repeats_count_like_whole_weights(rng):
    counts = rng.integers(3, size=X.shape)
    places = tuple(np.repeat(indices, counts.ravel()) for indices in np.indices(X.shape).reshape(3, -1))
    solver = CPD(2, shrink=False)
    repeated = solver.fit(Observed(coo_array((X[places], places))))
    everything = listed(X, np.ones(X.shape, bool))
    for x, weights in (
        (X, counts),
        (X, 1e307 * counts),
        (everything, 1e307 * counts.ravel()),
        (everything, 1e-9 * counts),
    ):
        model = solver.fit(x, entry_weights=weights)
        assert relative(model.to_dense(), repeated.to_dense()) < 1e-4
        assert model.relative_error == pytest.approx(repeated.relative_error)


@pytest.mark.parametrize("solver", [CPD(2, shrink=False), HOOI(2, shrink=False)], ids=repr)
def test_weights_by_slice_are_a_rescaling(solver):
    roots = np.geomspace(0.1, 1, 11)[:, None]
    assert (
        relative(solver.fit(X, entry_weights=roots**2).to_dense(), solver.fit(X * roots).to_dense() / roots)
        < 1e-3
    )


def test_weights_of_zero_and_one_are_a_mask():
    hidden = np.where(SEEN, X, np.nan)
    assert np.array_equal(
        CPD(2).fit(hidden, entry_weights=1.0 * SEEN).to_dense(), CPD(2).fit(X, SEEN).to_dense()
    )
    assert np.array_equal(CPD(2).fit(X, entry_weights=3).to_dense(), CPD(2).fit(X).to_dense())


def test_a_masked_weight_is_a_gap():
    weights = np.ma.array(np.ones(X.shape), mask=~SEEN)
    expected = CPD(2).fit(X, mask=SEEN).to_dense()
    for x, given in (X, weights), (listed(X, np.ones_like(SEEN)), weights.ravel()):
        assert relative(CPD(2).fit(x, entry_weights=given).to_dense(), expected) < 1e-3


def test_a_huge_shape_costs_little_and_unseen_slices_get_the_typical_row(rng):
    stretched = tuple(indices * 20_000 for indices in SEEN.nonzero())
    model, peak = peak_bytes(lambda: CPD(2).fit(Observed(coo_array(((X + 5)[SEEN], stretched)))))
    assert peak < 100e6
    rows = [np.arange(size) * 20_000 for size in X.shape]
    known = model.to_dense(np.ix_(*rows))
    assert model.relative_error == pytest.approx(relative(known[SEEN], (X + 5)[SEEN]))
    assert relative(model.to_dense(np.ix_([1], *rows[1:]))[0], known.mean(0)) < 1e-9


def test_the_result_does_not_depend_on_the_threads(rng):
    x, seen = random_cp(rng, (60, 50, 40), 3, noise=0.1)[0], rng.random((60, 50, 40)) < 0.1
    one, three = (CPD(3, starts=2, threads=threads).fit(listed(x, seen)) for threads in (1, 3))
    assert relative(one.to_dense(), three.to_dense()) < 1e-6


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
@pytest.mark.parametrize("method", ["als", "auto"])
def test_the_rows_gram_matrices_are_never_all_held(method, rng):
    x, seen = rng.random((16_000, 8, 8)), rng.random((16_000, 8, 8)) < 0.7
    start = None, [rng.random((size, 40)) for size in x.shape]
    start = CPD(40, method="als", init=start, max_iter=1).fit(x)
    _, peak = peak_bytes(lambda: CPD(40, method=method, init=start, max_iter=1).fit(x, seen))
    assert peak < 0.8 * 16_000 * 40 * 40 * 8


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
@pytest.mark.parametrize("solver", [CPD, HOOI])
def test_an_array_on_disk_and_its_mask_stay_there(solver, tmp_path, rng, block_bytes):
    block_bytes(1 << 20)
    x = random_cp(rng, (120, 110, 100), 2, noise=0.01)[0]
    seen, start = rng.random(x.shape) < 0.6, solver(2).fit(x)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"], file["seen"] = np.where(seen, x, np.nan), seen
        model, peak = peak_bytes(lambda: solver(2, init=start, max_iter=1).fit(file["x"], file["seen"]))
    assert peak < x.nbytes / 2
    assert relative(model.to_dense(), solver(2, init=start, max_iter=1).fit(x, seen).to_dense()) < 1e-7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Observed(X), "must be a sparse array"),
        (lambda: Observed(coo_array((2**40, 2))), "longer than"),
        (lambda: CPD(1).fit(Observed(coo_array((3, 3)))), "nothing is observed"),
        (lambda: CPD(1).fit(Observed(coo_array([1, 2]))), "at least 2 modes"),
        (lambda: CPD(1).fit(Observed(coo_array([[0, np.nan], [1, 1]]))), r"NaN at index \(0, 1\)"),
        (lambda: CPD(1).fit(listed(X, SEEN), mask=SEEN), "mask cannot be used with Observed"),
        (lambda: CPD(1).fit(coo_array(X), entry_weights=SEEN), "entry_weights is not supported for sparse"),
        (lambda: CPD(1).fit(X, entry_weights=np.ones(3)), "does not broadcast"),
        (lambda: CPD(1).fit(X, entry_weights=X), "not negative"),
        (lambda: CPD(1).fit(X, entry_weights=np.nan), "finite"),
        (lambda: CPD(1).fit(X, entry_weights=1j), "real numbers"),
        (lambda: CPD(1).fit(X, entry_weights=0), "nothing is observed"),
        (lambda: CPD(1).fit(listed(X, SEEN), entry_weights=-np.ones(SEEN.sum())), "not negative"),
        (lambda: CPD(1).fit(listed(X, SEEN), entry_weights=np.ones(50)), "one for each"),
        (lambda: CPD(1, shrink="yes"), "shrink"),
        (lambda: HOSVD(1).fit(listed(X, SEEN)), "use HOOI"),
        (lambda: DistributedCPD(1).fit(listed(X, SEEN), SEEN), "mask cannot be used"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("shrink", [True, False])
@pytest.mark.parametrize(
    "solver",
    [CPD(2), HOOI(2), HOOI((2, 2, None)), NonnegativeTucker(2)],
    ids=["CP", "HOOI", "whole mode", "non-negative"],
)
def test_unused_ids_change_no_prediction(solver, shrink):
    x = np.abs(X) * np.where(np.arange(11) == 3, 50 if shrink else 1, 1)[:, None]  # with noise of its own
    solver, steps = replace(solver, shrink=shrink, starts=1), (1000, 7, 1)
    ids = [indices * step for indices, step in zip(SEEN.nonzero(), steps, strict=True)]
    model = solver.fit(Observed(coo_array((x[SEEN], ids), shape=np.multiply(x.shape, steps))))
    closed = solver.fit(listed(x, SEEN))
    assert relative(model.to_dense(np.s_[::1000, ::7]), closed.to_dense()) < 1e-10
    assert relative(np.linalg.norm(model.factors[0], axis=0), np.ones(2)) < 1e-10
    assert (
        relative(model.factors[0][1] + 1, 1 + (model.shrinkage.means[0] if shrink else np.zeros(2))) < 1e-10
    )
    new, seen = x[:1], SEEN[:1] & (np.arange(10) < 2)
    wide, seen_wide = (np.kron(each, np.eye(7, 1, dtype=bool)) for each in (new, seen))
    rows = model.project(wide, 0, mask=seen_wide) @ np.linalg.pinv(model.factors[0][::1000])
    assert relative(rows, closed.project(new, 0, mask=seen) @ np.linalg.pinv(closed.factors[0])) < 1e-2
