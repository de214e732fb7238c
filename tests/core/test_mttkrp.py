import numpy as np
import pytest
from oracles import layouts, mttkrp, normal, relative, tolerance

from hosvd._core import khatri_rao
from hosvd._operands.dense.operand import DenseOperand
from hosvd._runtime.threads import thread_scope


@pytest.mark.parametrize("rank", [1, 3, 16, 21])
@pytest.mark.parametrize(("before", "after"), [(0, 5), (4, 0), (11, 0), (0, 0), (3, 1), (2, 700)])
def test_reduce(before, after, rank, dtype, isa, rng):
    partial = normal(rng, (before or 1, 7, after or 1, rank), dtype)
    left, right = (normal(rng, (n, rank), dtype) if n else np.ones((1, rank)) for n in (before, after))
    expected = np.einsum("limr,lr,mr->ir", partial, left, right)
    for threads in 1, 3:
        found = khatri_rao.reduce(
            partial.reshape(-1, rank), left if before else None, right if after else None, threads
        )
        assert relative(found, expected) < tolerance(dtype)


@pytest.mark.parametrize(("size", "threads"), [(301, 2), (3, 5)])
def test_a_large_reduction_is_cut_into_tasks(size, threads, rng):
    partial, factor = normal(rng, (50_000 // size, size, 32)), normal(rng, (50_000 // size, 32))
    expected = np.einsum("lir,lr->ir", partial, factor)
    for data, sides in (partial, (factor, None)), (partial.swapaxes(0, 1), (None, factor)):
        assert relative(khatri_rao.reduce(data.reshape(-1, 32), *sides, threads), expected) < 1e-14


@pytest.mark.parametrize("shape", [(6, 5), (30, 40, 35), (4, 1, 9, 30), (3, 4, 2, 5, 3)])
def test_the_dimension_tree_follows_changing_factors(shape, dtype, rng):
    x = normal(rng, shape, dtype)
    for layout, threads in zip(layouts(x), (1, 2, 3, 2), strict=True):
        operand = DenseOperand(layout, 0.5)
        factors = [normal(rng, (size, 5), dtype) for size in shape]
        with thread_scope(threads):
            for mode in [*range(len(shape))] * 2 + rng.integers(len(shape), size=4).tolist():
                assert relative(operand.mttkrp(factors, mode), 0.5 * mttkrp(x, factors, mode)) < tolerance(
                    dtype
                )
                factors[mode] = normal(rng, factors[mode].shape, dtype)
