"""HOSVD and HOOI on sparse input, against the dense tensor."""

import subprocess
import sys

import numpy as np
import pytest
from oracles import hilbert, normal, orthonormality, relative, tucker_dense, unfold
from scipy.sparse import coo_array

from hosvd import CPD, HOOI, HOSVD


def thinned(rng, shape, density, dtype=float):
    """With an empty slice in each mode."""
    x = normal(rng, shape, dtype) * (rng.random(shape) < density)
    for mode in range(x.ndim):
        np.moveaxis(x, mode, 0)[1] = 0
    return x


def true_error(model, x):
    wide = np.result_type(x, float)
    return relative(tucker_dense(model.core.astype(wide), model.factors), x.astype(wide))


def assert_hosvd(model, x):
    assert abs(model.relative_error - true_error(model, x)) < 1e-7
    for mode, (factor, values) in enumerate(zip(model.factors, model.singular_values, strict=True)):
        exact = np.linalg.svd(unfold(x.astype(np.result_type(x, float)), mode), compute_uv=False)
        kept = min(len(exact), factor.shape[1])
        assert np.abs(values[:kept] - exact[:kept]).max() <= 1e-7 * exact[0]
        assert orthonormality(factor) < 100 * np.finfo(x.dtype).eps


@pytest.mark.parametrize(
    ("shape", "density", "rank"),
    [
        ((200, 150), 0.03, 6),
        ((160, 20, 30), 0.002, (12, 5, 4)),
        ((160, 20, 30), 0.1, (None, 5, 4)),
        ((160, 4, 5), 0.3, (9, None, None)),
        ((9, 8, 7, 6), 0.1, (3, None, 4, 2)),
    ],
)
def test_hosvd_equals_the_dense_one(rng, dtype, shape, density, rank):
    x = thinned(rng, shape, density, dtype)
    model, expected = HOSVD(rank).fit(coo_array(x)), HOSVD(rank).fit(x)
    assert_hosvd(model, x)
    for found, wanted in zip([model.core, *model.factors], [expected.core, *expected.factors], strict=True):
        assert found.dtype == dtype
        assert relative(found, wanted) < 1e-4


@pytest.mark.parametrize(
    ("shape", "density"), [((12, 13, 14), 0.005), ((400, 5, 6), 0.2), ((130, 140), 0.02)]
)
def test_the_full_hosvd_is_exact(rng, dtype, shape, density):
    x = thinned(rng, shape, density, dtype)
    model = HOSVD().fit(coo_array(x))
    assert model.rank == HOSVD().fit(x).rank
    assert_hosvd(model, x)
    assert true_error(model, x) < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("block", [(1, 1, 1), (3, 2, 2)])
def test_repeated_singular_values(rng, block):
    diagonal = np.zeros((50,) * 3)
    diagonal[(np.arange(50),) * 3] = np.r_[np.ones(21), np.linspace(0.9, 0.1, 29)]
    x = np.kron(diagonal, rng.random(block))
    assert_hosvd(HOSVD(24).fit(coo_array(x)), x)


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_long_sums_of_equal_values_leave_no_false_error_or_value(kind):
    x = np.full((3, 400, 150), 0.1, kind)
    assert_hosvd(HOSVD(2).fit(coo_array(x)), x)
    assert HOSVD(max_error=1e-5 if kind == "f4" else 1e-6).fit(coo_array(x)).rank == (1, 1, 1)


@pytest.mark.parametrize("max_error", [0.8, 1e-2, 1e-6])
def test_max_error_picks_the_dense_ranks(rng, max_error):
    for x in hilbert(130, 2), hilbert(30)[:, :20, 5:], thinned(rng, (140, 12, 11), 0.05):
        model = HOSVD(max_error=max_error).fit(coo_array(x))
        assert model.rank == HOSVD(max_error=max_error).fit(x).rank
        assert_hosvd(model, x)
        assert true_error(model, x) <= max_error


@pytest.mark.filterwarnings("ignore:max_error")
@pytest.mark.parametrize("rank", [None, (None, 60, 60), 3])
@pytest.mark.parametrize("max_error", [0.9, 0.5, 1e-6])
def test_max_error_by_growing_the_modes_side_by_side(sizes, scattered, rank, max_error):
    sizes(SMALL_TENSOR=0)
    x = scattered((50, 40, 30), 300)
    model = HOSVD(rank, max_error=max_error).fit(x)
    assert_hosvd(model, x.toarray())
    assert model.rank == (3, 3, 3) if rank == 3 and max_error < 0.9 else model.relative_error <= max_error


@pytest.mark.parametrize(("order", "large"), [(7, 8), (12, 2)])
def test_max_error_at_a_high_order_tries_no_huge_core(rng, peak_bytes, order, large):
    coords = tuple(rng.permutation(100)[:40] for _ in range(order))
    values = np.r_[100.0 + np.arange(large), rng.random(40 - large)]
    x = coo_array((values, coords), shape=(100,) * order)
    model, peak = peak_bytes(lambda: HOSVD(max_error=0.1).fit(x))
    assert model.rank == (large,) * order
    assert model.relative_error == pytest.approx(np.linalg.norm(values[large:]) / np.linalg.norm(values))
    assert peak < 1e9


