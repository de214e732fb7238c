import numpy as np
import pytest
from oracles import layouts, normal, relative, tolerance

from hosvd._core import product

SHAPES = [
    ((1, 1), 1, 1),
    ((5, 3, 7), 1, 3),
    ((50, 11, 9), 2, 17),
    ((3, 40, 90), 1, 33),
    ((510, 2, 200), 1, 101),
]


@pytest.mark.parametrize(("shape", "row_axes", "width"), SHAPES)
def test_multiply(shape, row_axes, width, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    matrix = x.reshape(np.prod(shape[:row_axes]), -1)
    right = normal(rng, (matrix.shape[1], width), dtype)
    for left, other, threads in zip(layouts(x), layouts(right), (1, 2, 3, 2), strict=True):
        found = product.multiply(left, row_axes, other, 0.5, False, None, threads)
        assert found.dtype == dtype
        assert relative(found, 0.5 * matrix @ right) < tolerance(dtype, 20)
        product.multiply(left, row_axes, other, -2.0, True, found, threads)
        assert relative(found, (0.5 * matrix - 2 * matrix.conj()) @ right) < tolerance(dtype, 20)


@pytest.mark.parametrize(("shape", "row_axes", "rank"), SHAPES)
@pytest.mark.parametrize("masked", [False, True])
def test_squared_distance(shape, row_axes, rank, masked, dtype, isa, rng):
    x = normal(rng, shape, dtype)
    rows = np.prod(shape[:row_axes])
    left, right = normal(rng, (rows, rank), dtype), normal(rng, (rank, x.size // rows), dtype)
    seen = rng.random(shape) < 0.6 if masked else None
    gap = 2 * x - (left @ right).reshape(shape)
    expected = np.sum(np.abs(gap).astype(float) ** 2, where=True if seen is None else seen)
    for target, threads in zip(layouts(x), (1, 2, 3, 2), strict=True):
        found = product.squared_distance(target, row_axes, 2.0, seen, left, right, threads)
        assert found == pytest.approx(expected, rel=tolerance(dtype))


def test_an_empty_sum_is_zero():
    assert np.array_equal(
        product.multiply(np.ones((3, 0)), 1, np.ones((0, 2)), 1, False, None, 1), np.zeros((3, 2))
    )


@pytest.mark.parametrize("right", [np.ones((4, 2)), np.ones((3, 2), "f4"), np.ones(3)])
def test_operands_that_do_not_fit_are_refused(right):
    with pytest.raises(ValueError, match="cannot multiply"):
        product.multiply(np.ones((2, 3)), 1, right, 1, False, None, 1)


@pytest.mark.parametrize("runs", [(1, 1000), (1, 97), (3, 67), (40, 16), (9, 301)])
@pytest.mark.parametrize(("terms", "width"), [(48, 1), (70, 5), (390, 8), (50, 22), (65, 101)])
def test_a_left_operand_with_contiguous_columns(runs, terms, width, dtype, isa, rng):
    left = normal(rng, (runs[0], terms, runs[1]), dtype).transpose(0, 2, 1)
    matrix, right = left.reshape(-1, terms), normal(rng, (terms, width), dtype)
    found = product.multiply(left, 2, right, 0.5, False, None, 3)
    assert relative(found, 0.5 * matrix @ right) < tolerance(dtype, 20)
    product.multiply(left, 2, np.asfortranarray(right), -2.0, True, found, 1)
    assert relative(found, (0.5 * matrix - 2 * matrix.conj()) @ right) < tolerance(dtype, 20)


def test_a_long_sum_of_contiguous_columns_is_shared_out(dtype, isa, rng):
    left, right = normal(rng, (4100, 110), dtype).T, normal(rng, (4100, 7), dtype)
    assert relative(product.multiply(left, 1, right, 1, False, None, 3), left @ right) < tolerance(dtype, 20)


@pytest.mark.parametrize("width", [3, 9, 16, 20, 45, 101])
@pytest.mark.parametrize("shape", [(101, 4096), (33, 256), (700, 1024)])
def test_rows_and_columns_that_lie_a_power_of_two_apart(shape, width, dtype, isa, rng):
    matrix = normal(rng, shape, dtype)
    for left in matrix, matrix.T, matrix[:, :203], matrix[::-1, :203].T:
        right = normal(rng, (left.shape[1], width), dtype)
        found = product.multiply(left, 1, right, 1, False, None, 2)
        assert relative(found, left @ right) < tolerance(dtype, 20)


@pytest.mark.parametrize("runs", [(1, 128), (3, 131), (2, 2500)])
@pytest.mark.parametrize(("rows", "width"), [(2, 3), (7, 5), (50, 20), (490, 36), (13, 101)])
def test_a_left_operand_whose_rows_have_long_runs(runs, rows, width, dtype, isa, rng):
    left = normal(rng, (runs[0], rows, runs[1]), dtype).transpose(1, 0, 2)
    matrix, right = left.reshape(rows, -1), normal(rng, (runs[0] * runs[1], width), dtype)
    found = product.multiply(left, 1, right, 0.5, False, None, 3)
    assert relative(found, 0.5 * matrix @ right) < tolerance(dtype, 20)
    product.multiply(left, 1, right, -2.0, True, found, 1)
    assert relative(found, (0.5 * matrix - 2 * matrix.conj()) @ right) < tolerance(dtype, 20)
