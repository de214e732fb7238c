"""The blocked factorisations, at sizes around their panels' and where threads begin to share the work."""

import numpy as np
import pytest
import scipy.linalg
from oracles import normal, orthonormality, relative, tolerance

from hosvd import HOSVD
from hosvd._core.leading import leading_eigenpairs
from hosvd._linalg.bases import complete
from hosvd._linalg.eigen import eigenpairs
from hosvd._linalg.householder import pivoted_qr, qr
from hosvd._linalg.svd import thin_svd
from hosvd._linalg.triangle import pivoted_cholesky
from hosvd._runtime.threads import thread_scope


def check_eigenpairs(matrix):
    before = matrix.copy()
    values, vectors = eigenpairs(matrix)
    expected = np.linalg.eigvalsh(matrix)[::-1]
    assert relative(values, expected) < 1e-14
    for count in 0, 3:
        same, few = eigenpairs(matrix, count)
        assert np.array_equal(same, values)
        np.testing.assert_allclose(few, vectors[:, :count], atol=1e-14)
    assert orthonormality(vectors) < 2e-14
    assert relative(vectors * values @ vectors.T.conj(), matrix) < 2e-14
    assert np.array_equal(matrix, before)


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("size", [1, 2, 3, 33, 65, 129, 160])
def test_eigenpairs(size, kind, isa, rng):
    a = normal(rng, (size, size), kind)
    check_eigenpairs(a + a.T.conj())


@pytest.mark.parametrize(("size", "kind", "threads"), [(900, float, 3), (530, complex, 2)])
def test_threads_share_an_eigenproblem(size, kind, threads, rng):
    a = normal(rng, (size, size), kind)
    with thread_scope(threads):
        check_eigenpairs(a + a.T.conj())


@pytest.mark.parametrize(("size", "kind"), [(1500, float), (1060, complex)])
def test_a_matrix_beyond_the_caches_is_cut_into_more_strips_than_threads(size, kind, rng):
    values, units = np.sort(rng.random(size))[::-1], np.linalg.qr(normal(rng, (size, 40), kind))[0]
    matrix = np.diag(values).astype(kind)
    for _ in range(2):  # reflected on both sides, which keeps the eigenvalues
        matrix = (matrix - 2 * units @ (units.T.conj() @ matrix)).T.conj()
    with thread_scope(2):
        assert relative(eigenpairs(np.ascontiguousarray(matrix), 0)[0], values) < 1e-14


def tridiagonal(diagonal, off_diagonal):
    upper = np.diag(np.broadcast_to(off_diagonal, len(diagonal) - 1), 1)
    return np.diag(diagonal) + upper + upper.T


def with_spectrum(values):
    basis = np.linalg.qr(normal(np.random.default_rng(0), (len(values), len(values))))[0]
    matrix = basis * values @ basis.T
    return (matrix + matrix.T) / 2


WILKINSON = np.abs(np.arange(-10.0, 11))
DEFLATING = {
    "zero": np.zeros((130, 130)),
    "identity": np.eye(130),
    "rank one": np.ones((150, 150)),
    "equal halves": tridiagonal(np.full(256, 2.0), -1.0),
    "no diagonal": tridiagonal(np.zeros(199), 1.0),
    "one pole": tridiagonal(np.ones(256), np.arange(255) == 127),
    "two poles": tridiagonal(np.arange(256.0), np.arange(255) == 127),
    "glued Wilkinson": tridiagonal(np.tile(WILKINSON, 10), np.where(np.arange(209) % 21 == 20, 1e-9, 1)),
    "graded": tridiagonal(np.logspace(0, -290, 200), np.logspace(-1, -290, 199)),
    "clusters": with_spectrum(np.repeat([1.0, 1 + 1e-13, -2, 0], 50)),
    "falling": with_spectrum(np.logspace(0, -20, 200)),
    "huge": with_spectrum(np.linspace(-1, 1, 140)) * 1e290,
    "tiny": with_spectrum(np.linspace(-1, 1, 140)) * 1e-290,
}


@pytest.mark.parametrize("name", DEFLATING)
def test_spectra_that_are_hard_to_merge(name):
    check_eigenpairs(DEFLATING[name])


def check_leading_eigenpairs(gram, count):
    values, vectors = leading_eigenpairs(gram, count, 1e-14)
    expected = np.linalg.eigvalsh(gram)[::-1]
    assert vectors.shape == (len(gram), min(count, len(values)))
    assert np.abs(values - expected[: len(values)]).max(initial=0) <= 2e-14 * expected[0]
    assert np.all(expected[len(values) :] <= 3e-14 * expected[0])
    if vectors.size:
        assert orthonormality(vectors) < 1e-14
        assert np.abs(gram @ vectors - vectors * values[:count]).max() < 1e-14 * values[0]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 9, 17, 64, 145])
