import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from oracles import layouts, normal, orthonormality, relative, tolerance
from scipy.linalg import hilbert, lapack

import hosvd


def check(a, **options):
    before = a.copy()
    u, s, vh = hosvd.svd(a, **options)
    k, limit = min(a.shape), tolerance(a.dtype, 200)
    assert (u.shape, s.shape, vh.shape) == ((len(a), k), (k,), (k, a.shape[1]))
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype)
    assert np.all(s[:-1] >= s[1:])
    assert relative(u * s @ vh, a) < limit
    assert max(orthonormality(u), orthonormality(vh.T)) < limit
    assert np.array_equal(a, before)
    assert relative(hosvd.svd(a, compute_uv=False, **options), s) < limit
    return s


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(0, 70),
    st.sampled_from(["f4", "f8", "c8", "c16"]),
    st.booleans(),
    st.integers(0, 3),
)
def test_any_shape_rank_and_layout(m, n, rank, kind, precondition, layout):
    rng = np.random.default_rng(m * n)
    a = layouts(normal(rng, (m, rank), kind) @ normal(rng, (rank, n), kind))[layout]
    s = check(a, precondition=precondition, threads=1 + layout % 3)
    assert relative(s, np.linalg.svd(a.astype(complex), compute_uv=False)) < tolerance(kind)


@pytest.mark.parametrize("precondition", [False, True])
@pytest.mark.parametrize(
    "a",
    [
        np.zeros((4, 3)),
        np.ones((60, 50)),
        np.eye(40),
        hilbert(60),
        np.triu(np.ones((50, 50))),
        np.eye(30, k=1),
        np.kron(np.eye(12), [[2.0, 1], [1, 2]]),
        np.diag([1e300, 1, 1e-300]),
        np.array([[1.0, 2], [3, 4]]) * 3e307,
        np.array([[1, 2j], [3, 4]], "c8") * np.float32(1e-30),
    ],
)
def test_special_matrices(a, precondition):
    check(a, precondition=precondition)


def test_subnormal_entries():
    assert hosvd.svd(np.diag([5e-324, 1e-310]), compute_uv=False).tolist() == [1e-310, 5e-324]


@pytest.mark.parametrize("decades", [0.5, 2.5, 6, 30, 250])
@pytest.mark.parametrize("graded", ["columns", "rows"])
@pytest.mark.parametrize("shape", [(90, 60), (60, 60), (170, 160)])
def test_small_values_of_graded_matrices_keep_their_digits(shape, graded, decades, rng):
    a = normal(rng, shape) + 20 * np.eye(*shape)
    a *= rng.permutation(np.logspace(0, -decades, shape[1]))
    values, _, _, work, _, _ = lapack.dgejsv(a, joba=0, jobr=0)
    found = check(a if graded == "columns" else a.T)
    np.testing.assert_allclose(found, values * work[0] / work[1], rtol=1e-12)


@pytest.mark.parametrize(("shape", "large"), [((80, 40), 80), ((50_000, 4), 6)])
def test_a_tall_matrix_with_graded_rows(shape, large, rng):
    sizes = np.append(np.logspace(0, -40, large), np.full(shape[0] - large, 1e-40))
    a = normal(rng, shape) * rng.permutation(sizes)[:, None]
    values, _, _, work, _, _ = lapack.dgejsv(a, joba=2)
    np.testing.assert_allclose(check(a), values * work[0] / work[1], rtol=1e-10)


def test_single_precision_keeps_digits_beyond_the_range_of_squares(rng):
    a = (normal(rng, (40, 20)) * np.logspace(15, -15, 20)).astype("f4")
    np.testing.assert_allclose(check(a), check(a.astype(float)), rtol=1e-5)


def test_other_types_and_empty_matrices():
    assert hosvd.svd([[3, 0], [0, -4]], compute_uv=False).tolist() == [4, 3]
    assert hosvd.svd(np.eye(2, dtype="f2"))[0].dtype == np.float32
    assert [part.shape for part in hosvd.svd(np.empty((3, 0)))] == [(3, 0), (0,), (0, 0)]


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (np.ones(3), {}, "a must be a matrix"),
        (np.ones((2, 2, 2)), {}, "use HOSVD"),
        ([[1, np.inf], [np.nan, 1]], {}, r"infinity at index \(0, 1\)"),
        (np.full((3, 3), 1e308), {}, "overflows"),
        ([["1", "2"]], {}, "real or complex numbers"),
        (np.ma.masked_equal(np.eye(2), 0), {}, "masked"),
        (scipy.sparse.eye_array(2), {}, "dense"),
        (np.eye(2), {"threads": 0}, "threads"),
        (np.eye(2), {"compute_uv": "no"}, "compute_uv"),
    ],
)
def test_bad_input(a, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hosvd.svd(a, **options)


@pytest.mark.parametrize("kind", ["f4", "c8"])
@pytest.mark.parametrize("spectrum", ["random", "falling", "half tiny", "one zero"])
@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_single_precision_preconditioning_costs_no_accuracy(spectrum, kind, scale, rng):
    u, values, vh = np.linalg.svd(normal(rng, (150, 140), np.result_type(kind, float)), full_matrices=False)
    k = np.arange(140)
    values *= {"random": 1, "falling": 0.9**k, "half tiny": np.where(k < 90, 1, 1e-4), "one zero": k < 139}[
        spectrum
    ]
    a = (scale * u * values @ vh).astype(kind)
    expected = np.linalg.svd(a.astype(complex), compute_uv=False)
    assert np.abs(check(a) - expected).max() < tolerance(kind, 8) * expected[0]
