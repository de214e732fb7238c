import itertools

import numpy as np
import pytest

from hosvd._core import prediction
from hosvd._core.banded import Banded

pytestmark = pytest.mark.usefixtures("isa")


def neighbours(order):
    steps = itertools.product(range(-3, 4), repeat=order)
    return np.array([step for step in steps if step < (0,) * order][-100:], np.int8)


@pytest.mark.parametrize("shape", [(70,), (1, 1), (9, 2), (11, 9, 37), (3, 4, 9, 5)])
@pytest.mark.parametrize("top", [1, 1000, 2**31 - 1])
def test_any_weights_give_the_levels_back(shape, top, rng):
    levels, gaps = rng.integers(top + 1, size=shape).astype(np.int32), rng.random(shape) < 0.05
    offsets, bands = neighbours(len(shape)), min(2, shape[0])
    weights = rng.integers(-(2**12), 2**12, (2 ** len(shape), len(offsets))).astype(np.int32)
    filled = levels.copy()
    residuals = prediction.to_residuals(filled, gaps, offsets, weights, 14, top, bands, 2)
    assert 0 <= residuals.min() <= residuals.max() <= top
    assert not residuals[gaps].any()
    prediction.to_levels(residuals, offsets, weights, 14, top, bands, 2)
    np.testing.assert_array_equal(residuals, filled)
    np.testing.assert_array_equal(filled[~gaps], levels[~gaps])


def test_a_residual_is_the_rank_of_the_level_by_its_distance_from_the_prediction(rng):
    levels = rng.integers(20, size=(6, 40)).astype(np.int32)
    offsets, weights = np.array([[-1, 1], [0, -2]], np.int8), np.tile(np.int32([5, -2]), (4, 1))
    residuals = prediction.to_residuals(levels, None, offsets, weights, 3, 19, 1, 1)
    before = levels[1:, 1:-2]
    guesses = before + (5 * (levels[:-1, 3:] - before) - 2 * (levels[1:, :-3] - before)) / 8 + 1e-3
    ranks = (np.abs(np.arange(20) - guesses[..., None]) < np.abs(levels[1:, 2:-1] - guesses)[..., None]).sum(
        2
    )
    np.testing.assert_array_equal(residuals[1:, 2:-1], ranks)


@pytest.mark.parametrize("offset", [[0, 0], [0, 1], [-4, 0]])
def test_neighbours_that_are_late_or_far_are_refused(offset):
    with pytest.raises(ValueError, match="near and earlier"):
        prediction.to_levels(
            np.zeros((5, 5), np.int32), np.int8([offset]), np.ones((4, 1), np.int32), 0, 9, 1, 1
        )


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shape", [(1, 1), (5, 130), (70, 3, 5), (30, 70, 81)])
def test_a_banded_product_along_any_mode(shape, dtype, rng):
    array = rng.standard_normal(shape).astype(dtype)
    for mode, size in enumerate(shape):
        for rows in size, 7:
            matrix = (rng.standard_normal((rows, size)) * (rng.random((rows, size)) < 0.3)).astype(dtype)
            expected = np.moveaxis(np.tensordot(matrix, array, (1, mode)), 0, mode)
            found = Banded(matrix).times(given := array.copy(), mode, True, 2)
            assert (found is given) == (rows == size)
            np.testing.assert_allclose(found, expected, atol=1e-4)
