import itertools

import numpy as np
import pytest
import tensorly
from oracles import normal, orthonormality, random_tucker, relative, tolerance

from hosvd import HOOI, HOSVD


def test_it_improves_on_the_hosvd_at_every_sweep(dtype, rng):
    x = random_tucker(rng, (12, 10, 9, 4), 3, dtype, noise=1.0)
    model = HOOI((3, 2, 3, 2)).fit(x)
    assert model.converged
    assert np.all(np.diff([HOSVD((3, 2, 3, 2)).fit(x).relative_error, *model.history]) < tolerance(dtype))
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), rel=tolerance(dtype))
    assert max(map(orthonormality, model.factors)) < tolerance(dtype)


def test_it_reaches_tensorlys_optimum(rng):
    x = random_tucker(rng, (15, 12, 10), 3, noise=0.8)
    theirs = tensorly.tucker_to_tensor(tensorly.decomposition.tucker(x, [3] * 3, tol=1e-13))
    assert HOOI(3).fit(x).relative_error == pytest.approx(relative(theirs, x), rel=1e-7)


@pytest.mark.parametrize("rank", [(None, 2, 2), (2, None, None), (None, None, None), (6, 2, 2)])
def test_whole_modes_and_lopsided_ranks(rank, rng):
    x = normal(rng, (7, 6, 5))
    model = HOOI(rank).fit(x)
    assert model.rank == tuple(r or size for r, size in zip(rank, x.shape, strict=True))
    assert model.relative_error == pytest.approx(relative(model.to_dense(), x), abs=1e-12)
    assert [np.linalg.norm(values) for values in model.singular_values][-1] >= np.linalg.norm(
        model.core
    ) - 1e-12


@pytest.mark.parametrize(("kind", "share"), [("f8", 0.2), ("c16", 0.6), ("f4", 0.6)])
def test_missing_values_are_recovered(kind, share, rng):
    x = random_tucker(rng, (20, 18, 16), 3, kind)
    seen = rng.random(x.shape) < share
    model = HOOI(3).fit(np.where(seen, x, np.nan), mask=seen)
    assert model.masked
    assert relative(model.to_dense(), x) < tolerance(kind, 1000)


def test_a_weak_component_is_not_lost_to_a_pattern_of_gaps():
    x = np.arange(120.0).reshape(6, 5, 4)
    assert relative(HOOI(2).fit(x, mask=x % 7 != 3).to_dense(), x) < 1e-10


def test_cutting_a_model_of_masked_data_has_no_known_error(rng):
    x = random_tucker(rng, (8, 8, 8), 2)
    model = HOOI(2).fit(x, mask=rng.random(x.shape) < 0.8)
    assert np.isnan(model.truncate(1).relative_error)
    assert model.truncate(2).relative_error == pytest.approx(model.relative_error)


def test_ranks_too_high_do_not_spoil_the_gaps(rng):
    x = random_tucker(rng, (15, 14, 13), 2)
    assert relative(HOOI(5).fit(x, mask=rng.random(x.shape) < 0.3).to_dense(), x) < 1e-10


@pytest.mark.parametrize("gaps", [False, True])
def test_a_fit_resumes_from_a_given_model(gaps, rng):
    x = 1e5 * random_tucker(rng, (12, 11, 10), 3, noise=0.3)
    mask = rng.random(x.shape) < 0.8 if gaps else None
    first = HOOI((3, None, 3)).fit(x, mask)
    stretched = first.core / 8, [2 * factor for factor in first.factors]
    for init in first, stretched, tensorly.tucker_tensor.TuckerTensor(tuple(first)):
        again = HOOI((3, None, 3), init=init).fit(x, mask)
        assert again.n_iter <= 3
        assert again.relative_error <= first.relative_error * (1 + (1e-4 if gaps else 1e-9))


@pytest.mark.parametrize(("coupling", "is_saddle"), [(0.45, False), (0.55, True)])
def test_a_saddle_just_past_the_bound_on_the_curvature_is_left(coupling, is_saddle):
    """The first axes are a resting point of the sweeps, and a minimum only while the coupling is below a half."""
    x = np.zeros((2, 2, 2))
    x[0, 0, 0], x[0, 1, 1], x[1, 0, 1], x[1, 1, 0] = 1, coupling, coupling, coupling
    assert (abs(HOOI(1).fit(x).core.item()) > 1.001) == is_saddle


def test_more_starts_find_a_lower_minimum_repeatably():
    x = normal(np.random.default_rng(0), (6, 6, 6))
    x = sum(x.transpose(order) for order in itertools.permutations(range(3)))
    many = HOOI(2, starts=30).fit(x)
    assert many.relative_error < HOOI(2).fit(x).relative_error - 0.01
    assert np.array_equal(many.core, HOOI(2, starts=30, rng=np.random.default_rng(0)).fit(x).core)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"starts": 0}, "starts"),
        ({"rng": -1}, "rng"),
        ({"init": "hosvd"}, "init must be one of"),
        ({"init": 3}, "init must be a Tucker model"),
        ({"init": HOSVD(1).fit(np.ones((3, 3, 3)))}, r"init has shape \(3, 3, 3\) and rank \(1, 1, 1\)"),
        ({"init": (np.full((2, 2, 2), np.nan), [np.eye(3, 2)] * 3)}, "init has NaN"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        HOOI(2, **options).fit(np.ones((3, 3, 3)))
