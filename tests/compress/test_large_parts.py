"""A part that is large enough for its passes to be deferred, and so threaded."""

import numpy as np
import pytest

import hosvd


@pytest.mark.parametrize(
    ("dtype", "order", "noise", "has_gaps"),
    [
        ("f", "C", 0, False),
        ("d", "F", 0, True),
        ("f", "F", 1, True),
        ("d", "C", 1, False),
        ("f", "C", 100, False),
        ("F", "C", 0, False),
    ],
)
@pytest.mark.parametrize("bound", [{"max_error": 1e-5}, {"max_abs_error": 1e-3}, {"max_abs_error": 1e-10}])
def test_the_reported_errors_are_the_true_ones(dtype, order, noise, has_gaps, bound, rng):
    i, j, k = np.ogrid[:40, :61, :57]
    x = np.array(280 + np.sin(i / 7 + j * k / 900) + noise * rng.random((40, 61, 57)), dtype, order=order)
    seen = np.broadcast_to((j + k > 20) | (not has_gaps), x.shape)
    field = hosvd.compress(x, mask=seen, threads=2, **bound)
    errors = np.abs(field[...] - x)[seen].astype(float)
    assert errors.max() <= bound.get("max_abs_error", np.inf)
    assert field.largest_error == pytest.approx(errors.max(), rel=0.05)
    error = np.linalg.norm(errors) / np.linalg.norm(x[seen].astype(complex))
    assert error <= bound.get("max_error", np.inf)
    assert field.relative_error == pytest.approx(error, rel=1e-3)
