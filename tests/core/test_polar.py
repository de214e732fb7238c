import numpy as np
import pytest
import scipy.linalg

from hosvd._core.parafac2 import polar_factors


@pytest.mark.parametrize("rank", [1, 3, 9])
@pytest.mark.parametrize("threads", [1, 3])
def test_polar_factors_are_those_of_the_svd_and_are_completed(rank, threads, isa, rng):
    bounds = np.append(0, rng.integers(rank, 40, 80).cumsum())
    targets, pull = rng.standard_normal((2, bounds[-1], rank))
    amounts, mixing = rng.standard_normal((80, rank)), rng.standard_normal((rank, rank))
    amounts[0], amounts[1, 0], amounts[2], pull[: bounds[3]] = 0, 0, 1e-100 * amounts[2], 0
    bases, products = polar_factors(targets, bounds, amounts, mixing, pull, threads)
    parts = zip(
        *(np.split(each, bounds[1:-1]) for each in (bases, targets, pull)), amounts, products, strict=True
    )
    for basis, target, own, amount, product in parts:
        matrix = (target * amount + own) @ mixing.T
        assert np.allclose(basis.T @ basis, np.eye(rank), atol=1e-13)
        assert np.vdot(basis, matrix) == pytest.approx(scipy.linalg.svdvals(matrix).sum(), rel=1e-12, abs=0)
        assert np.allclose(product, basis.T @ target)
