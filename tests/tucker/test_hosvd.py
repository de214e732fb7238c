import numpy as np
import pytest
import tensorly
from hypothesis import given
from hypothesis import strategies as st
from oracles import (
    hilbert,
    layouts,
    normal,
    orthonormality,
    random_tucker,
    relative,
    spectrum,
    tolerance,
    tucker_dense,
    unfold,
    with_spectrum,
)
from scipy.sparse import coo_array

from hosvd import HOSVD, ConvergenceWarning, DistributedHOSVD

shapes = st.lists(st.integers(1, 7), min_size=2, max_size=5).map(tuple)
kinds = st.sampled_from(["f4", "f8", "c8", "c16"])


@given(shapes, kinds, st.integers(0, 3))
def test_the_full_core_is_ordered_and_all_orthogonal(shape, kind, layout):
    x = normal(np.random.default_rng(0), shape, kind)
    model = HOSVD().fit(layouts(x)[layout])
    assert model.dtype == x.dtype
    assert max(relative(model.to_dense(), x), model.relative_error) < tolerance(kind)
    for mode, factor in enumerate(model.factors):
        values, slices = spectrum(x, mode), unfold(model.core, mode)
        assert orthonormality(factor) < tolerance(kind)
        assert relative(model.singular_values[mode], values) < tolerance(kind, 1000)
        assert relative(slices @ slices.conj().T, np.diag(values**2)) < tolerance(kind)
        largest = factor[np.abs(factor).argmax(0), range(factor.shape[1])]
        assert relative(largest, np.abs(largest)) < tolerance(kind)


@given(shapes, kinds, st.integers(1, 5), st.booleans())
def test_truncation_obeys_its_bound_and_reports_its_error(shape, kind, rank, sequential):
    x = normal(np.random.default_rng(1), shape, kind)
    model = HOSVD(rank, sequential=sequential).fit(x)
    assert model.rank == tuple(min(rank, size, x.size // size) for size in shape)
    assert max(map(orthonormality, model.factors)) < tolerance(kind)
    error = relative(tucker_dense(*model), x)
    tails = [np.sum(spectrum(x, mode)[rank:] ** 2) / np.linalg.norm(x) ** 2 for mode in range(x.ndim)]
    assert max(tails) ** 0.5 - tolerance(kind) <= error <= sum(tails) ** 0.5 + tolerance(kind)
    assert model.relative_error == pytest.approx(error, abs=tolerance(kind))


def test_it_is_tensorlys_hosvd(rng):
    x = normal(rng, (9, 8, 7))
    theirs = tensorly.decomposition.tucker(x, [4, 3, 2], n_iter_max=0)
    assert (
        relative(tensorly.tucker_to_tensor(HOSVD((4, 3, 2)).fit(x)), tensorly.tucker_to_tensor(theirs))
        < 1e-12
    )


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(("size", "others"), [(50, (30, 20)), (600, (10, 5))], ids=["wide", "tall"])
@pytest.mark.parametrize("decades", [4.2, 4.4, 8, 15, 25])
def test_the_whole_spectrum_is_exact_however_wide(decades, size, others, kind, rng):
    x = with_spectrum(rng, size, others, np.logspace(0, -decades, 50), kind)
    assert np.abs(HOSVD(3).fit(x).singular_values[0] - spectrum(x, 0)).max() < 1e-11


@pytest.mark.parametrize(("size", "kind"), [(170, float), (170, complex), (650, float)])
@pytest.mark.parametrize("floor", [1e-2, 1e-6, 1e-9, 0])
def test_a_large_mode_of_low_rank_above_a_floor_of_noise(size, kind, floor, rng):
    values = np.append(np.ones(5), floor * np.linspace(1, 0.5, size - 5))
    x = with_spectrum(rng, size, (size // 10, 20), values, kind)
    model = HOSVD({0: 8}).fit(x)
    assert np.abs(model.singular_values[0] - values).max() < 1e-11
    assert abs(relative(model.to_dense(), x) - np.linalg.norm(values[8:]) / np.linalg.norm(x)) < 1e-13


@pytest.mark.parametrize("kind", ["f4", "c8"])
def test_a_long_mode_meets_the_smallest_error_in_single_precision(kind, rng):
    model = HOSVD(max_error=1e-5).fit(287 + normal(rng, (2000, 12, 12), kind))
    assert model.relative_error < 2e-6
    assert np.linalg.norm(model.factors[0].T.conj() @ model.factors[0] - np.eye(model.rank[0]), 2) < 2e-6


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(10, 10, 20_000), (3000, 500), (64, 40_000)])
def test_long_sums_of_equal_terms_keep_single_precision(shape, order, isa):
    assert HOSVD(max_error=1e-5).fit(np.full(shape, 287.15, "f4", order)).relative_error < 4e-6


@pytest.mark.parametrize(("noise", "kind"), [(1e-3, "f4"), (0.013, "f4"), (0.013, "c8"), (0.5, "f4")])
def test_the_error_of_a_large_single_precision_fit(noise, kind, rng):
    x = random_tucker(rng, (100, 110, 120), 12, kind, noise).astype(kind)
    model = HOSVD(12).fit(x)
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x.astype(complex)), rel=2e-4)


