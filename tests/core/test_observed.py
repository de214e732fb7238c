import numpy as np
import pytest
from oracles import normal, relative
from scipy.optimize import isotonic_regression

from hosvd._core import observed
from hosvd._core.isotonic import unimodal


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("rank", [1, 3, 4, 7, 8, 10, 11, 12, 13, 24, 33])
@pytest.mark.parametrize(("order", "weighted"), [(2, True), (3, False), (5, True)])
def test_normal_equations(isa, kind, rank, order, weighted, rng):
    starts = np.array([0, 0, 1, 64, 129, 400])
    coords = rng.integers(6, size=(400, order), dtype=np.int32)
    factors = {mode: normal(rng, (6, rank), kind) for mode in range(1, order)}
    variances = {mode: rng.random((6, rank)) for mode in factors}
    values, roots = normal(rng, (400, 1), kind), rng.random((400, 1)) if weighted else np.ones((400, 1))
    records = np.hstack([(values * roots).view(float), roots[:, :weighted]])
    packed = {mode: observed.PackedRows(factors[mode], variances[mode], 1, 2) for mode in factors}
    found = observed.normal_equations(coords, records, starts, packed, 3)

    rows = np.prod([factor[coords[:, mode]] for mode, factor in factors.items()], 0)
    moments = np.prod([(np.abs(factors[m]) ** 2 + variances[m])[coords[:, m]] for m in factors], 0)
    weights = (
        roots**2 * ((starts[:-1] <= np.arange(400)[:, None]) & (np.arange(400)[:, None] < starts[1:]))
    ).T
    assert relative(found[0], np.einsum("ge,er,es->grs", weights, rows, rows.conj(), optimize=True)) < 1e-13
    assert relative(found[1], weights @ (values * rows.conj())) < 1e-13
    assert relative(found[2], weights @ (moments - np.abs(rows) ** 2)) < 1e-13


@pytest.mark.parametrize("floor", [-np.inf, 0])
@pytest.mark.parametrize("size", [1, 2, 3, 10, 40])
def test_unimodal_regression_is_the_best_of_all_peaks(size, floor, rng):
    for _ in range(10):
        targets, weights = normal(rng, size), rng.random(size) + 0.1
        fits = [
            np.maximum(
                floor,
                np.r_[
                    isotonic_regression(targets[:peak], weights=weights[:peak]).x if peak else [],
                    isotonic_regression(targets[peak:], weights=weights[peak:], increasing=False).x,
                ],
            )
            for peak in range(size)
        ]
        errors = (np.array(fits) - targets) ** 2 @ weights
        assert relative(unimodal(targets, weights, floor), fits[errors.argmin()]) < 1e-12
