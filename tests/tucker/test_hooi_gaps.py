"""HOOI where most entries are observed, so that a fit may begin by filling the gaps."""

import numpy as np
import pytest
import scipy.io
from oracles import cp_dense, normal, random_tucker, relative

from hosvd import HOOI

SHAPE = 34, 30, 26


def hidden(pattern, rng):
    seen = np.ones(SHAPE, bool)
    if pattern == "one":
        seen[3, 4, 5] = False
    elif pattern == "slice":
        seen[2] = rng.random(SHAPE[1:]) < 0.03
    elif pattern == "fibres":
        seen[rng.random(SHAPE[:2]) < 0.1] = False
    elif pattern == "block":
        seen[:17, :15] = False
    else:
        seen = rng.random(SHAPE) < 0.7
    return seen


@pytest.mark.parametrize("pattern", ["one", "slice", "fibres", "block", "scattered"])
@pytest.mark.parametrize(("noise", "spare"), [(0, 1), (0.003, 0), (0.003, 1)])
def test_no_filling_stays_in_the_gaps(pattern, noise, spare, rng):
    x, seen = random_tucker(rng, SHAPE, 3), hidden(pattern, rng)
    x = x / x.std() + 5
    model = HOOI(4 + spare).fit(x + noise * normal(rng, SHAPE), seen)
    assert np.sqrt(np.mean((model.to_dense() - x)[~seen] ** 2)) < 2 * noise + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_exact_data_with_a_spare_rank_and_a_missing_corner(seed):
    rng, shape = np.random.default_rng(seed), (12, 9, 14, 11)
    x = cp_dense(np.ones(2), [normal(rng, (size, 2)) for size in shape])
    first, second, *_ = np.indices(shape)
    assert relative(HOOI(4).fit(x, first / 12 + second / 9 < 1.3).to_dense(), x) < 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_spare_directions_do_not_grow_back_into_missing_fibres(seed):
    rng, shape = np.random.default_rng(seed), (15, 17, 20)
    x = cp_dense(np.ones(2), [normal(rng, (size, 2)) for size in shape])
    model = HOOI((3, 3, 4)).fit(x, np.broadcast_to(rng.random((15, 17, 1)) < 0.5, shape))
    assert model.rank == (3, 3, 4)
    assert relative(model.to_dense(), x) < 1e-6


@pytest.mark.parametrize("rank", [(12, 11, 10), (12, None, 10)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_few_gaps_hardly_change_the_fit(rank, order, dtype, rng):
    x = np.array(random_tucker(rng, (48, 44, 40), 12, dtype, noise=0.1), order=order)
    seen = rng.random(x.shape) > 1e-3
    model = HOOI(rank, shrink=False).fit(x, seen)
    assert model.relative_error == pytest.approx(relative(model.to_dense()[seen], x[seen]), rel=1e-4)
    assert model.relative_error == pytest.approx(HOOI(rank).fit(x).relative_error, rel=1e-3)
    assert model.n_iter < 30


def test_noisy_slices_count_for_less_although_gaps_are_few(rng):
    x, levels = random_tucker(rng, SHAPE, 3), np.where(np.arange(SHAPE[2]) < 4, 1.5, 0.05)
    model = HOOI(3).fit(x + x.std() * levels * normal(rng, SHAPE), rng.random(SHAPE) < 0.99)
    assert relative(model.to_dense()[..., 4:], x[..., 4:]) < 0.01


@pytest.mark.parametrize(("share", "limit"), [(0.15, 0.17), (0.5, 0.155)])
def test_a_large_station_does_not_pass_for_a_noisy_one(share, limit, data):
    x = scipy.io.loadmat(data / "traffic/hangzhou.mat")["tensor"].astype(float)
    seen = np.random.default_rng(0).random(x.shape) < share
    assert relative(HOOI((6, 4, 6)).fit(x, seen).to_dense()[~seen], x[~seen]) < limit