def test_single_precision_spectra():
    x = hilbert(50).astype("f4")
    values = HOSVD(3).fit(x).singular_values[0]
    assert values.dtype == np.float32
    assert np.abs(values - spectrum(x, 0)).max() < 1e-6 * values[0]


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(
    ("kind", "max_error"),
    [("f8", 0.3), ("f8", 1e-4), ("f8", 1e-9), ("c16", 1e-13), ("f4", 1e-3), ("c8", 1e-5)],
)
def test_max_error_is_met_with_no_slice_to_spare(kind, max_error, sequential):
    x = hilbert(40).astype(kind)
    model = HOSVD(max_error=max_error, sequential=sequential).fit(x)
    error = relative(model.to_dense(), x)
    assert error <= max_error
    assert model.relative_error == pytest.approx(error, rel=0.02, abs=tolerance(kind, 1))
    for mode in np.flatnonzero(np.array(model.rank) > 1):
        smaller = np.subtract(model.rank, np.arange(3) == mode)
        assert model.truncate(smaller).relative_error > 0.75 * max_error


def test_rank_caps_max_error():
    with pytest.warns(ConvergenceWarning):
        model = HOSVD((3, None, 20), max_error=1e-6).fit(hilbert(30))
    assert model.rank[:2] == (3, 30)
    assert model.rank[2] < 12
    assert model.relative_error > 1e-3


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("caps", [(5, 20, 20), (20, 20, 5), (6, 20, 6)])
def test_other_modes_make_up_for_a_capped_one(caps, sequential, rng):
    x = normal(rng, (8, 20, 20) if caps[0] < 20 else (20, 20, 8)) * 0.7 ** np.arange(20)[:, None]
    wanted = 1.01 * HOSVD(caps, sequential=sequential).fit(x).relative_error
    model = HOSVD(caps, max_error=wanted, sequential=sequential).fit(x)
    assert relative(model.to_dense(), x) <= wanted
    assert model.rank[1] < 12


@pytest.mark.parametrize("sequential", [False, True])
def test_a_whole_mode_has_the_identity_and_its_spectrum(sequential, rng):
    x = normal(rng, (30, 3, 4))
    model = HOSVD((None, 2, 2), sequential=sequential).fit(x)
    assert (model.rank, model.whole_modes) == ((30, 2, 2), (0,))
    assert np.array_equal(model.factors[0], np.eye(30))
    assert relative(model.singular_values[0], spectrum(x, 0)) < 1e-13
    assert model.relative_error == pytest.approx(relative(tensorly.tucker_to_tensor(model), x))
    untouched = HOSVD([None] * 3, sequential=sequential).fit(x)
    assert np.array_equal(untouched.core, x)
    assert not np.shares_memory(untouched.core, x)


def test_a_rank_above_the_product_of_the_others_is_completed(rng):
    model = HOSVD((2, 2, 6), sequential=True).fit(normal(rng, (5, 5, 9)))
    assert model.rank == (2, 2, 6)
    assert orthonormality(model.factors[2]) < 1e-14
    assert model.singular_values[2][4:].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("f8", np.r_[[3.0] * 7, np.linspace(1, 0.9, 90)]),
        ("c16", np.logspace(0, -3, 80)),
        ("f8", np.logspace(0, -40, 20)),
        ("f8", np.ones(3)),
        ("f4", np.r_[1000, np.linspace(2, 1, 90)]),
    ],
    ids=["repeated", "complex", "steep", "deficient", "single"],
)
def test_a_long_mode_keeps_its_accuracy(kind, values, rng):
    x = with_spectrum(rng, 2000, (20, 20), values, np.result_type(kind, float)).astype(kind)
    model = HOSVD((6, 20, 20)).fit(x)
    found, expected = model.singular_values[0], np.pad(values, (0, 6))
    assert len(found) < 400  # so it came from the Krylov method
    assert np.abs(found[:6] - expected[:6]).max() < (1e-5 if kind == "f4" else 1e-7) * values[0]
    assert orthonormality(model.factors[0]) < tolerance(kind)
    best = np.linalg.norm(expected[6:]) / np.linalg.norm(expected)
    assert model.relative_error == pytest.approx(best, rel=1e-3, abs=1e-14)


@pytest.mark.parametrize("max_error", [1e-2, 1e-12])
def test_a_long_mode_grows_to_meet_max_error(max_error, rng):
    x = with_spectrum(rng, 2000, (20, 20), np.logspace(0, -15, 30))
    assert relative(HOSVD(max_error=max_error).fit(x).to_dense(), x) <= max_error