def test_leading_eigenpairs(size, isa, rng):
    for columns, offset, scale in (3 * size, 0, 1), (3 * size, 100, 1e-140), (size // 2, 0, 1e140):
        a = scale * (offset + normal(rng, (size, columns)))
        for count in 0, 1, size // 3, size + 1:
            check_leading_eigenpairs(a @ a.T, count)


TIED = {"identity", "clusters", "glued Wilkinson", "one pole", "graded"}


@pytest.mark.parametrize("name", DEFLATING)
def test_leading_eigenpairs_are_right_or_refused_for_a_tie(name, isa):
    matrix = DEFLATING[name]
    gram = matrix - min(0, np.linalg.eigvalsh(matrix)[0]) * np.eye(len(matrix))
    if name not in TIED or leading_eigenpairs(gram, 20, 1e-14):
        check_leading_eigenpairs(gram, 20)


@pytest.mark.parametrize("coupling", [8e-17, 3e-17, 2e-16])
def test_a_tie_at_the_cut_never_gives_another_values_vector(coupling, isa):
    rows = np.array([[1, 0, 0], [coupling, 1, 0], [0, 1e-17, 0.9]], "f4").astype(float)
    if leading_eigenpairs(rows @ rows.T, 1, 1e-14):
        check_leading_eigenpairs(rows @ rows.T, 1)
    x = np.pad(rows, [(0, 0), (0, 1)]).reshape(3, 2, 2).astype("f4")
    assert HOSVD((1, 2, 2)).fit(x).relative_error == pytest.approx((1.81 / 2.81) ** 0.5)


@pytest.mark.parametrize("gap", np.logspace(-17, -5, 13))
def test_leading_eigenpairs_of_values_that_nearly_tie(gap, isa):
    gram = with_spectrum(np.concatenate([1 + gap * np.arange(12), np.linspace(0, 0.9, 50)]))
    if gap > 1e-13 or leading_eigenpairs(gram, 16, 1e-14):
        check_leading_eigenpairs(gram, 16)


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(("size", "rank"), [(1, 1), (5, 0), (32, 32), (70, 32), (70, 70), (530, 75)])
def test_pivoted_cholesky_finds_the_rank(size, rank, kind, isa, rng):
    a = normal(rng, (size, rank), kind)
    gram = a @ a.T.conj()
    columns = pivoted_cholesky(gram, 1e-10)
    assert columns.shape == (rank, size)
    assert relative(columns.T @ columns.conj(), gram) < 1e-14
    pivots = np.abs(columns).max(1)
    assert np.all(pivots[1:] <= pivots[:-1])
    assert np.array_equal(pivoted_cholesky(gram, 1e-10, 33), columns[:33])


@pytest.mark.parametrize("kind", [float, complex])
def test_pivoted_cholesky_does_not_magnify_noise_that_makes_a_matrix_indefinite(kind, rng):
    for _ in range(200):
        a, noise = normal(rng, (20, 3), kind), 1e-7 * normal(rng, (20, 20), kind)
        gram = a @ a.T.conj()
        columns = pivoted_cholesky(gram + noise + noise.T.conj(), 1e-15)
        assert np.abs(columns.T @ columns.conj() - gram).max() < 3e-5


def check_qr(a):
    identity, limit = np.eye(a.shape[1], dtype=a.dtype), tolerance(a.dtype, 20 + len(a) ** 0.5)
    *pivoted, order = pivoted_qr(a.T.copy())
    for (reflectors, r), expected in (qr(a.T.copy()), a), (pivoted, a[:, order]):
        q = reflectors.times(identity)
        assert q.dtype == r.dtype == a.dtype
        assert np.array_equal(r, np.triu(r))
        assert orthonormality(q.astype(complex)) < limit
        assert relative(q @ r, expected) < limit
    return pivoted[1], order


@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (32, 32), (49, 49), (150, 101), (2100, 7)])
def test_qr(shape, dtype, isa, rng):
    check_qr(normal(rng, shape, dtype))


@pytest.mark.parametrize(("shape", "kind"), [((50_000, 40), "f8"), ((30_000, 40), "c8"), ((700, 600), "f8")])
def test_threads_share_a_qr(shape, kind, rng):
    with thread_scope(3):
        check_qr(normal(rng, shape, kind))


@pytest.mark.parametrize("decades", [0, 12, 250])
@pytest.mark.parametrize("graded", ["rows", "columns"])
def test_pivots_are_lapacks(graded, decades, rng):
    sizes = np.logspace(0, -decades, 90)
    a = normal(rng, (90, 90)) * (sizes[:, None] if graded == "rows" else rng.permutation(sizes))
    r, order = check_qr(a)
    expected, pivots = scipy.linalg.qr(a, mode="r", pivoting=True)
    assert order.tolist() == pivots.tolist()
    np.testing.assert_allclose(np.abs(r.diagonal()), np.abs(expected.diagonal()), rtol=1e-10)


def test_pivoting_reveals_the_rank(rng):
    a = normal(rng, (120, 40)) @ normal(rng, (40, 100))
    a[:, ::7] = 0
    pivots = np.abs(check_qr(a)[0].diagonal())
    assert pivots[39] > 1e10 * pivots[40:].max()


@pytest.mark.parametrize(("known", "width"), [(0, 3), (1, 120), (60, 61), (60, 120)])
def test_completing_a_basis(known, width, dtype, rng):
    basis = np.linalg.qr(normal(rng, (120, 60), dtype))[0][:, :known]
    whole = complete(basis, width)
    assert (whole.shape, whole.dtype) == ((120, width), dtype)
    assert np.array_equal(whole[:, :known], basis)
    assert orthonormality(whole) < tolerance(dtype, 20)


def test_preconditioning_saves_sweeps(rng):
    a = normal(rng, (200, 200))
    assert thin_svd(a).sweeps <= 4 < 10 <= thin_svd(a, precondition=False).sweeps <= 14
