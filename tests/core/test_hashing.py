import numpy as np
import pytest
from oracles import layouts, normal, relative, tolerance, tucker_dense

from hosvd._core import hashing
from hosvd._linalg import sketch
from hosvd._linalg.unfolding import ColumnHash, Unfolding


def as_matrix(choices, columns):
    rounds, places = np.divmod(np.arange(columns), choices.buckets)
    matrix = np.zeros((columns, choices.buckets))
    first_bucket, first_sign = choices.shifts[rounds].T
    matrix[np.arange(columns), (first_bucket + places) % choices.buckets] = choices.signs[first_sign + places]
    return matrix


@pytest.mark.parametrize(
    ("shape", "row_axes", "buckets"),
    [((1, 1), 1, 1), ((7, 9, 11), 1, 13), ((5, 3, 200), 2, 200), ((41, 60, 70), 1, 97)],
)
def test_count_sketch(shape, row_axes, buckets, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    matrix = x.reshape(np.prod(shape[:row_axes]), -1)
    choices = ColumnHash.random(matrix.shape[1], buckets, rng)
    expected = 0.5 * matrix @ as_matrix(choices, matrix.shape[1])
    for layout in layouts(x):
        norms = []
        found = Unfolding(layout, row_axes, 0.5, norms.append).count_sketch(choices)
        assert norms == [
            pytest.approx(np.linalg.norm(x.astype(complex) / 2) ** 2, rel=max(1e-13, tolerance(dtype, 1)))
        ]
        assert found.dtype == dtype
        assert relative(found, expected) < tolerance(dtype, 10)


@pytest.mark.parametrize("cut", [1, 7])
def test_the_sketches_of_blocks_add_up(cut, rng):
    x, choices = normal(rng, (6, 9, 11)), ColumnHash.random(99, 10, rng)
    total = sum(
        Unfolding(x[:, rows, columns], 1).count_sketch(choices, (9, 11), (rows.start, columns.start))
        for rows in (slice(0, 4), slice(4, 9))
        for columns in (slice(0, cut), slice(cut, 11))
    )
    assert relative(total, Unfolding(x, 1).count_sketch(choices)) < 1e-15


def test_too_few_shifts_are_refused(rng):
    with pytest.raises(ValueError, match="shifts do not fit"):
        hashing.count_sketch(np.ones((2, 30)), 1, *ColumnHash.random(20, 10, rng), 0, [1], 1)


@pytest.mark.parametrize("width", [8, 12, 20])
def test_the_bound_on_a_power_steps_error_holds(width, rng):
    bases = [np.linalg.qr(normal(rng, (size, 40))).Q / np.arange(1, 41) for size in (48, 50, 46)]
    x, rank = tucker_dense(normal(rng, (40,) * 3), bases).reshape(48, -1), 6
    left = np.linalg.svd(x, full_matrices=False).U
    block = np.linalg.qr(left[:, :width] + 0.01 * normal(rng, (48, width))).Q
    outside = np.linalg.norm(x - block @ (block.T @ x), 2) ** 2
    vectors, squares, residuals = sketch._power_step(Unfolding(x, 1), block)
    gaps = squares[:rank, None] - squares[rank:]
    bounds = sketch._squared_sines(squares[:rank], gaps, residuals / squares**2, outside)
    sines = np.square(left[:, rank:].T @ vectors[:, :rank]).sum(0)
    assert np.all(sines <= bounds)
    assert bounds.max() < 0.1