@pytest.mark.parametrize("noise", [1e-3, 1e-7, 1e-11])
def test_small_errors_are_reported_truly(noise, rng):
    x = random_tucker(rng, (20, 30, 25), 3, noise=noise)
    model = HOSVD(3).fit(x)
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), rel=1e-3)


def test_a_projection_that_shrinks_little_goes_in_slabs(rng):
    x = random_tucker(rng, (40, 40, 40, 40), 20, noise=0.01)
    model = HOSVD(20).fit(x)
    assert relative(model.core, tucker_dense(x, [factor.T for factor in model.factors])) < 1e-14


def test_amino_acids(data):
    assert HOSVD(3).fit(np.load(data / "amino/amino.npy")).relative_error == pytest.approx(0.024467, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": (2, -1, 2)}, r"rank\[1\]"),
        ({"rank": 2.0}, "rank must be an integer"),
        ({"rank": True}, "rank must be an integer"),
        ({"rank": "2"}, "rank must be an integer"),
        ({"rank": (2, 2)}, "2 entries, but the tensor has 3 modes"),
        ({"max_error": 1e-14}, "at least 1e-13"),
        ({"max_error": 0}, "max_error"),
        ({"max_error": 1}, "max_error"),
        ({"max_error": np.nan}, "max_error"),
        ({"sequential": "yes"}, "sequential"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HOSVD(**options).fit(np.ones((3, 3, 3)))


def test_single_precision_cannot_promise_as_much():
    with pytest.raises(ValueError, match="at least 1e-05"):
        HOSVD(max_error=1e-6).fit(np.ones((3, 3), "f4"))


def test_masked_values_are_never_dropped():
    x = np.ma.masked_equal(np.arange(8.0).reshape(2, 2, 2), 3)
    for masked in x, list(x), [list(rows) for rows in x]:
        with pytest.raises(ValueError, match="use HOOI"):
            HOSVD(1).fit(masked)


@pytest.mark.slow
def test_more_entries_than_a_32_bit_index_counts(rng):
    a, b, c = (rng.random(size, "f4") + 0.5 for size in (3, 850, 850_000))
    x = np.multiply.outer(np.outer(a, b), c)
    assert x.size > 2**31
    model = HOSVD(1, sequential=True).fit(x.transpose(2, 0, 1))
    assert model.relative_error < 1e-5
    assert relative(model.to_dense(np.s_[-5:, -1, -5:]), x[-1, -5:, -5:].T) < 1e-5
    assert relative(HOSVD(1).fit(x).factors[0][:, 0], a / np.linalg.norm(a)) < 1e-5


@pytest.mark.parametrize("form", [np.asarray, coo_array, lambda x: x[:, None] * 1j])
@pytest.mark.parametrize("rank", [1, 3])
def test_a_matrix_with_tied_singular_values_gets_its_truncated_svd(form, rank, rng):
    links = 1.0 * (rng.random((30, 40)) < 0.3)
    bipartite = np.block([[np.zeros((30, 30)), links], [links.T, np.zeros((40, 40))]])
    for x in bipartite, np.eye(9)[rng.permutation(9)], np.linalg.qr(rng.random((9, 9))).Q:
        values = np.linalg.svd(x, compute_uv=False)
        for model in HOSVD(rank).fit(form(x)), HOSVD(6).fit(form(x)).truncate(rank):
            assert relative(np.abs(model.core).reshape(rank, rank), np.diag(values[:rank])) < 1e-7
            assert model.relative_error == pytest.approx(
                np.linalg.norm(values[rank:]) / np.linalg.norm(values)
            )


@pytest.mark.parametrize("rank", [(2, 5), (5, 2)])
def test_a_matrix_with_unequal_ranks(rank, dtype, rng):
    x = normal(rng, (9, 8), dtype)
    u, s, vh = np.linalg.svd(x)
    model = HOSVD(rank).fit(x)
    assert model.rank == rank
    assert relative(model.to_dense(), u[:, :2] * s[:2] @ vh[:2]) < tolerance(dtype, 1000)
    assert all(relative(values, s) < tolerance(dtype) for values in model.singular_values)


def test_ties_at_the_cut_are_broken_alike_in_all_modes(rng):
    x = np.einsum("ir,jr,kr->ijk", *(np.eye(6)[rng.permutation(6)] for _ in range(3)))
    assert HOSVD(2).fit(x).relative_error == pytest.approx(np.sqrt(4 / 6))


@pytest.mark.parametrize("solver", [HOSVD, DistributedHOSVD])
def test_an_error_that_the_rank_does_not_allow_is_not_convergence(solver, rng):
    with pytest.warns(ConvergenceWarning, match="max_error=0.01 is not met") as caught:
        model = solver(2, max_error=0.01).fit(normal(rng, (8, 7, 6)))
    assert caught[0].filename == __file__
    assert not model.converged
    assert "converged=False" in repr(model)
