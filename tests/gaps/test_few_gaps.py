"""Where most entries are observed, CP fits fill the gaps from the model until their last sweeps."""

import numpy as np
import pytest
from oracles import random_cp, relative, with_noise
from scipy.sparse import coo_array

from hosvd import CP, CPD, Observed

SHAPE = 30, 28, 26


@pytest.mark.filterwarnings("ignore:.*max_iter=4")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("share", [0.01, 0.4])
def test_the_gaps_are_found_and_the_error_is_that_of_the_observations(dtype, share, rng):
    truth, _ = random_cp(rng, SHAPE, 3, dtype)
    x, seen = np.asfortranarray(with_noise(rng, truth, 0.1)), rng.random(SHAPE) > share
    for options in {}, {"shrink": False}, {"max_iter": 4, "tol": 0}:
        model = CPD(3, starts=1, **options).fit(x, seen)
        assert model.relative_error == pytest.approx(relative(model.to_dense()[seen], x[seen]), 1e-4)
        assert relative(model.to_dense()[~seen], truth[~seen]) < 0.03


@pytest.mark.parametrize("shrink", [True, False])
def test_a_slice_that_is_nearly_all_gaps_is_still_fitted_in_full(shrink, rng):
    truth, _ = random_cp(rng, SHAPE, 3)
    seen = np.ones(SHAPE, bool)
    seen[0] = rng.random(SHAPE[1:]) < 0.02
    model = CPD(3, shrink=shrink).fit(with_noise(rng, truth, 1e-3), seen)
    assert model.converged
    assert relative(model.to_dense()[0], truth[0]) < 3e-3


@pytest.mark.parametrize("seed", range(3))
def test_a_component_that_lies_mostly_in_a_missing_block_is_not_taken_for_noise(seed):
    factors = [np.exp(-(((np.arange(size)[:, None] - [4, 14, 22]) / 5) ** 2)) for size in SHAPE]
    truth, seen = np.einsum("ir,jr,kr->ijk", *factors), np.ones(SHAPE, bool)
    seen[:8, :8] = False
    x = truth + 0.03 * truth.std() * np.random.default_rng(seed).standard_normal(SHAPE)
    model = CPD(3, rng=seed).fit(x, seen)
    assert not any(map(len, model.shrinkage.slice_noise))
    assert relative(model.to_dense()[~seen], truth[~seen]) < 0.02


def test_a_large_slice_gets_a_component_of_its_own(rng):
    truth = np.einsum("ir,jr,kr->ijk", *(rng.uniform(0.5, 1.5, (size, 6)) ** 3 for size in SHAPE))
    truth[0] += 5 * truth.mean() * np.outer(*(rng.random(size) ** 2 for size in SHAPE[1:])) * 6
    seen = rng.random(SHAPE) < 0.7
    model = CPD(3).fit(truth, seen)
    assert relative(model.to_dense()[~seen], truth[~seen]) < 1.05 * CPD(3).fit(truth).relative_error


@pytest.mark.parametrize("seed", range(6))
def test_spare_components_of_exact_data_do_not_live_on_in_a_missing_corner(seed):
    rng, shape = np.random.default_rng(seed), (13, 11, 10, 9)
    truth, _ = random_cp(rng, shape, 2)
    rows, columns = np.indices(shape)[:2]
    seen = rows + columns < 15
    x = with_noise(rng, truth, 1e-5 * (seed % 2))
    assert relative(CPD(4, rng=seed).fit(x, seen).to_dense()[~seen], truth[~seen]) < 1e-3


@pytest.mark.parametrize("loss", ["squares", "huber"])
def test_a_mask_counts_only_by_its_truth_whatever_its_bytes_and_layout(loss, rng):
    """Image libraries store true as 255."""
    x, seen = with_noise(rng, random_cp(rng, (9, 8, 7), 2)[0], 0.1), rng.random((9, 8, 7)) < 0.8
    other = np.asfortranarray(seen * np.uint8(255)).view(bool)
    first, second = (CPD(2, loss=loss, starts=1).fit(x, mask) for mask in (seen, other))
    assert np.array_equal(first.to_dense(), second.to_dense())
    assert other.view(np.uint8).max() == 255
    assert other.flags.writeable


@pytest.mark.filterwarnings("ignore:.*max_iter")
@pytest.mark.parametrize(
    ("loss", "seed"),
    [("squares", 0), ("squares", 1), ("squares", 2), *(("huber", seed) for seed in (0, 1, 2, 4))],
)
def test_a_start_on_a_sample_of_plentiful_data_has_every_component(loss, seed):
    """Sweeps on all the data take dozens of iterations to find one that is missing, if they ever do."""
    rng, shape = np.random.default_rng(seed), (150, 150, 150)
    truth = CP(np.ones(10), [rng.standard_normal((size, 10)) for size in shape])
    points = tuple(rng.integers(150, size=(3, 130_000)))
    x = Observed(coo_array((with_noise(rng, truth.to_dense(points), 0.1), points), shape=shape))
    assert CPD(10, loss=loss, starts=1, max_iter=12).fit(x).relative_error < 0.11
