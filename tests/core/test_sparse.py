"""The compiled sparse kernels against NumPy on the dense tensor."""

import numpy as np
import pytest
from oracles import mttkrp, normal
from scipy.sparse import coo_array

from hosvd._arrays.entries import Entries
from hosvd._core import sparse as kernel
from hosvd._operands.convert import as_operand
from hosvd._operands.sparse.model_values import cp_values, precise_gram, tucker_values
from hosvd._runtime.threads import thread_scope


def skewed(rng, shape, dtype):
    """One full slice among thin ones, and an empty slice in each mode."""
    x = normal(rng, shape, dtype) * (rng.random(shape) < 0.2)
    x[0] = normal(rng, shape[1:], dtype)
    for mode in range(x.ndim):
        np.moveaxis(x, mode, 0)[1] = 0
    return x


def times_factors(x, factors):
    for factor in factors:
        x = np.moveaxis(x, 0, -1) if factor is None else np.tensordot(x, factor, (0, 0))
    return x


def assert_close(found, expected, dtype):
    assert (found.dtype, found.shape) == (dtype, expected.shape)
    assert np.abs(found - expected).max() <= 200 * np.finfo(dtype).eps * np.abs(expected).max()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [1, 7, 5000])
def test_sort_is_stable(rng, threads, size):
    coords = rng.integers(size, size=(70_001, 3), dtype=np.int32)
    values = normal(rng, len(coords), complex)
    with thread_scope(threads):
        entries = Entries(coords, values, (size,) * 3).sorted_by([2, 0])
        groups = entries.grouped([2, 0])
    order = np.lexsort((coords[:, 0], coords[:, 2]))
    np.testing.assert_array_equal(entries.coords, coords[order])
    np.testing.assert_array_equal(entries.values, values[order])
    counts = np.unique(coords[:, 2] * size + coords[:, 0], return_counts=True)[1]
    np.testing.assert_array_equal(np.diff(groups.starts), counts)


@pytest.mark.parametrize("shape", [(150, 160), (30, 31, 32), (9, 8, 7, 6, 5)])
def test_mttkrp(rng, isa, dtype, shape):
    x = skewed(rng, shape, dtype)
    with thread_scope(3):
        operand = as_operand(coo_array(x))
        for rank in 1, 8, 13, 24, 32, 77:
            factors = [normal(rng, (size, rank), dtype) for size in shape]
            for mode in range(x.ndim):
                expected = mttkrp(x, factors, mode)
                assert_close(operand.mttkrp(factors, mode), expected * operand.scale, dtype)


RANKS = [
    (3, 5),
    (None, 17),
    (1, 1, 1),
    (5, 18, 7),
    (32, 32, 32),
    (None, 9, 45),
    (24, None, 2),
    (None, 6, None),
    (None, None, None),
    (2, 3, 9, 5),
    (9, None, 3, 4),
    (None, 3, None, 2),
]


@pytest.mark.parametrize("ranks", RANKS)
def test_chain_of_mode_products(rng, isa, dtype, ranks):
    shape = (13, 50, 11, 6)[: len(ranks)]
    x = skewed(rng, shape, dtype)
    factors = [rank and normal(rng, (size, rank), dtype) for size, rank in zip(shape, ranks, strict=True)]
    with thread_scope(3):
        operand = as_operand(coo_array(x))
        found = operand.project(factors)
    expected = times_factors(x.conj().astype(np.result_type(x, float)), factors).conj()
    assert_close(found, expected * operand.scale, dtype)


@pytest.mark.parametrize("ranks", RANKS)
def test_tucker_values(rng, isa, dtype, ranks):
    shape = (13, 50, 11, 6)[: len(ranks)]
    factors = [rank and normal(rng, (size, rank), dtype) for size, rank in zip(shape, ranks, strict=True)]
    core = normal(rng, [rank or size for size, rank in zip(shape, ranks, strict=True)], dtype)
    dense = times_factors(core, [None if factor is None else factor.T for factor in factors])
    for count in 20, 3000:
        points = tuple(rng.integers(size, size=count) for size in shape)
        with thread_scope(3):
            assert_close(tucker_values(core, factors, points), dense[points], dtype)


def test_tucker_values_in_many_blocks(rng):
    core, factors = rng.random((40, 40, 40)), [rng.random((size, 40)) for size in (900, 800, 700)]
    points = [rng.integers(len(factor), size=2000) for factor in factors]
    rows = [factor[at] for factor, at in zip(factors, points, strict=True)]
    expected = np.einsum("pjk,pj,pk->p", np.tensordot(rows[0], core, 1), *rows[1:])
    assert_close(tucker_values(core, factors, points), expected, core.dtype)


@pytest.mark.parametrize("rank", [1, 16, 37])
@pytest.mark.parametrize("order", [2, 5])
def test_cp_values(rng, isa, dtype, order, rank):
    factors = [normal(rng, (size, rank), dtype) for size in (20, 9000, 5, 6, 7)[:order]]
    weights, points = rng.random(rank), [rng.integers(len(factor), size=5000) for factor in factors]
    expected = np.prod([factor[at] for factor, at in zip(factors, points, strict=True)], axis=0) @ weights
    with thread_scope(3):
        assert_close(cp_values(weights, factors, points), expected, dtype)


def test_gram_of_a_long_constant_column_is_exact():
    column = np.full((1_000_003, 1), 1_000_003**-0.5)
    exact = np.longdouble(column[0, 0]) ** 2 * len(column)
    assert abs(precise_gram(column)[0, 0] - exact) < 3e-16


def test_mismatched_buffers_are_refused():
    coords, values, starts = np.zeros((1, 2), np.int32), np.ones(1), np.array([0, 1])
    factor = kernel.Packed(np.ones((1, 3)), None, False, 1)
    for out in np.empty((1, 4)), np.empty((1, 3), np.float32), np.empty((0, 3)):
        with pytest.raises(ValueError, match="do not fit"):
            kernel.group_sums(coords, values, starts, [1], [factor], False, out, None, 1)
    with pytest.raises(ValueError, match="do not fit"):
        kernel.model_values(coords, [factor], None, 1)
