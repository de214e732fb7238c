import numpy as np
import pytest
from oracles import layouts, normal, orthonormality, relative, tolerance

from hosvd._core import jacobi


@pytest.mark.parametrize(("count", "length"), [(1, 1), (2, 3), (7, 7), (33, 50), (101, 130)])
def test_rows_become_orthogonal_by_the_rotations_of_their_companions(count, length, dtype, isa, rng):
    rows = normal(rng, (count, length), dtype)
    for layout, threads in zip(layouts(rows), (1, 2, 3, 2), strict=True):
        units, lengths, turned, sweeps = jacobi.orthogonalize(layout, np.eye(count, dtype=dtype), threads)
        assert max(orthonormality(units.T), orthonormality(turned)) < tolerance(dtype, 50)
        assert relative(turned @ rows, lengths[:, None] * units) < tolerance(dtype, 50)
        assert relative(lengths, np.linalg.svd(rows.astype(complex), compute_uv=False)) < tolerance(dtype, 20)
        assert sweeps <= 14


def test_columns_of_equal_length_rotate():
    assert jacobi.orthogonalize(np.array([[2.0, 1], [1, 2]]), None, 1)[1] == pytest.approx([3, 1])


def test_the_test_for_orthogonality_does_not_depend_on_scale(rng):
    rows = normal(rng, (9, 9))
    units, lengths, _, sweeps = jacobi.orthogonalize(rows, None, 1)
    for scale in 2.0**-900, 2.0**900:
        scaled = jacobi.orthogonalize(rows * scale, None, 1)
        assert np.array_equal(scaled[0], units)
        assert np.array_equal(scaled[1], lengths * scale)
        assert scaled[3] == sweeps


def test_parallel_rows_leave_one(dtype):
    units, lengths, _, _ = jacobi.orthogonalize(np.ones((40, 50), dtype), None, 2)
    assert lengths[0] == pytest.approx(2000**0.5, rel=tolerance(dtype))
    assert lengths[1] < tolerance(dtype)
    assert orthonormality(units.T) < tolerance(dtype)


@pytest.mark.parametrize(("values", "once"), [(np.linspace(1, 2, 80), True), (np.ones(80), False)])
def test_one_sweep_is_enough_only_if_its_rotations_are_small(values, once, rng):
    rows = values[:, None] * (np.linalg.qr(normal(rng, (80, 80))).Q + 1e-12 * normal(rng, (80, 80)))
    units, _, _, sweeps = jacobi.orthogonalize(rows, None, 2)
    assert orthonormality(units.T) < tolerance(float, 20)
    assert (sweeps == 1) == once