@pytest.mark.parametrize("solver", [HOSVD(3), HOOI(3), CPD(3), CPD(3, method="als")])
@pytest.mark.parametrize("order", [2, 3, 4])
def test_equal_entries_in_slices_of_their_own_are_kept_whole(rng, solver, order):
    coords = tuple(rng.permutation(9000)[:30] for _ in range(order))
    x = coo_array((np.ones(30), coords), shape=(9000,) * order)
    assert solver.fit(x).relative_error == pytest.approx((27 / 30) ** 0.5)


def test_a_core_that_cannot_fit_is_refused_with_its_size(rng):
    size = 50_000
    x = coo_array((np.ones(size), rng.integers(size, size=(3, size))), shape=(size,) * 3)
    pairs = coo_array((np.ones(2 * size), (np.r_[x.coords[0], x.coords[1]], *np.tile(x.coords[1:], 2))))
    for solver in HOSVD(), HOSVD(max_error=0.1), HOSVD((None, None, 900)), HOOI(40_000):
        for tensor in x, pairs:
            with pytest.raises(ValueError, match=r"core of shape .* needs .*[GTP]B"):
                solver.fit(tensor)


def test_a_long_mode_left_whole_gets_its_leading_values(scattered):
    x = scattered((3000, 60, 50), 20_000)
    model = HOSVD((None, 3, 3)).fit(x)
    assert model.rank == (3000, 3, 3)
    np.testing.assert_allclose(model.singular_values[0], HOSVD(14).fit(x).singular_values[0])


ROUTES = {
    "formed": {},
    "formed, Krylov": {"SMALL_TRIANGLE": 0},
    "by blocks, Gram matrix": {"FORMED_UNFOLDING": 0},
    "by blocks, Krylov": {"FORMED_UNFOLDING": 0, "WIDEST_GRAM": 0},
}


@pytest.mark.filterwarnings("ignore::hosvd.ConvergenceWarning")
@pytest.mark.parametrize("rank", [(3, 12, 11), (4, None, 3), (None, 2, None)], ids=str)
@pytest.mark.parametrize("route", ROUTES)
def test_hooi_equals_the_dense_one(sizes, rng, dtype, route, rank):
    sizes(SMALL_PROJECTION=0, SPARSE_ROW_BLOCK=1000, **ROUTES[route])
    x = thinned(rng, (150, 20, 18), 0.03, dtype)
    solver = HOOI(rank, max_iter=2, tol=0)
    model, expected = solver.fit(coo_array(x)), solver.fit(x)
    limit = 3 * np.finfo(dtype).eps ** 0.5 if np.finfo(dtype).bits == 32 else 1e-5
    assert relative(model.to_dense(), expected.to_dense()) < limit
    assert abs(model.relative_error - true_error(model, x)) < 1e-7
    for values, wanted, width in zip(
        model.singular_values, expected.singular_values, model.rank, strict=True
    ):
        assert relative(values[:width], wanted[:width]) < limit


@pytest.mark.parametrize("rank", [3, (None, 3, 4), (None, None, 2), (None, None, None)], ids=str)
def test_project(rng, dtype, rank):
    x = thinned(rng, (9, 8, 7), 0.4, dtype)
    model = HOSVD(rank).fit(x)
    for mode in range(3):
        new = x.take([0, 1, 3, 4], mode)
        expected = model.project(new, mode)
        assert relative(model.project(coo_array(new), mode), expected) < 1e-4
        assert relative(model.project(coo_array(new.take(2, mode)), mode), expected[2]) < 1e-4


def test_memory_does_not_grow_with_a_length_times_all_ranks(sizes, scattered, peak_bytes):
    sizes(FORMED_UNFOLDING=1 << 20)
    x = scattered((40_000, 30, 30), 100_000)
    solver = HOOI((2, 24, 24), callback=lambda *_: True, threads=2)
    model, peak = peak_bytes(lambda: solver.fit(x))
    assert max(peak, peak_bytes(lambda: model.project(x, threads=2))[1]) < 40_000 * 24 * 24 * 8 / 3


INTERRUPTED = """
import signal, threading, numpy as np, hosvd
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
factors = [np.ones((1, 1)), *rng.random((2, 2000, 2000))]
model = hosvd.Tucker(np.ones((1, 2000, 2000)), factors)
points = 0, *rng.integers(2000, size=(2, 10**6))
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
try:
    model.to_dense(points, threads=1)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_ends_one_kernel_call_that_would_run_for_minutes():
    assert (
        subprocess.check_output([sys.executable, "-c", INTERRUPTED], text=True, timeout=120)
        == "interrupted\n"
    )
